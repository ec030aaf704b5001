#include "snapshot/run/run_writer.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <random>

#include "base/file_system.h"
#include "snapshot/run/internal/run_layout.h"
#include "snapshot/run/rank_failures.h"

namespace trainback {
namespace {

// Covers the moment that the system takes to release the lock of a process that was just killed.
constexpr double kLockSeconds = 0.5;
constexpr size_t kTokenBytes = 17;
constexpr size_t kMaxLockBytes = 4096;
constexpr std::string_view kDamagedSuffix = ".damaged";

FileLock lock_run(const Path& path) {
  auto lock = FileLock::acquire(path / internal::kLockName, kLockSeconds);
  if (!lock) {
    throw Error("another process is recording to {}; wait for it, or stop it", path.string());
  }
  return std::move(*lock);
}

void require_no_run(const Path& path, std::string_view run_file) {
  if (RunFolder::holds_run(path)) throw Error("{} already holds a run", as_named(path).string());
  for (const std::string_view name : {internal::kRunFileName, internal::kFailureName,
                                      internal::kJournalName, internal::kSnapshotsName}) {
    if (!path_exists(path / name)) continue;
    // An identical call left this file, and was killed before it had made the run.
    if (name == internal::kRunFileName && InputFile(path / name).size() == run_file.size() &&
        read_text(path / name, run_file.size()) == run_file) {
      continue;
    }
    throw Error("{} is in the way of the new run's own; choose another folder",
                (as_named(path) / name).string());
  }
}

// Empty if the token cannot be read. SMB forbids reading a locked file, but its locks hold across
// machines, so no token is needed there.
std::string token_in(const Path& lock) try {
  return read_text(lock, kMaxLockBytes).substr(0, kTokenBytes);
} catch (const Error&) {
  return "";
}

std::optional<RecordedFailure> whole_failure(const Path& file) try {
  return path_exists(file) ? std::optional(internal::read_failure(file)) : std::nullopt;
} catch (const Damage&) {
  return std::nullopt;
}

// Tracing a NaN changes its place and its message, so those are not compared.
bool is_same_again(const Failure& a, const Failure& b) {
  return a.step == b.step && a.kind == b.kind &&
         (a.kind == FailureKind::kNonFinite || a.message == b.message);
}

// Numbered, so that the names sort from the oldest to the newest.
Path next_name_in(const Path& folder, int64_t step) {
  return folder / fmt::format("{:06}-step-{}", list_folder(folder).size() + 1, step);
}

// Also those that its manifest does not name.
std::vector<Path> parts_on_disk(const RunFolder& run, int64_t step) {
  const Path snapshots = run.snapshot_file(step).parent_path();
  std::vector<Path> parts;
  for (const std::string& name : list_folder(snapshots)) {
    if (internal::step_of_part(name) == step) parts.push_back(snapshots / name);
  }
  return parts;
}

// Where the lock may not have kept another writer out, a young file may be one that it is writing.
bool is_abandoned(const Path& file, const FileSystem& system) {
  std::error_code gone;
  return system.has_flock ||
         std::filesystem::last_write_time(file, gone) <
             std::filesystem::file_time_type::clock::now() - std::chrono::hours(1);
}

}  // namespace

struct RunWriter::Place {
  explicit Place(const Path& path)
      : working_copy(WorkingCopy::find_or_open(path)),
        folder(working_copy ? working_copy->folder() : path) {}

  FileLock lock() {
    system = examine_file_system(folder);
    if (working_copy) working_copy->lock();
    return lock_run(folder);
  }

