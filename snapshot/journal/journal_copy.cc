#include "snapshot/journal/journal_copy.h"

#include <algorithm>

#include "base/error.h"
#include "snapshot/journal/internal/segments.h"

namespace trainback {
namespace {

using internal::Segment;

constexpr int64_t kStepsAtOnce = 8192;
constexpr int64_t kFewSteps = 512;
constexpr int64_t kMostStepsMerged = int64_t{1} << 17;

bool same_step(const std::pair<const int64_t, JournalEntry>& one,
               const std::pair<const int64_t, JournalEntry>& other) {
  const JournalEntry& a = one.second;
  const JournalEntry& b = other.second;
  return one.first == other.first && a.data == b.data && a.cursor == b.cursor && a.rng == b.rng &&
         a.update == b.update && same_loss(a.loss, b.loss);
}

// The first of the copy's steps in [first, end) that the source does not have as it is.
std::optional<int64_t> first_replaced(const Journal& source, const Journal& copy, int64_t first,
                                      int64_t end) {
  for (int64_t step = std::max<int64_t>(first, 0); step < end; step += kStepsAtOnce) {
    const int64_t stop = std::min(end, step + kStepsAtOnce);
    const auto present = source.read(step, stop).steps;
    for (const auto& copied : copy.read(step, stop).steps) {
      const auto found = present.find(copied.first);
      if (found == present.end() || !same_step(copied, *found)) return copied.first;
    }
  }
  return std::nullopt;
}

std::map<int64_t, Hash128> index_for_copy(const Journal& source, const std::set<int64_t>& saved,
                                          const std::map<int64_t, Hash128>& before) {
  std::set<int64_t> states = saved;
  for (const auto& [state, digest] : before) states.insert(state);
  std::map<int64_t, Hash128> index;
  for (const int64_t state : states) {
    const JournalPart found = source.read(state, state + 1);
    if (found.digests.empty()) continue;
    const Hash128 digest = found.digests.begin()->second;
    if (saved.contains(state) || (found.thinned.empty() && before.at(state) == digest)) {
      index[state] = digest;
    }
  }
  return index;
}

// A new segment takes in earlier ones that are no longer than itself, so that a journal has few,
// and each step is written a few times only.
int64_t start_of_merged(const std::vector<Segment>& segments, int64_t first, int64_t end) {
  for (auto last = segments.rbegin(); last != segments.rend() && last->number > 0; ++last) {
    if (last->first >= first || last->first == last->end) continue;
    const bool is_short = first - last->first <= std::max(end - first, kFewSteps);
    if (!is_short || end - last->first > kMostStepsMerged) break;
    first = last->first;
  }
  return first;
}

}  // namespace

bool journal_exists(const Path& path) { return !internal::list_segments(path).empty(); }

std::optional<int64_t> update_copy(const Journal& source, const Journal& copy,
                                   const std::set<int64_t>& saved, bool rewrite) {
  const std::vector<Segment> segments = internal::list_segments(copy.path());
  if (!segments.empty() && !journal_exists(source.path())) {
    throw Error("{} has been removed", source.path().string());
  }
  const int64_t copied = rewrite ? 0 : copy.end();
  const auto has_new_history = [&] { return first_replaced(source, copy, copied - 1, copied); };
  const auto replaced = has_new_history() ? first_replaced(source, copy, 0, copied) : std::nullopt;
  JournalPart before = rewrite ? JournalPart{} : internal::read_index(copy.path());
  for (const int64_t state : before.thinned) before.digests.erase(state);
  const JournalPart index{.digests = index_for_copy(source, saved, before.digests)};
  const int64_t end = source.end();
  if (!rewrite && !replaced && end == copied && index.digests == before.digests) return replaced;

  const int64_t first = start_of_merged(segments, std::min(replaced.value_or(copied), end), end);
  const Path path =
      internal::segment_path(copy.path(), segments.empty() ? 1 : segments.back().number + 1, first);
  make_folders(path.parent_path());
  const Path draft = path.parent_path() / "draft.mdb";
  remove_file(draft);
  Journal segment(draft);
  for (int64_t step = first; step < end; step += kStepsAtOnce) {
    segment.write({.steps = source.read(step, std::min(end, step + kStepsAtOnce)).steps});
  }
  segment.write(index);
  // The source's writer may have gone back meanwhile, and the segment would join two histories.
  if (!replaced && has_new_history()) return update_copy(source, copy, saved, rewrite);
  move_file(draft, path);
  for (const Segment& old : internal::list_segments(copy.path())) {
    if (old.first == old.end) remove_file(old.file);
  }
  return replaced;
}

}  // namespace trainback
