#include "replay/client/skips.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"

namespace trainback {
namespace {

std::optional<int64_t> parse_count(std::string_view text) {
  int64_t value = -1;
  const char* end = text.data() + text.size();
  const bool whole = std::from_chars(text.data(), end, value).ptr == end;
  return whole && value >= 0 && value < int64_t{1} << 48 ? std::optional(value) : std::nullopt;
}

}  // namespace

bool Skips::leaves_out(std::string_view file, int64_t index) const {
  return std::ranges::any_of(records, [&](const RecordOrigin& record) {
    return record.index == index && record.file == file;
  });
}

int64_t Skips::batches_before(int64_t step) const {
  const auto place = batches.find(step);
  return place == batches.end() ? 0 : place->second;
}

void Skips::add_record(std::string_view text) {
  const size_t colon = text.rfind(':');
  const auto index = parse_count(text.substr(colon + 1));
  if (!index) throw Error("expected a record as FILE:INDEX, got \"{}\"", text);
  const std::string_view file = text.substr(0, colon == std::string_view::npos ? 0 : colon);
  if (!leaves_out(file, *index)) records.push_back({std::string(file), *index});
}

void Skips::add_steps(std::string_view text) {
  const size_t dots = text.find("..");
  const auto first = parse_count(text.substr(0, dots));
  const auto last = dots == std::string_view::npos ? first : parse_count(text.substr(dots + 2));
  if (!first || !last || last < first) {
    throw Error("expected steps as A..B, with A not above B, got \"{}\"", text);
  }
  const int64_t count = *last - *first + 1;
  std::map<int64_t, int64_t> moved{{*first, count}};
  for (const auto& [step, passed] : batches) {
    moved[step <= *first ? step : std::max(*first, step - count)] += passed;
  }
  batches = std::move(moved);
}

std::string record_text(const RecordOrigin& record) {
  return fmt::format("{}{}{}", record.file, record.file.empty() ? "" : ":", record.index);
}

}  // namespace trainback
