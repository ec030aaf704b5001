#include "replay/program_session.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "replay/environment.h"

namespace trainback {
namespace {

// The folder as the program names it. It tells a program's runs apart when one has been moved.
constexpr const char* kFolderFact = "folder";

// Facts that say how the program was started, and do not by themselves change its bits.
bool is_circumstance(const std::string& fact) {
  return fact == kFolderFact || fact == "command" || fact == "system";
}

bool is_for_another_run(const Assignment& assignment, const Path& folder) {
  if (assignment.task != Assignment::Task::kReplay || !RunFolder::holds_run(folder)) return false;
  const auto name_of_run = [](const Path& path) {
    auto environment = RunFolder(path).info().environment;
    return environment[kFolderFact];
  };
  return name_of_run(folder) != name_of_run(assignment.run);
}

// The cause of a loss that is not finite often lies in the step before.
std::optional<int64_t> start_of_replay(const RunFolder& run, const Assignment& assignment) {
  if (assignment.from || assignment.to) return assignment.from;
  const auto recorded = run.failure();
  if (!recorded || recorded->failure.kind != FailureKind::kNonFinite) return std::nullopt;
  return std::max<int64_t>(recorded->failure.step - 1, 0);
}

// Runs `work`, and lets the command know of an error that ends it.
template <class Work>
auto passing_on_errors(const std::optional<Exchange>& exchange, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (exchange) exchange->give({.error = error.what()});
    throw;
  }
}

}  // namespace

std::optional<Exchange> ProgramSession::claim_exchange(const Path& folder) {
  auto exchange = Exchange::offered();
  if (!exchange || is_for_another_run(exchange->assignment(), folder)) return std::nullopt;
  Exchange::claim();
  return exchange;
}

ProgramSession::ProgramSession(const Path& folder, Client& client, const ProgramOptions& options,
                               std::optional<Exchange> exchange)
    : client_(client), exchange_(std::move(exchange)), environment_(options.info.environment) {
  environment_.merge(describe_environment());
  environment_[kFolderFact] = folder.filename().string();
  passing_on_errors(exchange_, [&] { start(folder, options); });
}

void ProgramSession::start(const Path& folder, const ProgramOptions& options) {
  const RecordOptions& recording = options.recording;
  RunInfo info = options.info;
  info.environment = environment_;
  if (!exchange_) {
    RunWriter writer = RunFolder::holds_run(folder) ? RunWriter::open(folder)
                                                    : RunWriter::create(folder, info, "");
    compare_environment(writer.folder().info(), info);
    session_ = std::make_unique<Recorder>(std::move(writer), client_, recording);
    return;
  }
  assignment_ = exchange_->assignment();
  if (assignment_.task == Assignment::Task::kTrace) {
    session_ = std::make_unique<Tracer>(
        client_, TraceOptions{assignment_.to.value_or(0), assignment_.resume, assignment_.save_at,
                              exchange_->state_file(), recording.requests});
    return;
  }
  const RunFolder run(assignment_.run);
  compare_environment(run.info(), info);
  session_ = std::make_unique<Replayer>(run, client_,
                                        ReplayOptions{.from = start_of_replay(run, assignment_),
                                                      .to = assignment_.to,
                                                      .requests = recording.requests,
                                                      .notify = recording.notify});
}

void ProgramSession::compare_environment(const RunInfo& recorded, const RunInfo& present) {
  if (recorded.client != present.client) {
    throw Error("the run was recorded by \"{}\", and this is \"{}\"; choose another folder",
                recorded.client, present.client);
  }
  std::map<std::string, std::pair<std::string, std::string>> values;
  for (const auto& [fact, value] : recorded.environment) values[fact].first = value;
  for (const auto& [fact, value] : present.environment) values[fact].second = value;
  const auto shown = [](const std::string& value) { return value.empty() ? "not set" : value; };
  for (const auto& [fact, both] : values) {
    if (both.first == both.second || is_circumstance(fact)) continue;
    environment_changes_.push_back(
        fmt::format("{} was {} and is now {}", fact, shown(both.first), shown(both.second)));
  }
}

void ProgramSession::begin_step(const JournalEntry& entry, std::span<const RecordOrigin> records) {
  if (Recorder* recording = recorder()) {
    recording->begin_step(entry, records);
  } else if (Replayer* replaying = replayer()) {
    if (auto outcome = replaying->outcome_of_crash(entry, records)) {
      exchange_->give({.outcome = std::move(*outcome), .if_crashed = true});
      answered_in_advance_ = true;
    }
  }
}

void ProgramSession::report(StepReport report) {
  if (std::exchange(answered_in_advance_, false)) exchange_->withdraw_answer();
  session_->report(std::move(report));
}

Outcome ProgramSession::finish(Untracked untracked) {
  Outcome outcome = passing_on_errors(exchange_, [&] { return session_->finish(); });
  if (!exchange_) return outcome;
  if (outcome.divergence && !environment_changes_.empty()) {
    outcome.divergence->message += fmt::format(". {}", fmt::join(environment_changes_, "; "));
  }
  Answer answer{.outcome = outcome, .environment = environment_, .untracked = std::move(untracked)};
  if (const auto* tracer = dynamic_cast<const Tracer*>(session_.get())) {
    answer.trace = tracer->trace();
  } else if (outcome.digest && outcome.step == assignment_.save_at) {
    write_snapshot(exchange_->state_file(),
                   {step(), client_.numerics_version(), outcome.metrics, client_.capture()});
  }
  exchange_->give(answer);
  return outcome;
}

}  // namespace trainback
