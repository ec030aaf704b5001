#include "snapshot/run/run_check.h"

#include "snapshot/journal/journal_copy.h"
#include "snapshot/run/internal/run_layout.h"
#include "snapshot/run/rank_failures.h"

namespace trainback {
namespace {

class Checker {
 public:
  explicit Checker(Path run) : run_(std::move(run)) {}

  RunCheck check() {
    const std::vector<SnapshotListing> listed = internal::list_snapshots(run_);
    if (listed.empty() && !RunFolder::holds_run(run_)) static_cast<void>(RunFolder(run_));
    if (!RunFolder::holds_run(run_)) report_missing(internal::kInfoName);
    if (examine(internal::kInfoName, internal::read_run_info)) {
      try {
        RunFolder(run_).run_file();
      } catch (const Damage& damage) {
        result_.damage.push_back({internal::kRunFileName, damage.what()});
      }
    }
    examine(internal::kFailureName, internal::read_failure);
    examine(internal::kFailingBatchName, check_snapshot);
    examine(internal::kRewoundStateName, check_snapshot);
    examine(internal::kBookmarkName, check_snapshot);
    for (const Path& past : internal::list_past_failures(run_)) {
      examine(past / internal::kFailureName, internal::read_failure);
      examine(past / internal::kFailingBatchName, check_snapshot);
      examine(past / kReplacedBundleName, check_snapshot);
    }
    for (const Path& job : list_job_folders(run_)) examine_ranks(job);
    for (const SnapshotListing& snapshot : listed) {
      examine(snapshot.path, [&](const Path& file) {
        const Snapshot checked = check_snapshot(file);
        internal::require_named_for(file, checked.step);
        result_.whole[checked.step] = checked.digest;
      });
    }
    // The first snapshot is older than the journal. The others follow their steps.
    if (listed.size() > 1 && !journal_exists(run_ / internal::kJournalName)) {
      report_missing(internal::kJournalName);
    }
    try {
      compare(Journal(run_ / internal::kJournalName).check());
    } catch (const Damage& damage) {
      result_.damage.push_back({internal::kJournalName, damage.what()});
    }
    return result_;
  }

 private:
  // Returns whether the file is there and whole.
  bool examine(const Path& name, const std::function<void(const Path&)>& read) {
    try {
      if (!path_exists(run_ / name)) return false;
      read(run_ / name);
      return true;
    } catch (const Damage& damage) {
      if (path_exists(run_ / name)) result_.damage.push_back({name, damage.what()});
    } catch (const Error&) {
      if (path_exists(run_ / name)) throw;  // Otherwise the writer has just removed it.
    }
    return false;
  }

  void examine_ranks(const Path& job) {
    const RankFiles kinds(job, 0);
    for (const std::string& name : list_folder(job)) {
      const Path file = job.parent_path().filename() / job.filename() / name;
      if (file.extension() == kinds.failure.extension()) examine(file, internal::read_failure);
      if (file.extension() == kinds.batch.extension()) examine(file, check_snapshot);
    }
  }

  void report_missing(const Path& name) {
    result_.damage.push_back({name, fmt::format("{} is missing", (run_ / name).string())});
  }

  void compare(const JournalPart& index) {
    for (const auto& [step, digest] : index.digests) {
      const Path name = internal::snapshot_path(step);
      const auto whole = result_.whole.find(step);
      if (whole != result_.whole.end() && whole->second != digest) {
        result_.damage.push_back(
            {name, fmt::format("{} is whole, but it is not the state that this run recorded",
                               (run_ / name).string())});
        result_.whole.erase(whole);
      } else if (!index.thinned.contains(step) && !path_exists(run_ / name) &&
                 !path_exists(run_ / internal::thinned_path(step)) &&
                 !Journal(run_ / internal::kJournalName)
                      .read(step, step + 1)
                      .thinned.contains(step)) {
        report_missing(name);  // The writer has not thinned it out in the meantime.
      }
    }
  }

  Path run_;
  RunCheck result_;
};

}  // namespace

RunCheck check_run(const Path& path) { return Checker(path).check(); }

std::vector<std::string> repair_run(RunWriter& writer) {
  const RunFolder& run = writer.folder();
  const RunCheck found = check_run(run.path());
  std::vector<std::string> changes;
  for (const DamagedFile& damaged : found.damage) {
    // The next write to the journal repairs it.
    if (damaged.file == internal::kJournalName) continue;
    if (path_exists(run.path() / damaged.file)) {
      changes.push_back(fmt::format("{} is now {}", damaged.file.string(),
                                    writer.set_aside(damaged.file).string()));
    }
    if (damaged.file == internal::kRunFileName) {
      writer.restore_run_file();
      changes.push_back(fmt::format("{} is as it was recorded", internal::kRunFileName));
    }
  }

  const Notify notify = [&](const std::string& note) { changes.push_back(note); };
  writer.write_journal({.digests = found.whole}, notify);
  JournalPart gone;
  for (const auto& [step, digest] : run.journal().check().digests) {
    if (found.whole.contains(step)) continue;
    gone.digests[step] = digest;
    gone.thinned.insert(step);
  }
  writer.write_journal(gone, notify);
  changes.push_back(fmt::format("the index lists {} snapshots", found.whole.size()));
  return changes;
}

}  // namespace trainback
