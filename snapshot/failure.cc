#include "snapshot/failure.h"

#include <fmt/core.h>

#include <array>

namespace trainback {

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
