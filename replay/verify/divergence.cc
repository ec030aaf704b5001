#include "replay/verify/divergence.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cmath>

#include "snapshot/state/stream_record.h"

namespace trainback {
namespace {

std::string describe(std::optional<double> loss) {
  return loss ? fmt::format("{}", *loss) : "not logged";
}

}  // namespace

std::string_view name_of(Divergence::Cause cause) {
  constexpr std::array<std::string_view, 4> kNames{"data", "rng", "arithmetic", "state"};
  return kNames.at(static_cast<size_t>(cause));
}

std::optional<Divergence::Cause> first_to_move(const JournalEntry& a, const JournalEntry& b) {
  const bool is_read = !is_unread(a) && !is_unread(b);
  if (a.cursor != b.cursor || (is_read && a.data != b.data)) return Divergence::Cause::kData;
  if (a.rng != b.rng) return Divergence::Cause::kRng;
  if (is_read && (a.update != b.update || !same_loss(a.loss, b.loss))) {
    return Divergence::Cause::kArithmetic;
  }
  return std::nullopt;
}

std::optional<Divergence> compare_data(int64_t step, const JournalEntry& recorded,
                                       const JournalEntry& replayed, const Client& client) {
  const bool is_read = !is_unread(recorded) && !is_unread(replayed);
  if (recorded.cursor == replayed.cursor && (!is_read || recorded.data == replayed.data)) {
    return std::nullopt;
  }
  Divergence found{step, Divergence::Cause::kData,
                   fmt::format("the data changed at step {}: ", step)};
  if (recorded.cursor != replayed.cursor) {
    found.message += "its batch holds other records than it did";
    return found;
  }
  const std::vector<RecordOrigin> batch = client.last_batch();
  const auto position = recorded.data.sole_difference(replayed.data, batch.size());
  if (position && !are_places_in_stream(batch)) {
    found.records = {batch[*position]};
    found.message += fmt::format("{} has other bytes than it had", describe(batch[*position]));
  } else {
    found.message += "records in its batch have other bytes than they had";
  }
  return found;
}

std::optional<Divergence> compare_steps(int64_t step, const JournalEntry& recorded,
                                        const JournalEntry& replayed, const Client& client) {
  const auto cause = first_to_move(recorded, replayed);
  if (!cause) return std::nullopt;
  if (cause == Divergence::Cause::kData) return compare_data(step, recorded, replayed, client);
  if (cause == Divergence::Cause::kRng) {
    return Divergence{step, Divergence::Cause::kRng,
                      fmt::format("the RNG state changed at step {}: the batch is the same, but "
                                  "the random streams end in a different state",
                                  step)};
  }
  const std::string what = same_loss(recorded.loss, replayed.loss)
                               ? "the update has other bits"
                               : fmt::format("the loss was {} and is now {}",
                                             describe(recorded.loss), describe(replayed.loss));
  return Divergence{step, Divergence::Cause::kArithmetic,
                    fmt::format("the result changed at step {}: with the same batch and random "
                                "streams, {}",
                                step, what)};
}

}  // namespace trainback
