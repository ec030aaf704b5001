#include "replay/verify/data_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include <fmt/ranges.h>

namespace trainback {
namespace {

constexpr size_t kChangesListed = 8;
constexpr uint64_t kBudgetBytes = uint64_t{256} << 20;
constexpr uint64_t kBlockBytes = uint64_t{64} << 10;

// 0 if it is unknown.
int64_t time_of_writing(const Path& file) {
  struct stat facts {};
  if (::stat(file.c_str(), &facts) != 0) return 0;
  return static_cast<int64_t>(facts.st_mtim.tv_sec * uint64_t{1'000'000'000} +
                              facts.st_mtim.tv_nsec);
}

DataFile fingerprint(const Path& folder, const std::string& name, uint64_t allowance) {
  const InputFile file(folder / name);
  const uint64_t blocks = (file.size() + kBlockBytes - 1) / kBlockBytes;
  const uint64_t hashed_bytes =
      file.size() <= allowance ? file.size() : allowance / kBlockBytes * kBlockBytes;
  const uint64_t taken = (hashed_bytes + kBlockBytes - 1) / kBlockBytes;
  Buffer block(std::min(kBlockBytes, file.size()));
  Buffer hashes;
  for (uint64_t i = 0; i < taken; ++i) {
    const size_t size = file.read_at(i * blocks / taken * kBlockBytes, block);
    append(hashes, hash128(Bytes(block).first(size)));
  }
  return {name, file.size(), hashed_bytes, hash128(hashes),
          hashed_bytes < file.size() ? time_of_writing(folder / name) : 0};
}

}  // namespace

std::vector<DataFile> fingerprint_files(const Path& folder, std::span<const std::string> names) {
  std::vector<DataFile> files;
  uint64_t budget = kBudgetBytes;
  for (const std::string& name : names) {
    const uint64_t share = budget / (names.size() - files.size());
    files.push_back(fingerprint(folder, name, share));
    budget -= files.back().hashed_bytes;
  }
  return files;
}

std::vector<std::string> describe_changes(std::span<const DataFile> recorded, const Path& folder,
                                          std::span<const std::string> names) {
  std::map<std::string, const DataFile*> unseen;
  for (const DataFile& file : recorded) unseen[file.name] = &file;
  std::vector<std::string> changes;
  for (const std::string& name : names) {
    const auto known = unseen.extract(name);
    if (!known) {
      changes.push_back(fmt::format("{} is new", name));
      continue;
    }
    const DataFile& before = *known.mapped();
    const DataFile now = fingerprint(folder, name, before.hashed_bytes);
    if (now.bytes != before.bytes) {
      changes.push_back(
          fmt::format("{} had {} bytes and now has {}", name, before.bytes, now.bytes));
    } else if (now.hash != before.hash) {
      changes.push_back(fmt::format("{} has other content than it had", name));
    }
  }
  for (const auto& [name, file] : unseen) changes.push_back(fmt::format("{} is gone", name));
  return changes;
}

std::vector<std::string> renew_times(std::span<DataFile> files, const Path& folder) {
  std::vector<std::string> written;
  for (DataFile& file : files) {
    if (file.hashed_bytes == file.bytes) continue;
    const int64_t now = time_of_writing(folder / file.name);
    if (std::exchange(file.modified, now) != now) written.push_back(file.name);
  }
  return written;
}

DataChanges find_data_changes(const RunInfo& recorded, const Path& folder,
                              std::span<const std::string> names) {
  std::vector<std::string> lines = describe_changes(recorded.data_files, folder, names);
  if (lines.size() > kChangesListed) {
    lines[kChangesListed] = fmt::format("and {} more", lines.size() - kChangesListed);
    lines.resize(kChangesListed + 1);
  }
  return {fmt::format("{}", fmt::join(lines, "; ")),
          !std::ranges::equal(names, recorded.data_files, {}, {}, &DataFile::name)};
}

Outcome replay_on_changed_data(const Recording& recording, Steppable& client,
                               const ReplayerOptions& options, const DataChanges& changes,
                               const std::function<Outcome()>& replay) {
  if (!options.verify) return replay();
  Outcome outcome;
  if (changes.other_files) {
    // The cursor counts files, so with other ones no state can be restored.
    outcome.divergence = Divergence{0, Divergence::Cause::kData,
                                    "the data changed at step 0: the files are other ones"};
  } else {
    outcome = replay();
    if (outcome.status == Status::kInterrupted || (options.to && !outcome.divergence)) {
      return outcome;
    }
  }
  std::optional<Divergence> found = outcome.divergence;
  if (!found) found = find_changed_batch(recording, client, options.requests);
  Divergence divergence = found.value_or(Divergence{
      outcome.step, Divergence::Cause::kData,
      fmt::format("the data changed, though not in any batch up to step {}", outcome.step)});
  divergence.message += fmt::format(" ({})", changes.summary);
  const bool same_failure =
      outcome.failure && outcome.reproduced && outcome.reproduced != Reproduced::kNo;
  return {.status = Status::kDiverged,
          .step = divergence.step,
          .failure = outcome.failure,
          .reproduced = same_failure ? Reproduced::kSameFailure : Reproduced::kNo,
          .verified_steps = outcome.divergence ? outcome.verified_steps : std::nullopt,
          .divergence = divergence,
          .probe_results = std::move(outcome.probe_results)};
}

std::optional<Divergence> find_changed_batch(const Recording& run, Steppable& client,
                                             Requests* requests,
                                             const std::function<bool()>& has_seen_all) {
  if (run.saved_steps().empty()) return std::nullopt;
  Replayer replayer(run, client, {.from = run.first(), .requests = requests});
  for (int64_t step = replayer.step(); replayer.running() && !client.finished(); ++step) {
    if (has_seen_all && has_seen_all()) break;
    const JournalEntry* recorded = replayer.recorded_step(step);
    const auto replayed = recorded != nullptr ? client.step_data_only() : std::nullopt;
    if (!replayed) break;
    if (auto divergence = compare_data(step, *recorded, *replayed, client)) return divergence;
  }
  return std::nullopt;
}

}  // namespace trainback
