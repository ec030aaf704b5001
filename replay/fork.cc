#include "replay/fork.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "snapshot/run_writer.h"

namespace trainback {
namespace {

constexpr int64_t kStepsCopiedAtOnce = 65536;
constexpr const char* kForkStep = "fork.step";
constexpr const char* kSkipRecords = "fork.skip_records";
constexpr const char* kSkipSteps = "fork.skip_steps";

std::vector<std::string> lines_of(const RunInfo& info, const char* fact) {
  std::istringstream text(info.environment.contains(fact) ? info.environment.at(fact) : "");
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

void add_lines(RunInfo& info, const char* fact, const std::vector<std::string>& more) {
  std::vector<std::string> lines = lines_of(info, fact);
  lines.insert(lines.end(), more.begin(), more.end());
  if (!lines.empty()) info.environment[fact] = fmt::format("{}", fmt::join(lines, "\n"));
}

}  // namespace

Hash128 write_fork(const Recording& parent, Fork fork, const Path& folder, const Notify& notify) {
  const int64_t at = fork.start.step;
  auto& facts = fork.info.environment;
  facts["fork.parent"] = parent.path().string();
  facts[kForkStep] = std::to_string(at);
  facts["fork.digest"] = fork.parent_digest.hex();
  facts.erase("fork.changes");
  add_lines(fork.info, "fork.changes", fork.changes);
  add_lines(fork.info, kSkipRecords, fork.skip_records);
  add_lines(fork.info, kSkipSteps, fork.skip_steps);

  std::erase_if(fork.info.launches, [at](const Launch& launch) { return launch.step > at; });
  RunWriter writer = RunWriter::create(folder, fork.info, fork.run_file);
  const Hash128 digest = writer.add_snapshot(fork.start);
  // The curve of the loss then shows the whole of the run.
  const int64_t first = parent.bundle() != nullptr ? parent.first() - 1 : 0;
  for (int64_t step = first; step < at; step += kStepsCopiedAtOnce) {
    writer.write_journal(
        {.steps = parent.journal(step, std::min(at, step + kStepsCopiedAtOnce), notify).steps},
        notify);
  }
  writer.write_journal({.digests = {{at, digest}}}, notify);
  return digest;
}

bool is_fork(const RunInfo& info) { return info.environment.contains(kForkStep); }

Skips skips_of(const RunInfo& info) {
  Skips skips;
  for (const std::string& line : lines_of(info, kSkipRecords)) skips.add_record(line);
  for (const std::string& line : lines_of(info, kSkipSteps)) skips.add_steps(line);
  return skips;
}

}  // namespace trainback
