#include "snapshot/run/rank_failures.h"

#include <unistd.h>

#include <charconv>
#include <csignal>
#include <tuple>

#include "snapshot/run/internal/run_layout.h"

namespace trainback {
namespace {

constexpr std::string_view kJobsName = "ranks";
constexpr int kRemovalTries = 3;  // A rank may be adding a file.
constexpr std::string_view kRankPrefix = "rank ";
constexpr std::string_view kRankSuffix = ": ";

std::string job_name(int64_t number) { return fmt::format("{:06}", number); }

// The number that `text` begins with, and the rest.
std::optional<std::pair<int64_t, std::string_view>> split_number(std::string_view text) {
  uint32_t number = 0;
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), number);
  if (problem != std::errc()) return std::nullopt;
  return std::pair(int64_t{number}, text.substr(end - text.begin()));
}

std::optional<std::pair<int64_t, std::string_view>> split_rank(std::string_view message) {
  if (!message.starts_with(kRankPrefix)) return std::nullopt;
  const auto parts = split_number(message.substr(kRankPrefix.size()));
  if (!parts || !parts->second.starts_with(kRankSuffix)) return std::nullopt;
  return std::pair(parts->first, parts->second.substr(kRankSuffix.size()));
}

bool is_a_ranks(std::string_view name) {
  const auto parts = split_number(name);
  if (!parts) return false;
  if (name.ends_with(AtomicFile::kPartialSuffix)) {
    name.remove_suffix(AtomicFile::kPartialSuffix.size());
  }
  const RankFiles files({}, parts->first);
  return files.failure == name || files.batch == name || files.marker == name;
}

// The most telling comes first. A watchdog aborts a rank that has only waited for another.
enum class Ending : uint8_t { kReported, kFault, kAborted };

class Search {
 public:
  void add_marker(int64_t rank, const std::optional<MarkerContents>& marker) {
    if (!marker || marker->signal == 0) return;
    RecordedFailure crash = recorded_crash(*marker);
    crash.failure = on_rank(rank, std::move(crash.failure));
    add(marker->signal == SIGABRT ? Ending::kAborted : Ending::kFault, rank, {std::move(crash)});
  }

  void add_folder(const Path& folder) {
    for (const std::string& name : list_folder(folder)) {
      const auto parts = split_number(name);
      if (!parts) continue;
      const int64_t rank = parts->first;
      const RankFiles files(folder, rank);
      if (files.marker.filename() == name && marker_shows_fault(files.marker)) {
        add_marker(rank, read_marker(files.marker));
      } else if (files.failure.filename() == name) {
        add_report(rank, files);
      }
    }
  }

  std::optional<RankFailure> found;

 private:
  void add_report(int64_t rank, const RankFiles& files) {
    try {
      add(Ending::kReported, rank, {internal::read_failure(files.failure), files.batch});
    } catch (const Error&) {
      return;  // It is damaged, which `verify` reports, or its writer has just removed it.
    }
  }

  void add(Ending ending, int64_t rank, RankFailure failure) {
    const std::tuple order(ending, failure.recorded.failure.step, rank);
    if (found && best_ < order) return;
    best_ = order;
    found = std::move(failure);
  }

  std::tuple<Ending, int64_t, int64_t> best_;
};

}  // namespace

Failure on_rank(int64_t rank, Failure failure) {
  failure.message = fmt::format("{}{}{}{}", kRankPrefix, rank, kRankSuffix, failure.message);
  return failure;
}

std::optional<int64_t> rank_of(const Failure& failure) {
  const auto parts = split_rank(failure.message);
  return parts ? std::optional(parts->first) : std::nullopt;
}

std::string_view message_without_rank(const Failure& failure) {
  const auto parts = split_rank(failure.message);
  return parts ? parts->second : failure.message;
}

RecordedFailure recorded_crash(const MarkerContents& marker) {
  RecordedFailure crash{crash_failure(marker.signal, marker.records), marker.entry};
  crash.failure.step = marker.step;
  return crash;
}

RankFiles::RankFiles(const Path& job_folder, int64_t rank)
    : failure(job_folder / fmt::format("{}.failure", rank)),
      batch(job_folder / fmt::format("{}.batch", rank)),
      marker(job_folder / fmt::format("{}.marker", rank)) {}

void RankFiles::write(const RecordedFailure& recorded,
                      const std::optional<State>& its_batch) const {
  remove_file(batch);
  internal::write_failure(failure, recorded);
  if (its_batch) write_snapshot(batch, {.step = recorded.failure.step, .state = *its_batch});
}

std::vector<Path> list_job_folders(const Path& run) {
  std::vector<Path> folders;
  for (const std::string& name : list_folder(run / kJobsName)) {
    const Path folder = run / kJobsName / name;
    const auto parts = split_number(name);
    if (parts && name == job_name(parts->first) && is_folder(folder)) folders.push_back(folder);
  }
  return folders;
}

Path make_job_folder(const Path& run) {
  const std::vector<Path> earlier = list_job_folders(run);
  const int64_t last = earlier.empty() ? 0 : std::stoll(earlier.back().filename().string());
  Path folder = run / kJobsName / job_name(last + 1);
  make_folders(folder);
  return folder;
}

// A run's folder may hold files of the user's, so only those with a rank's names are removed.
void remove_job_folder(const Path& job_folder) {
  std::error_code ignored;  // NFS keeps a file that another machine still has open.
  for (int tries = 0; tries < kRemovalTries && is_folder(job_folder); ++tries) {
    for (const std::string& name : list_folder(job_folder)) {
      if (is_a_ranks(name)) std::filesystem::remove(job_folder / name, ignored);
    }
    ::rmdir(job_folder.c_str());
  }
  ::rmdir(job_folder.parent_path().c_str());
}

std::optional<RankFailure> find_failure_of_job(const Path& job_folder) {
  Search search;
  search.add_folder(job_folder);
  return search.found;
}

std::optional<RankFailure> find_rank_failure(const Path& run,
                                             const std::optional<MarkerContents>& first_marker) {
  const std::vector<Path> folders = list_job_folders(run);
  for (auto folder = folders.rbegin(); folder != folders.rend(); ++folder) {
    Search search;
    search.add_folder(*folder);
    if (search.found || folder + 1 == folders.rend()) search.add_marker(0, first_marker);
    if (search.found) return search.found;
  }
  return std::nullopt;
}

}  // namespace trainback
