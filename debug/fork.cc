#include "debug/fork.h"

#include <algorithm>

#include "debug/open.h"
#include "replay/client/skips.h"
#include "snapshot/run/run_writer.h"

namespace trainback::debug {
namespace {

constexpr int64_t kStepsCopiedAtOnce = 65536;

// The user may name a file by any path to it, or by its file name if that is unique.
std::string name_in_dataset(const std::string& given, const RunInfo& info) {
  std::vector<std::string> matches;
  for (const DataFile& file : info.data_files) {
    std::error_code absent;
    if (file.name == given ||
        std::filesystem::equivalent(given, Path(info.data_folder) / file.name, absent)) {
      return file.name;
    }
    if (Path(file.name).filename() == given) matches.push_back(file.name);
  }
  return matches.size() == 1 ? matches.front() : given;
}

std::vector<RecordOrigin> records_to_skip(const std::vector<std::string>& given,
                                          const RunInfo& info) {
  Skips skips;
  for (const std::string& text : given) skips.add_record(text);
  for (RecordOrigin& record : skips.records) record.file = name_in_dataset(record.file, info);
  return skips.records;
}

// The given ranges all use the parent's step numbers, but each stored range renumbers the steps
// after it. So overlapping ranges are merged, and the latest range comes first.
std::vector<std::string> ranges_to_skip(const std::vector<std::string>& given, int64_t at) {
  std::map<int64_t, int64_t> ends;
  for (const std::string& text : given) {
    Skips range;
    range.add_steps(text);
    const auto [first, count] = *range.batches.begin();
    if (first < at) throw Error("--skip-steps {} starts before the fork, at {}", text, at);
    ends[first] = std::max(ends[first], first + count);
  }
  std::vector<std::string> ranges;
  for (auto range = ends.begin(); range != ends.end();) {
    auto [first, end] = *range;
    for (; range != ends.end() && range->first <= end; ++range) end = std::max(end, range->second);
    ranges.insert(ranges.begin(), fmt::format("{}..{}", first, end - 1));
  }
  return ranges;
}

// A fork of a fork also keeps its parent's skips.
ForkOrigin origin_of(const Recording& parent, const Fork& fork) {
  ForkOrigin origin = parent.info().fork.value_or(ForkOrigin{});
  origin.parent = parent.path().string();
  origin.step = fork.start.step;
  origin.digest = fork.start.digest.hex();
  origin.changes = fork.changes;
  for (const RecordOrigin& record : fork.skip_records)
    origin.skip_records.push_back(record_text(record));
  origin.skip_steps.insert(origin.skip_steps.end(), fork.skip_steps.begin(), fork.skip_steps.end());
  return origin;
}

Hash128 write_fork(const Recording& parent, const Fork& fork, const Notify& notify) {
  const int64_t at = fork.start.step;
  RunWriter writer = RunWriter::create(fork.folder, fork.info, fork.run_file);
  const Hash128 digest = writer.add_snapshot(fork.start);
  // With the parent's steps, the fork's loss curve shows the whole run.
  for (int64_t step = 0; step < at; step += kStepsCopiedAtOnce) {
    writer.write_journal(
        {.steps = parent.journal(step, std::min(at, step + kStepsCopiedAtOnce), notify).steps},
        notify);
  }
  writer.write_journal({.digests = {{at, digest}}}, notify);
  writer.upload();
  return digest;
}

}  // namespace

ForkResult fork(const ForkOptions& options) {
  refuse_url(options.out);
  if (RunFolder::holds_run(options.out)) {
    throw Error("{} already holds a run; give --out a new folder", options.out.string());
  }
  const Recording parent = open_run(options.parent);
  const std::unique_ptr<Runner> runner = make_runner(parent.info(), options.runner);
  Fork made{.folder = options.out,
            .changes = options.changes,
            .skip_records = records_to_skip(options.skip_records, parent.info()),
            .skip_steps = ranges_to_skip(options.skip_steps, options.at),
            .info = parent.info()};
  runner->check_fork(made);
  made.start = state_at(parent, runner->replay_function(parent), options.at, options.runner.notify);
  made.info.fork = origin_of(parent, made);
  std::erase_if(made.info.launches, [&](const Launch& launch) { return launch.step > options.at; });
  runner->apply_fork(parent, made);
  const Hash128 digest = write_fork(parent, made, options.runner.notify);
  return {{.step = options.at, .digest = digest, .metrics = made.start.metrics},
          program_to_show(parent.info(), options.runner.program.words)};
}

}  // namespace trainback::debug