  std::shared_ptr<WorkingCopy> working_copy;
  Path folder;
  FileSystem system;
};

RunWriter::RunWriter(const Place& place, FileLock lock)
    : working_copy_(place.working_copy),
      folder_(place.folder),
      lock_(std::move(lock)),
      journal_(folder_.journal()),
      earlier_jobs_(list_job_folders(place.folder)) {
  const Path snapshots = place.folder / internal::kSnapshotsName;
  make_folders(snapshots);
  for (const std::string& name : list_folder(snapshots)) {
    const auto step = internal::step_of_part(name);
    const bool is_unfinished = name.ends_with(AtomicFile::kPartialSuffix) ||
                               (step && !path_exists(folder_.snapshot_file(*step)));
    if (is_unfinished && is_abandoned(snapshots / name, place.system))
      remove_file(snapshots / name);
  }
}

void RunWriter::upload() {
  if (working_copy_) working_copy_->upload();
}

// Where locks do not reach across machines, the later writer's token stops the earlier writer.
void RunWriter::claim() {
  if (working_copy_) working_copy_->check();
  const Path file = folder_.path() / internal::kLockName;
  if (token_.empty()) {
    std::random_device random;
    const std::string token = fmt::format("{:08x}{:08x}\n", random(), random());
    lock_.write(file, bytes_of(token));
    token_ = token;
  }
  if (const std::string found = token_in(file); !found.empty() && found != token_) {
    throw Error("another process has begun to record to {}, so this one stops",
                folder_.path().string());
  }
}

RunWriter RunWriter::create(const Path& path, const RunInfo& info, std::string_view run_file) {
  if (path.empty()) throw Error("the run's folder has an empty name");
  Place place(path);
  const Path& folder = place.folder;
  require_no_run(folder, run_file);
  refuse_mounted_bucket(folder);
  make_folders(folder);
  FileLock lock = place.lock();
  require_no_run(folder, run_file);  // Another process may have got here first.
  if (!run_file.empty()) write_file(folder / internal::kRunFileName, bytes_of(run_file));
  RunInfo whole = info;
  whole.run_file = run_file;
  // Written last, since this file makes the folder a run.
  internal::write_run_info(folder / internal::kInfoName, whole);
  RunWriter writer(place, std::move(lock));
  writer.upload();  // A bucket that takes no writes is found out before the training.
  return writer;
}

RunWriter RunWriter::open(const Path& path) {
  Place place(path);
  // Throws if there is no run, under the name that the user gave.
  static_cast<void>(RunFolder(RunFolder::holds_run(place.folder) ? place.folder : path));
  FileLock lock = place.lock();
  return {place, std::move(lock)};
}

void RunWriter::set_info(const RunInfo& info) {
  claim();
  internal::write_run_info(folder_.path() / internal::kInfoName, info);
  folder_.info_ = info;
}

void RunWriter::set_failure(const RecordedFailure& failure) {
  claim();
  const auto earlier = whole_failure(folder_.path() / internal::kFailureName);
  if (earlier && !is_same_again(earlier->failure, failure.failure)) clear_failure();
  remove_file(folder_.path() / internal::kFailingBatchName);
  internal::write_failure(folder_.path() / internal::kFailureName, failure);
}

void RunWriter::set_failing_batch(const Snapshot& batch) {
  claim();
  write_snapshot(folder_.path() / internal::kFailingBatchName, batch);
}

void RunWriter::set_rewound_state(const Snapshot& state) {
  remove_rewound_state();  // First, so that the disk never holds two.
  write_snapshot(folder_.rewound_state_file(), state);
}

void RunWriter::remove_rewound_state() {
  claim();
  remove_file(folder_.rewound_state_file());
}

void RunWriter::clear_failure() {
  claim();
  const Path batch = folder_.path() / internal::kFailingBatchName;
  if (const auto past = whole_failure(folder_.path() / internal::kFailureName)) {
    const Path kept =
        next_name_in(folder_.path() / internal::kPastFailuresName, past->failure.step);
    make_folders(kept);
    internal::write_failure(kept / internal::kFailureName, *past);
    if (path_exists(batch)) move_file(batch, kept / internal::kFailingBatchName);
  }
  remove_file(batch);
  remove_file(folder_.path() / internal::kFailureName);
  sync_parent(folder_.path() / internal::kFailureName);
}

void RunWriter::absorb_marker(const Notify& notify) {
  const auto left = folder_.marker();
  if (const auto found = find_rank_failure(folder_.path(), left)) {
    set_failure(found->recorded);
    if (path_exists(found->batch)) {
      move_file(found->batch, folder_.path() / internal::kFailingBatchName);
    }
  } else if (left && left->signal != 0) {
    set_failure(recorded_crash(*left));
  }
  for (const Path& job : std::exchange(earlier_jobs_, {})) remove_job_folder(job);
  if (!left) return;
  try {
    const auto& recent = left->recent.steps;
    const int64_t first = recent.empty() ? left->step : recent.begin()->first;
    JournalPart known = folder_.journal().read(first, left->step);
    const JournalPart newer = merge_marker(*left, first, kEndless, known);
    if (!newer.steps.empty()) write_journal(newer, notify);
  } catch (const Damage& damage) {
    notify(damage.what());
  }
  remove_file(folder_.path() / internal::kMarkerName);
}

std::unique_ptr<StepMarker> RunWriter::start_marker(int64_t step) {
  claim();
  return std::make_unique<StepMarker>(folder_.path() / internal::kMarkerName, step);
}

Hash128 RunWriter::add_snapshot(const Snapshot& snapshot) {
  return add_snapshot(snapshot, {}, {}).digest;
}

Snapshot RunWriter::add_snapshot(const Snapshot& snapshot, const SnapshotLayout& layout,
                                 const AwaitParts& await_parts) {
  claim();
  const Path file = folder_.snapshot_file(snapshot.step);
  const bool replaces = path_exists(file);
  Snapshot summary = write_snapshot(file, snapshot, layout, await_parts);
  if (replaces) remove_parts(snapshot.step, parts_of_snapshot(file));
  return summary;
}

uint32_t RunWriter::free_part_number(int64_t step) const {
  if (!path_exists(folder_.snapshot_file(step))) return 0;
  uint32_t free = 0;
  for (const Path& part : parts_on_disk(folder_, step)) {
    const std::string digits = part.extension().string().substr(1);
    uint32_t number = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), number);
    free = std::max(free, number + 1);
  }
  return free;
}

