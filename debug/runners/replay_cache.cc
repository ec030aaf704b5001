#include "debug/runners/replay_cache.h"

#include <algorithm>
#include <cstdlib>

#include "base/bucket.h"
#include "base/cache_folder.h"
#include "replay/client/cadence.h"

namespace trainback::debug {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCacheSizeVariable = "TRAINBACK_CACHE_SIZE";
constexpr uint64_t kShareOfFreeSpace = 10;  // One part in so many.
constexpr size_t kMostCachedStates = 8;
constexpr std::string_view kOwnerName = "run";  // It holds the run's path.
constexpr uint64_t kMaxOwnerBytes = 4096;

std::string_view variable_or_empty(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

Path cache_root() try { return cache_folder() / "replays"; } catch (const Error&) {
  return {};
}

uint64_t cache_limit(Path root) {
  if (const std::string_view size = variable_or_empty(kCacheSizeVariable); !size.empty()) try {
      return size == "0" ? 0 : parse_byte_count(size);
    } catch (const Error& error) {
      throw Error("{}: {}", kCacheSizeVariable, error.what());
    }
  for (std::error_code unseen; !fs::exists(root, unseen);) root = root.parent_path();
  return free_bytes(root) / kShareOfFreeSpace;
}

bool has_lost_its_run(const Path& folder) {
  if (!path_exists(folder / kOwnerName)) return false;  // Another replay is just making it.
  const Path run = read_text(folder / kOwnerName, kMaxOwnerBytes);
  return !is_bucket_url(run) && !path_exists(run);
}

}  // namespace

ReplayCache::ReplayCache(const Recording& run) : run_(run), root_(cache_root()) {
  if (root_.empty()) return;
  folder_ = root_ / hash128(bytes_of(absolute_path(run.path()).string())).hex();
  limit_ = cache_limit(root_);
}

// The name holds what led to the state, so a run that has been replaced or changed finds none.
Path ReplayCache::file_for(int64_t step, bool is_from_same_program) const {
  std::string history = run_.summary_of(run_.saved_before(step)).digest.hex();
  history += fmt::format(" {}", run_.info().launches.size());
  for (const auto& [number, it] : run_.journal(step - 1, step).steps) {
    history += fmt::format(" {} {} {} {}", it.data.sum, it.cursor, it.rng, it.update);
  }
  return folder_ / fmt::format("{}-{}{}.tbs", step, hash128(bytes_of(history)).hex(),
                               is_from_same_program ? "" : "-edited");
}

std::optional<Shortcut> ReplayCache::find(int64_t step, bool only_from_same_program) const try {
  std::optional<Shortcut> found;
  for (const std::string& name : limit_ > 0 ? list_folder(folder_) : std::vector<std::string>()) {
    const int64_t cached = std::strtoll(name.c_str(), nullptr, 10);
    if (cached > step || cached <= (found ? found->step : run_.saved_before(step))) continue;
    const Path file = folder_ / name;
    if (file == file_for(cached, true) || file == file_for(cached, only_from_same_program)) {
      found = {.file = file, .step = cached};
    }
  }
  std::error_code read_only;
  if (found) fs::last_write_time(found->file, fs::file_time_type::clock::now(), read_only);
  return found;
} catch (const Error&) {
  return std::nullopt;
}

bool ReplayCache::has_room(const Path& staging) const {
  uint64_t largest = 1;
  for (const SnapshotListing& it : run_.folder()->snapshots())
    largest = std::max(largest, it.bytes);
  return largest <= limit_ && largest <= free_bytes(staging) / 2;
}

void ReplayCache::make_room(uint64_t bytes) const {
  std::multimap<fs::file_time_type, Path, std::greater<>> newest_first;
  for (const std::string& run : list_folder(root_)) {
    if (has_lost_its_run(root_ / run)) fs::remove_all(root_ / run);
    for (const std::string& name : list_folder(root_ / run)) {
      const Path file = root_ / run / name;
      if (name != kOwnerName) newest_first.emplace(fs::last_write_time(file), file);
    }
  }
  size_t count = 1;
  for (const auto& [used, file] : newest_first) {
    bytes += fs::file_size(file);
    if (++count > kMostCachedStates || bytes > limit_) remove_file(file);
  }
}

void ReplayCache::add(const Path& file, int64_t step, bool is_from_same_program) const try {
  if (fs::file_size(file) > limit_) return;
  make_folders(folder_);
  fs::permissions(root_, fs::perms::owner_all);
  write_file(folder_ / kOwnerName, bytes_of(absolute_path(run_.path()).string()));
  make_room(fs::file_size(file));
  AtomicFile copy(file_for(step, is_from_same_program));
  fs::copy_file(file, copy.partial_path(), fs::copy_options::overwrite_existing);
  copy.commit();
} catch (const std::exception&) {
  return;  // The replay has its result, and the next one only takes longer.
}

}  // namespace trainback::debug
