// The records and batches that a run skips on purpose, usually as a fork's options say.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "snapshot/state/failure.h"

namespace trainback {

struct Skips {
  std::vector<RecordOrigin> records;   // Left out of every batch that they would be in.
  std::map<int64_t, int64_t> batches;  // How many to pass over before a step.

  bool empty() const { return records.empty() && batches.empty(); }
  bool leaves_out(std::string_view file, int64_t index) const;
  int64_t batches_before(int64_t step) const;

  // "FILE:INDEX", or "INDEX" for a sample that has no file. Throws Error.
  void add_record(std::string_view text);

  // "A..B" or "A": skips the batches that these steps would otherwise read. Steps stay numbered
  // without gaps, so step A then reads what step B + 1 would have read. Throws Error.
  void add_steps(std::string_view text);
};

std::string record_text(const RecordOrigin& record);  // As add_record() takes it.

}  // namespace trainback
