// The stages that convert numbers one by one.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/data/numbers.h"
#include "engine/data/stage.h"

namespace trainback {
namespace {

// A float is cut towards zero. C++ leaves open what becomes of one that does not fit.
template <class To, class From>
To convert(From value, const Field& field) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    const double whole = std::trunc(value);
    if (!(whole >= static_cast<double>(std::numeric_limits<To>::min()) &&
          whole < static_cast<double>(std::numeric_limits<To>::max()) + 1)) {
      refuse_record(fmt::format("cannot cast {}", field.name),
                    fmt::format("a value that fits {}", name_of(dtype_of<To>())),
                    fmt::format("{}", value));
    }
  }
  return static_cast<To>(value);
}

template <class To>
void cast(Field& field) {
  field.require_numbers();
  if (field.dtype == dtype_of<To>()) return;
  with_number_type(DType{field.dtype}, [&]<class From>(From) {
    const std::byte* from = field.bytes.data();
    const std::span<To> to = field.rewrite<To>(field.count());
    for (size_t i = 0; i < to.size(); ++i)
      to[i] = convert<To>(load<From>(from + i * sizeof(From)), field);
  });
}

std::vector<float> floats_in(const Settings& settings, std::string_view key) {
  const std::vector<double> numbers = settings.numbers(key, {-1e38, 1e38});
  if (numbers.empty()) settings.fail(key, "the list is empty");
  return {numbers.begin(), numbers.end()};
}

}  // namespace

Transform make_cast(const Settings& settings) {
  settings.allow({"dtype"});
  Transform transform;
  with_number_type(number_dtype(settings, "dtype"), [&]<class To>(To) {
    transform = [](Field& field, StageContext&) { cast<To>(field); };
  });
  return transform;
}

void make_sequence(Field& field, StageContext&) {
  field.require_numbers();
  if (field.shape.size() > 1 || (float_layout(field.dtype) && !field.bytes.empty())) {
    refuse_record(fmt::format("cannot pack {}", field.name), "a vector of whole numbers",
                  describe(field.dtype, field.shape));
  }
  cast<int64_t>(field);
}

Transform make_normalize(const Settings& settings) {
  settings.allow({"mean", "std"});
  std::vector<float> means = floats_in(settings, "mean");
  std::vector<float> deviations = floats_in(settings, "std");
  const size_t channels = std::max(means.size(), deviations.size());
  for (std::vector<float>* values : {&means, &deviations}) {
    if (values->size() == 1) values->assign(channels, float{values->front()});
    if (values->size() != channels)
      settings.fail("std", "it must be as long as mean, or one number");
  }
  for (const float deviation : deviations) {
    if (!std::isnormal(deviation)) settings.fail("std", "cannot divide by zero");
  }
  return [means, deviations, channels](Field& field, StageContext& context) {
    convert_to_float(context.kernels, field, 1);
    if (channels > 1 &&
        (field.shape.empty() || static_cast<size_t>(field.shape.back()) != channels)) {
      throw BadRecord(FailureKind::kShape, fmt::format("cannot normalize {}", field.name),
                      fmt::format("{} along the last axis", channels), describe(field.shape));
    }
    const auto* from = reinterpret_cast<const float*>(field.bytes.data());
    const std::span<float> to = field.rewrite<float>(field.count());
    for (size_t at = 0; at < to.size(); at += channels) {
      for (size_t c = 0; c < channels; ++c) to[at + c] = (from[at + c] - means[c]) / deviations[c];
    }
  };
}

}  // namespace trainback
