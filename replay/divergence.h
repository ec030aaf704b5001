// Where a replay left the recording, and what moved first.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "replay/client.h"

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
  std::vector<RecordOrigin> records;  // The one that changed, where that can be told.
};

std::string_view name_of(Divergence::Cause cause);

// A crash, or a batch that could not be made, leaves no hashes to compare.
inline bool has_batch(const JournalEntry& entry) {
  return entry.data != BatchHash{} || entry.cursor != 0;
}

// What moved first between two entries for one step, if anything did.
std::optional<Divergence::Cause> first_to_move(const JournalEntry& a, const JournalEntry& b);

// `client` has just run the step. The first compares only what the step read.
std::optional<Divergence> compare_data(int64_t step, const JournalEntry& recorded,
                                       const JournalEntry& replayed, const Client& client);
std::optional<Divergence> compare_steps(int64_t step, const JournalEntry& recorded,
                                        const JournalEntry& replayed, const Client& client);

// The paths of the entries that make two states' digests differ.
std::vector<std::string> differing_entries(const State& a, const State& b);

}  // namespace trainback