void RunWriter::set_bookmark(const Snapshot& bookmark) {
  claim();
  write_snapshot(folder_.path() / internal::kBookmarkName, bookmark);
}

uint64_t RunWriter::size_of_snapshot(int64_t step) const {
  const Path file = folder_.snapshot_file(step);
  uint64_t total = size_of_file(file).value_or(0);
  try {
    for (const Path& part : parts_of_snapshot(file)) total += size_of_file(part).value_or(0);
  } catch (const Error&) {
    return total;  // A later read reports the damage.
  }
  return total;
}

void RunWriter::remove_snapshot(int64_t step) {
  claim();
  remove_files_of(step);
}

// claim() is skipped, since it writes and the disk is full. The lock is held, and the next write
// claims.
void RunWriter::thin_out_snapshot(int64_t step) {
  write_file(folder_.path() / internal::thinned_path(step), {});
  remove_files_of(step);
}

void RunWriter::remove_files_of(int64_t step) {
  remove_file(folder_.snapshot_file(step));
  // A crash must not bring the snapshot back once its bases are gone.
  sync_parent(folder_.snapshot_file(step));
  remove_parts(step, {});
}

void RunWriter::remove_parts(int64_t step, const std::vector<Path>& kept) {
  for (const Path& part : parts_on_disk(folder_, step)) {
    if (std::ranges::count(kept, part) == 0) remove_file(part);
  }
}

void RunWriter::write_journal(const JournalPart& part, const Notify& notify) {
  claim();
  try {
    journal_.write(part);
  } catch (const Damage& damage) {
    const Path aside = Path(journal_.path()) += kDamagedSuffix;
    const size_t steps = journal_.rebuild(aside);
    notify(fmt::format("{}; it is now {}, and a new one has the {} steps that could be read",
                       damage.what(), aside.filename().string(), steps));
    journal_.write(part);
  }
  if (working_copy_) return;  // The notes stay, and tell the mirror that only this disk was full.
  for (const int64_t step : part.thinned) {
    const Path note = folder_.path() / internal::thinned_path(step);
    if (path_exists(note)) remove_file(note);
  }
}

std::optional<Path> RunWriter::keep_replaced_steps(int64_t step, const Notify& notify) {
  write_journal({}, notify);  // Rebuilds the journal if it is damaged.
  const JournalPart later = journal_.read(step);
  if (later.steps.empty()) return std::nullopt;
  const Path file = next_name_in(folder_.path() / internal::kReplacedName, step) += ".mdb";
  make_folders(file.parent_path());
  Journal(file).write(later);
  return internal::kReplacedName / file.filename();
}

void RunWriter::cut_history(int64_t step, const Notify& notify) {
  write_journal({}, notify);
  const std::vector<SnapshotListing> listed = folder_.snapshots();
  for (auto last = listed.rbegin(); last != listed.rend() && last->step > step; ++last) {
    remove_snapshot(last->step);
    remove_file(folder_.path() / internal::pin_path(last->step));
  }
  journal_.erase_from(step);
}

Path RunWriter::set_aside(const Path& file) {
  claim();
  Path aside = Path(file) += kDamagedSuffix;
  move_file(folder_.path() / file, folder_.path() / aside);
  return aside;
}

void RunWriter::restore_run_file() {
  claim();
  write_file(folder_.path() / internal::kRunFileName, bytes_of(folder_.info().run_file));
}

}  // namespace trainback
