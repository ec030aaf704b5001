#include "replay/program_session.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "replay/environment.h"
#include "replay/fork.h"

namespace trainback {
namespace {

// Steps before a recorded NaN in which a replay looks for the first one.
constexpr int64_t kStepsExplained = 16;

bool is_for_another_run(const Assignment& assignment, const Path& folder) {
  if (assignment.task != Assignment::Task::kReplay || assignment.any_folder ||
      !RunFolder::holds_run(folder)) {
    return false;
  }
  const auto name_of_run = [](RunInfo info) { return info.environment[kFolderFact]; };
  return name_of_run(RunFolder(folder).info()) !=
         name_of_run(Recording::open(assignment.run).info());
}

// The cause of a loss that is not finite often lies in the steps before.
void look_back(const Recording& run, ReplayOptions& options) {
  if (!run.failure() || run.failure()->failure.kind != FailureKind::kNonFinite) return;
  const int64_t failing = run.failure()->failure.step;
  Inquiry& inquiry = options.inquiry;
  if (!inquiry.explain_from)
    inquiry.explain_from = failing - (options.explains_itself ? 1 : kStepsExplained);
  if (!options.from && !options.to && inquiry.break_when.empty() && run.bundle() == nullptr) {
    options.from = run.saved_before(failing - 1);
  }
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

State with_indices(State batch, std::span<const RecordOrigin> records) {
  std::vector<int64_t> indices;
  for (const RecordOrigin& record : records) indices.push_back(record.index);
  if (!batch.entries().contains(kIndicesEntry)) batch.put(kIndicesEntry, std::move(indices));
  return batch;
}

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
  const Recording run = Recording::open(assignment_.run);
  compare_environment(run.info(), info);
  ReplayOptions replay = exchange_->start_replay();
  replay.requests = recording.requests;
  replay.notify = recording.notify;
  replay.explains_itself = options.explains_itself;
  look_back(run, replay);
  keep_batch_ = replay.keep_batch;
  session_ = std::make_unique<Replayer>(run, client_, std::move(replay));
}

void ProgramSession::compare_environment(const RunInfo& recorded, const RunInfo& present) {
  if (recorded.client != present.client) {
    throw Error("the run was recorded by \"{}\", and this is \"{}\"; choose another folder",
                recorded.client, present.client);
  }
  environment_changes_ =
      differing_facts(recorded.environment, present.environment, "{} was {} and is now {}");
  skips_ = skips_of(recorded);
}

const StepOptions& ProgramSession::step_options() const {
  static const StepOptions kNone;
  const auto* replaying = dynamic_cast<const Replayer*>(session_.get());
  return replaying != nullptr ? replaying->step_options() : kNone;
}

void ProgramSession::keep_batch(const State& batch, std::span<const RecordOrigin> records) {
  if (step_options().keep_batch) keep_batch_(step(), with_indices(batch, records));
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
  }
  exchange_->give(answer);
  return outcome;
}

}  // namespace trainback
