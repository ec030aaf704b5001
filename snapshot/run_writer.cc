#include "snapshot/run_writer.h"

#include "snapshot/internal/run_layout.h"

namespace trainback {
namespace {

// Covers the moment that the system takes to release the lock of a process that was just killed.
constexpr double kLockSeconds = 0.5;

FileLock lock_run(const Path& path) {
  auto lock =
      FileLock::acquire(path / internal::kLockName, FileLock::Mode::kExclusive, kLockSeconds);
  if (!lock) {
    throw Error("another process is recording to {}; wait for it, or stop it", path.string());
  }
  return std::move(*lock);
}

void require_no_run(const Path& path, std::string_view run_file) {
  if (RunFolder::holds_run(path)) throw Error("{} already holds a run", path.string());
  for (const std::string_view name : {internal::kRunFileName, internal::kFailureName,
                                      internal::kJournalName, internal::kSnapshotsName}) {
    if (!path_exists(path / name)) continue;
    // The same call, killed before it had made the run, left this.
    if (name == internal::kRunFileName && InputFile(path / name).size() == run_file.size() &&
        read_text(path / name, run_file.size()) == run_file) {
      continue;
    }
    throw Error("{} is in the way of the new run's own; choose another folder",
                (path / name).string());
  }
}

bool same_hashes(const JournalEntry& a, const JournalEntry& b) {
  return a.data == b.data && a.cursor == b.cursor && a.rng == b.rng && a.update == b.update;
}

}  // namespace

RunWriter::RunWriter(const Path& path, FileLock lock) : folder_(path), lock_(std::move(lock)) {
  const Path snapshots = path / internal::kSnapshotsName;
  make_folders(snapshots);
  for (const std::string& name : list_folder(snapshots)) {
    if (name.ends_with(AtomicFile::kPartialSuffix)) remove_file(snapshots / name);
  }
}

RunWriter RunWriter::create(const Path& path, const RunInfo& info, std::string_view run_file) {
  if (path.empty()) throw Error("the run's folder has an empty name");
  require_no_run(path, run_file);
  make_folders(path);
  FileLock lock = lock_run(path);
  require_no_run(path, run_file);  // Another process may have got here first.
  if (!run_file.empty()) write_file(path / internal::kRunFileName, bytes_of(run_file));
  internal::write_run_info(path / internal::kInfoName, info);  // Last: this makes it a run.
  return {path, std::move(lock)};
}

RunWriter RunWriter::open(const Path& path) { return {path, lock_run(RunFolder(path).path())}; }

void RunWriter::set_info(const RunInfo& info) {
  internal::write_run_info(folder_.path() / internal::kInfoName, info);
  folder_.info_ = info;
}

void RunWriter::set_failure(const RecordedFailure& failure) {
  remove_file(folder_.path() / internal::kFailingBatchName);
  internal::write_failure(folder_.path() / internal::kFailureName, failure);
}

void RunWriter::set_failing_batch(const Snapshot& batch) {
  write_snapshot(folder_.path() / internal::kFailingBatchName, batch);
}

void RunWriter::clear_failure() {
  remove_file(folder_.path() / internal::kFailingBatchName);
  remove_file(folder_.path() / internal::kFailureName);
}

void RunWriter::absorb_marker(const Notify& notify) {
  auto left = folder_.marker();
  if (!left) return;
  if (const auto crash = left->signal != 0 ? folder_.failure() : std::nullopt) set_failure(*crash);
  try {
    // As far as the two agree, the journal's entries are fuller: they hold the metrics.
    auto& recent = left->recent.steps;
    const int64_t first = recent.empty() ? left->step : recent.begin()->first;
    for (const auto& [step, entry] : folder_.journal().read(first, left->step).steps) {
      if (!recent.contains(step) || !same_hashes(recent.at(step), entry)) break;
      recent.erase(step);
    }
    if (!recent.empty()) write_journal(left->recent, notify);
  } catch (const Damage& damage) {
    notify(damage.what());
  }
  remove_file(folder_.path() / internal::kMarkerName);
}

std::unique_ptr<StepMarker> RunWriter::start_marker(int64_t step) {
  return std::make_unique<StepMarker>(folder_.path() / internal::kMarkerName, step);
}

Hash128 RunWriter::add_snapshot(const Snapshot& snapshot) {
  return write_snapshot(folder_.path() / internal::snapshot_path(snapshot.step), snapshot);
}

void RunWriter::remove_snapshot(int64_t step) {
  remove_file(folder_.path() / internal::snapshot_path(step));
}

void RunWriter::write_journal(const JournalPart& part, const Notify& notify) {
  Journal journal = folder_.journal();
  try {
    journal.write(part);
  } catch (const Damage& damage) {
    const Path aside = Path(journal.path()) += ".damaged";
    std::error_code error;
    std::filesystem::rename(journal.path(), aside, error);
    if (error) throw_file_error("move aside", journal.path(), error.value());
    notify(fmt::format("{}; it is now {}, and the steps before here cannot be verified",
                       damage.what(), aside.filename().string()));
    journal.write(part);
  }
}

}  // namespace trainback
