#include "replay/program_session.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "replay/environment.h"
#include "replay/fork.h"
#include "replay/launches.h"
#include "replay/masking.h"
#include "replay/redaction.h"

namespace trainback {
namespace {

// Steps before a recorded NaN in which a replay looks for the first one.
constexpr int64_t kStepsExplained = 16;

bool is_for_another_run(const Assignment& assignment, const Path& folder) {
  if (assignment.task == Assignment::Task::kTrace || assignment.any_folder ||
      !RunFolder::holds_run(folder)) {
    return false;
  }
  const auto name_of_run = [](RunInfo info) { return hashed_name(info.environment[kFolderFact]); };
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

Launch describe_launch(const Path& folder, const ProgramOptions& options) {
  Launch launch = options.recording.restart.launch.value_or(Launch{});
  launch.environment = options.info.environment;
  launch.environment.merge(describe_environment());
  launch.environment[kFolderFact] = folder.filename().string();
  if (options.command.empty()) return launch;
  launch.environment[kCommandFact] =
      masked_command(fmt::format("{}", fmt::join(masked_words(options.command), " ")));
  launch.argument_hashes = {options.command.size()};
  // Enough bits to notice a change, and too few to confirm a guess at a secret.
  for (const std::string& word : std::span(options.command).subspan(1)) {
    launch.argument_hashes.push_back(static_cast<uint16_t>(hash64(bytes_of(word))));
  }
  return launch;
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

Path ProgramSession::recording_folder(const Path& folder, const std::optional<Exchange>& exchange) {
  const Assignment assignment = exchange ? exchange->assignment() : Assignment{};
  return assignment.task == Assignment::Task::kRecord ? assignment.run : folder;
}

ProgramSession::ProgramSession(const Path& folder, Client& client, const ProgramOptions& options,
                               std::optional<Exchange> exchange)
    : client_(client), exchange_(std::move(exchange)), launch_(describe_launch(folder, options)) {
  passing_on_errors(exchange_, [&] { start(folder, options); });
}

void ProgramSession::start(const Path& folder, const ProgramOptions& options) {
  assignment_ = exchange_ ? exchange_->assignment() : Assignment{.task = Assignment::Task::kRecord};
  if (assignment_.task == Assignment::Task::kRecord) {
    start_recording(recording_folder(folder, exchange_), options);
  } else if (assignment_.task == Assignment::Task::kReplay) {
    start_replay(options);
  } else {
    session_ = std::make_unique<Tracer>(
        client_,
        TraceOptions{assignment_.to, options.has_epochs, assignment_.from, assignment_.save_at,
                     exchange_->folder(), options.recording.requests});
  }
}

void ProgramSession::start_recording(const Path& folder, const ProgramOptions& options) {
  RecordOptions recording = options.recording;
  recording.until = assignment_.to.value_or(recording.until);
  recording.restart.launch = launch_;
  RunInfo info = options.info;
  info.environment = launch_.environment;
  add_launch(info, launch_, recording.restart.source_texts);
  RunWriter writer =
      RunFolder::holds_run(folder) ? RunWriter::open(folder) : RunWriter::create(folder, info, "");
  compare_with(writer.folder().info(), kEndless, info.client);
  session_ = std::make_unique<Recorder>(std::move(writer), client_, std::move(recording));
}

void ProgramSession::start_replay(const ProgramOptions& options) {
  const Recording run = Recording::open(assignment_.run);
  compare_with(run.info(), replayed_step(assignment_, run), options.info.client);
  ReplayOptions replay = exchange_->start_replay();
  replay.requests = options.recording.requests;
  replay.notify = options.recording.notify;
  replay.explains_itself = options.explains_itself;
  look_back(run, replay);
  keep_batch_ = replay.keep_batch;
  session_ = std::make_unique<Replayer>(run, client_, std::move(replay));
}

void ProgramSession::compare_with(const RunInfo& recorded, int64_t step,
                                  const std::string& client) {
  if (recorded.client != client) {
    throw Error("the run was recorded by \"{}\", and this is \"{}\"; choose another folder",
                recorded.client, client);
  }
  const Launch before = launch_at(recorded, step);
  environment_changes_ = differing_facts(before.environment, launch_.environment, kWasAndIs);
  differences_ = describe_differences(before, launch_, kWasAndIs);
  skips_ = skips_of(recorded);
}

void ProgramSession::check_start(const std::vector<std::string>& objections,
                                 std::vector<std::string> suspects) {
  if (recorder() == nullptr) return;
  passing_on_errors(exchange_, [&] { recorder()->check_start(objections, std::move(suspects)); });
}

bool ProgramSession::note_failure(StepReport report) {
  return recorder() != nullptr && recorder()->note_failure(std::move(report));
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
  passing_on_errors(exchange_, [&] { session_->report(std::move(report)); });
}

Outcome ProgramSession::finish(Untracked untracked) {
  Outcome outcome = passing_on_errors(exchange_, [&] { return session_->finish(); });
  if (!exchange_) return outcome;
  if (outcome.divergence && !differences_.empty()) {
    outcome.divergence->message +=
        fmt::format(". What is different: {}", fmt::join(differences_, "; "));
  }
  Answer answer{
      .outcome = outcome, .environment = launch_.environment, .untracked = std::move(untracked)};
  if (tracer() != nullptr) answer.trace = tracer()->trace();
  exchange_->give(answer);
  return outcome;
}

}  // namespace trainback
