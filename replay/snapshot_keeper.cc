#include "replay/snapshot_keeper.h"

#include <utility>

namespace trainback {

void SnapshotKeeper::list_earlier_than(int64_t step) {
  for (const SnapshotListing& listed : writer_.folder().snapshots()) {
    if (listed.step >= step) break;  // Damaged, or the run would have gone on from there.
    Retention::Held held{listed.bytes};
    try {
      const Snapshot summary = read_snapshot_summary(writer_.folder().path() / listed.path);
      held = {listed.bytes, summary.bases, summary.digest};
    } catch (const Damage& damage) {
      notify_(damage.what());
    }
    retention_.add(listed.step, std::move(held));
  }
}

Hash128 SnapshotKeeper::add(const Snapshot& snapshot, const std::vector<int64_t>& needed) {
  const Snapshot saved =
      writer_.add_snapshot(snapshot, layout_, [this] { return helpers_->await_parts(); });
  layout_.previous = saved.step;

  JournalPart index{.digests = {{saved.step, saved.digest}}};
  Retention::Removals removals;
  if (!retention_.keeps_all()) {
    if (!std::exchange(listed_, true)) list_earlier_than(saved.step);
    retention_.add(saved.step, {writer_.size_of_snapshot(saved.step), saved.bases, saved.digest});
    removals = retention_.thin(snapshot.state.size_bytes(), needed,
                               [&](int64_t step) { return writer_.folder().is_pinned(step); });
  }
  for (const auto& [step, held] : removals) {
    if (!held.digest) continue;
    index.digests[step] = *held.digest;
    index.thinned.insert(step);
  }
  writer_.write_journal(index, notify_);  // First, so that none of them counts as missing.
  for (const auto& [step, held] : removals) writer_.remove_snapshot(step);

  if (budget_ > 0 && retention_.bytes() > budget_ && !std::exchange(told_of_budget_, true)) {
    notify_(fmt::format("the snapshots that must be kept take {} bytes, and the budget is {}",
                        retention_.bytes(), budget_));
  }
  return saved.digest;
}

}  // namespace trainback
