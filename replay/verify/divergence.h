// Where a replay left the recording, and what moved first.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "replay/client/client.h"

namespace trainback {

struct Divergence {
  enum class Cause : uint8_t {
    kData,
    kRng,
    kArithmetic,
    kState,  // The steps matched the journal, but a state does not match its snapshot.
  };

  int64_t step = 0;
  Cause cause = Cause::kData;
  std::string message;
  std::vector<RecordOrigin> records;  // The record that changed, if it can be identified.
};

std::string_view name_of(Divergence::Cause cause);

// A crash, or a batch that could not be made, leaves no hashes to compare.
inline bool has_batch(const JournalEntry& entry) {
  return entry.data != BatchHash{} || entry.cursor != 0;
}

// The first cause by which two entries for the same step differ, if they do.
std::optional<Divergence::Cause> first_to_move(const JournalEntry& a, const JournalEntry& b);

// `client` has just run the step. compare_data() compares only the batch.
std::optional<Divergence> compare_data(int64_t step, const JournalEntry& recorded,
                                       const JournalEntry& replayed, const Client& client);
std::optional<Divergence> compare_steps(int64_t step, const JournalEntry& recorded,
                                        const JournalEntry& replayed, const Client& client);

}  // namespace trainback
