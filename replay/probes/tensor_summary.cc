#include "replay/probes/tensor_summary.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "snapshot/state/digest.h"

namespace trainback {
namespace {

constexpr size_t kBlock = 1024;

double from_float16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double special = fraction == 0 ? INFINITY : NAN;
  const double size =
      exponent == 31 ? special
                     : std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  return bits >> 15 != 0 ? -size : size;
}

// Converts as many values as `to` has room for.
void convert(DType dtype, const std::byte* from, std::span<double> to) {
  const auto each = [&]<class T>(T, const auto& value_of) {
    for (size_t i = 0; i < to.size(); ++i) to[i] = value_of(load<T>(from + i * sizeof(T)));
  };
  const auto plain = [](auto value) { return static_cast<double>(value); };
  switch (dtype) {
    case DType::kBool:
    case DType::kUInt8:
      return each(uint8_t{}, plain);
    case DType::kInt8:
      return each(int8_t{}, plain);
    case DType::kUInt16:
      return each(uint16_t{}, plain);
    case DType::kInt16:
      return each(int16_t{}, plain);
    case DType::kUInt32:
      return each(uint32_t{}, plain);
    case DType::kInt32:
      return each(int32_t{}, plain);
    case DType::kUInt64:
      return each(uint64_t{}, plain);
    case DType::kInt64:
      return each(int64_t{}, plain);
    case DType::kFloat16:
      return each(uint16_t{}, from_float16);
    case DType::kBFloat16:
      return each(uint16_t{}, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case DType::kFloat32:
    case DType::kComplex64:
      return each(float{}, plain);
    case DType::kFloat64:
    case DType::kComplex128:
      return each(double{}, plain);
  }
}

void measure_difference(const Entry& a, const Entry& b, EntryDifference& found) {
  const size_t size = scalar_size_of(a.dtype);
  found.count = static_cast<int64_t>(a.bytes.size() / size);
  std::array<double, kBlock> in_a{};
  std::array<double, kBlock> in_b{};
  double squares = 0;
  for (size_t start = 0; start * size < a.bytes.size(); start += kBlock) {
    const size_t count = std::min(kBlock, a.bytes.size() / size - start);
    convert(a.dtype, &a.bytes[start * size], std::span(in_a).first(count));
    convert(b.dtype, &b.bytes[start * size], std::span(in_b).first(count));
    for (size_t i = 0; i < count; ++i) {
      const size_t at = (start + i) * size;
      if (std::memcmp(&a.bytes[at], &b.bytes[at], size) == 0) continue;
      if (std::isnan(in_a[i]) && std::isnan(in_b[i])) continue;
      if (found.differing++ == 0) {
        found.first = static_cast<int64_t>(start + i);
        found.first_a = in_a[i];
        found.first_b = in_b[i];
      }
      const double apart = std::isnan(in_a[i] - in_b[i]) ? INFINITY : std::abs(in_a[i] - in_b[i]);
      found.max_difference = std::max(found.max_difference, apart);
      squares += apart * apart;
    }
  }
  const double larger = std::max(summarize("", a).norm(), summarize("", b).norm());
  if (larger > 0) found.relative = std::sqrt(squares) / larger;
}

}  // namespace

double TensorSummary::norm() const { return std::sqrt(squares); }

void TensorSummary::add_rows(const TensorSummary& more) {
  if (!shape.empty() && !more.shape.empty()) shape.front() += more.shape.front();
  nonfinite += more.nonfinite;
  if (more.finite == 0) return;
  min = finite == 0 ? more.min : std::min(min, more.min);
  max = finite == 0 ? more.max : std::max(max, more.max);
  finite += more.finite;
  sum += more.sum;
  squares += more.squares;
}

void visit_values(const Entry& entry, const std::function<void(std::span<const double>)>& visit) {
  const size_t size = scalar_size_of(entry.dtype);
  std::array<double, kBlock> block;
  for (size_t at = 0; at < entry.bytes.size(); at += kBlock * size) {
    const auto values = std::span(block).first(std::min(kBlock, (entry.bytes.size() - at) / size));
    convert(entry.dtype, &entry.bytes[at], values);
    visit(values);
  }
}

std::vector<double> values_of(const Entry& entry) {
  std::vector<double> all;
  visit_values(entry, [&](std::span<const double> values) {
    all.insert(all.end(), values.begin(), values.end());
  });
  return all;
}

TensorSummary summarize(std::string name, const Entry& entry) {
  TensorSummary summary{std::move(name), entry.dtype, entry.shape};
  visit_values(entry, [&](std::span<const double> values) {
    double low = INFINITY;
    double high = -INFINITY;
    double sum = 0;
    double squares = 0;
    int64_t finite = 0;
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      ++finite;
      low = std::min(low, value);
      high = std::max(high, value);
      sum += value;
      squares += value * value;
    }
    summary.add_rows({.nonfinite = std::ssize(values) - finite,
                      .finite = finite,
                      .min = low,
                      .max = high,
                      .sum = sum,
                      .squares = squares});
  });
  return summary;
}

std::vector<EntryDifference> diff_states(const State& a, const State& b) {
  std::vector<EntryDifference> differences;
  for (const std::string& path : differing_entries(a, b)) {
    const auto form_in = [&](const State& state) {
      return state.entries().contains(path) ? describe(state.at(path).dtype, state.at(path).shape)
                                            : "";
    };
    EntryDifference& found =
        differences.emplace_back(EntryDifference{path, form_in(a), form_in(b)});
    if (found.a == found.b) measure_difference(a.at(path), b.at(path), found);
  }
  return differences;
}

}  // namespace trainback
