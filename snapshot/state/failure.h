// Why a step failed, and which records are to blame.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace trainback {

struct RecordOrigin {
  std::string file;     // Empty for a sample that has only an index.
  int64_t index = 0;    // From 0 within the file.
  int64_t offset = -1;  // In bytes, or -1 if unknown.

  bool operator==(const RecordOrigin&) const = default;
};

// In the order of schema/run.capnp.
enum class FailureKind : uint8_t { kShape, kData, kNonFinite, kException, kSignal };

struct Failure {
  FailureKind kind = FailureKind::kException;
  int64_t step = 0;
  std::string where;  // The stage, layer or line.
  std::string message;
  std::string expected;  // Both empty where there is nothing to compare.
  std::string actual;
  std::vector<RecordOrigin> records;

  bool operator==(const Failure&) const = default;
};

// `what` names the quantity that has `value`, such as "the loss".
Failure non_finite_failure(std::string where, std::string_view what, double value);

std::string_view name_of(FailureKind kind);
std::string describe(const RecordOrigin& record);

}  // namespace trainback
