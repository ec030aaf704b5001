#include "replay/record/snapshot_keeper.h"

#include <utility>

#include "snapshot/state/digest.h"

namespace trainback {
namespace {

// Left free beside a new snapshot, for the journal and for the program's own checkpoints and logs.
constexpr uint64_t kSpareSnapshots = 1;
constexpr uint64_t kSpareBytes = uint64_t{1} << 20;

}  // namespace

void SnapshotKeeper::go_on_from(int64_t step) {
  layout_.previous = newest_ = step;
  unchanged_.forget();
  retention_.reset();
}

Retention& SnapshotKeeper::retention() {
  if (retention_) return *retention_;
  Retention listing(cadence_);
  for (const SnapshotListing& listed : writer_.folder().snapshots()) {
    if (listed.step > newest_) break;  // Damaged, or the run would have gone on from there.
    Retention::Held held{listed.bytes};
    try {
      const Snapshot summary = read_snapshot_summary(writer_.folder().path() / listed.path);
      held = {listed.bytes, summary.bases, summary.digest};
    } catch (const Damage& damage) {
      notify_(damage.what());
    }
    listing.add(listed.step, std::move(held));
  }
  return retention_.emplace(std::move(listing));
}

bool SnapshotKeeper::make_room() {
  const Retention::Removals removals = retention().thin_one(
      needed_, [this](int64_t step) { return writer_.folder().is_pinned(step); });
  for (const auto& [step, held] : removals) {
    writer_.thin_out_snapshot(step);
    note_thinned(step, held);
    if (std::exchange(told_of_disk_, true)) continue;
    notify_(fmt::format("the disk of {} is nearly full, so old snapshots are thinned out",
                        writer_.folder().path().string()));
  }
  return !removals.empty();
}

void SnapshotKeeper::note_thinned(int64_t step, const Retention::Held& held) {
  if (!held.digest) return;
  unindexed_.digests[step] = *held.digest;
  unindexed_.thinned.insert(step);
}

void SnapshotKeeper::with_room(const std::function<void()>& write) {
  for (bool written = false;;) {
    try {
      if (!written) write();
      written = true;
      if (!unindexed_.digests.empty()) writer_.write_journal(unindexed_, notify_);
      unindexed_ = {};
      return;
    } catch (const DiskFull&) {
      if (!make_room()) throw;
    }
  }
}

void SnapshotKeeper::plan_slice_files(const Snapshot& snapshot) {
  layout_.first_slice_file.reset();
  layout_.barred.reset();
  if (peers_ == nullptr || !has_remote_values(snapshot.state)) return;
  layout_.first_slice_file = writer_.free_part_number(snapshot.step);
  if (!layout_.previous) return;
  try {
    layout_.barred =
        base_to_bar(read_snapshot_summary(writer_.folder().snapshot_file(*layout_.previous)).bases);
  } catch (const Error&) {
    layout_.previous.reset();  // A later read reports the damage.
  }
}

Snapshot SnapshotKeeper::write(const Snapshot& snapshot) {
  layout_.unchanged = unchanged_.in(snapshot.state);
  plan_slice_files(snapshot);
  // Kept for a retry, since the other processes send them once.
  std::optional<std::vector<Buffer>> receipts;
  const AwaitParts await_parts = [&] {
    if (receipts) return *receipts;
    if (!layout_.first_slice_file) return receipts.emplace(helpers_->await_parts());
    return receipts.emplace(
        peers_->write_slices({writer_.folder().snapshot_file(snapshot.step), snapshot.step,
                              is_summed(snapshot.state), layout_}));
  };
  Snapshot saved;
  with_room([&] { saved = writer_.add_snapshot(snapshot, layout_, await_parts); });
  return saved;
}

std::optional<Hash128> SnapshotKeeper::add(const Snapshot& snapshot) {
  const uint64_t last_bytes = newest_ >= 0 ? writer_.size_of_snapshot(newest_) : 0;
  const uint64_t wanted = (1 + kSpareSnapshots) * last_bytes + kSpareBytes;
  while (free_bytes(writer_.folder().path()) < wanted && make_room()) with_room([] {});

  Snapshot saved;
  try {
    saved = write(snapshot);
  } catch (const SlicesLost&) {
    return std::nullopt;
  }
  layout_.previous = newest_ = saved.step;
  unchanged_.note_saved(snapshot.state);
  unindexed_.digests[saved.step] = saved.digest;
  unindexed_.thinned.erase(saved.step);

  Retention::Removals removals;
  if (retention_ || !Retention(cadence_).keeps_all()) {
    retention().add(saved.step, {writer_.size_of_snapshot(saved.step), saved.bases, saved.digest});
    removals = retention().thin(snapshot.state.size_bytes(), needed_,
                                [this](int64_t step) { return writer_.folder().is_pinned(step); });
  }
  for (const auto& [step, held] : removals) note_thinned(step, held);
  with_room([] {});  // Update the index first, so that no removed snapshot counts as missing.
  for (const auto& [step, held] : removals) writer_.remove_snapshot(step);

  if (cadence_.budget > 0 && retention().bytes() > cadence_.budget &&
      !std::exchange(told_of_budget_, true)) {
    notify_(fmt::format("the snapshots that must be kept take {} bytes, and the budget is {}",
                        retention().bytes(), cadence_.budget));
  }
  return saved.digest;
}

}  // namespace trainback
