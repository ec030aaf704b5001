#include "snapshot/state/failure.h"

#include <fmt/core.h>

#include <array>
#include <cmath>

namespace trainback {

Failure non_finite_failure(std::string where, std::string_view what, double value) {
  // A NaN's sign differs from machine to machine, and must not reach the message.
  const std::string actual = std::isnan(value) ? "nan" : fmt::format("{}", value);
  return {
      .kind = FailureKind::kNonFinite,
      .where = std::move(where),
      .message = fmt::format("{} is not finite: expected a finite number, got {}", what, actual),
      .expected = "a finite number",
      .actual = actual};
}

std::string_view name_of(FailureKind kind) {
  constexpr std::array<std::string_view, 5> kNames{"shape", "data", "nonfinite", "exception",
                                                   "signal"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string describe(const RecordOrigin& record) {
  if (record.file.empty()) return fmt::format("sample {}", record.index);
  std::string text = fmt::format("{}, record {}", record.file, record.index);
  if (record.offset >= 0) text += fmt::format(", offset {}", record.offset);
  return text;
}

}  // namespace trainback
