#include "replay/program/program_session.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>
#include <utility>

#include "replay/privacy/masking.h"
#include "replay/privacy/redaction.h"
#include "replay/program/lone_rank.h"
#include "replay/verify/data_files.h"
#include "replay/verify/launches.h"
#include "replay/verify/portability.h"

namespace trainback {
namespace {

// A bundle's program may name a bucket that whoever replays it cannot read.
bool is_readable_run(const Path& folder) try {
  return RunFolder::holds_run(folder);
} catch (const Error&) {
  return false;
}

bool is_for_another_run(const ProgramRequest& request, const Path& folder) {
  if (request.task == ProgramRequest::Task::kTrace || request.any_folder) return false;
  const auto name_of_run = [](const RunInfo& info) {
    return hashed_name(info.environment.folder.value_or(""));
  };
  const auto requested = [&] { return name_of_run(Recording::open(request.run).info()); };
  if (is_bucket_url(folder) && hashed_name(folder.filename()) == requested()) return false;
  return is_readable_run(folder) && name_of_run(RunFolder(folder).info()) != requested();
}

// The cause of a loss that is not finite often lies in the steps before.
void look_back(const Recording& run, ReplayerOptions& options) {
  if (!run.failure() || run.failure()->failure.kind != FailureKind::kNonFinite) return;
  const int64_t failing = run.failure()->failure.step;
  ProbeRequest& probes = options.probes;
  if (!probes.explain_from)
    probes.explain_from = failing - (options.explains_itself ? 1 : kStepsTracedBack);
  if (!options.from && !options.to && probes.break_when.empty() && run.bundle() == nullptr) {
    options.from = run.saved_before(failing - 1);
  }
}

// A bundle is made to travel. A state that a replay hands on must be the recorded one, though.
std::optional<std::string> other_processor(const Recording& run, const ProgramRequest& request,
                                           const Environment& here) {
  if (run.bundle() == nullptr || is_portable(here) || request.probes.digests ||
      !request.probes.keep_states.empty()) {
    return std::nullopt;
  }
  const Environment recorded = launch_at(run.info(), replayed_step(request, run)).environment;
  const std::vector<std::string> differences = differing_processors(recorded, here, kWasAndIs);
  if (differences.empty()) return std::nullopt;
  return fmt::format("{}", fmt::join(differences, "; "));
}

Launch describe_launch(const Path& folder, const ProgramOptions& options) {
  Launch launch = options.recorder.restart.launch.value_or(Launch{});
  launch.environment = options.info.environment;
  launch.environment.facts.merge(describe_machine());
  launch.environment.folder = folder.filename().string();
  if (options.command.empty()) return launch;
  launch.environment.command =
      masked_command(fmt::format("{}", fmt::join(masked_words(options.command), " ")));
  launch.argument_hashes = {options.command.size()};
  // Enough bits to notice a change, and too few to confirm a guess at a secret.
  for (const std::string& word : std::span(options.command).subspan(1)) {
    launch.argument_hashes.push_back(static_cast<uint16_t>(hash64(bytes_of(word))));
  }
  return launch;
}

Skips skips_of(const ForkOrigin& fork) {
  Skips skips;
  for (const std::string& text : fork.skip_records) skips.add_record(text);
  for (const std::string& text : fork.skip_steps) skips.add_steps(text);
  return skips;
}

// Runs `work`, and lets the command know of an error that ends it.
template <class Work>
auto passing_on_errors(const std::optional<Channel>& channel, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (channel) channel->send_reply({.error = error.what()});
    throw;
  }
}

}  // namespace

ProgramOptions with_this_process(ProgramOptions options) {
  std::ifstream words("/proc/self/cmdline");
  for (std::string word; std::getline(words, word, '\0');) options.command.push_back(word);
  std::optional<Launch>& launch = options.recorder.restart.launch;
  if (!launch) launch.emplace();
  if (const std::vector<std::string> self{"/proc/self/exe"}; path_exists(self.front())) {
    launch->sources["the executable"] = fingerprint_files("/", self).front().hash.hex();
  }
  return options;
}

State with_indices(State batch, std::span<const RecordOrigin> records) {
  std::vector<int64_t> indices;
  for (const RecordOrigin& record : records) indices.push_back(record.index);
  if (!batch.entries().contains(kIndicesEntry)) batch.put(kIndicesEntry, std::move(indices));
  return batch;
}

std::optional<Channel> ProgramSession::claim_channel(const Path& folder) {
  auto channel = Channel::offered();
  if (!channel || is_for_another_run(channel->request(), folder)) return std::nullopt;
  Channel::claim();
  return channel;
}

Path ProgramSession::recording_folder(const Path& folder, const std::optional<Channel>& channel) {
  const ProgramRequest request = channel ? channel->request() : ProgramRequest{};
  return request.task == ProgramRequest::Task::kRecord ? request.run : folder;
}

ProgramSession::ProgramSession(const Path& folder, Client& client, const ProgramOptions& options,
                               std::optional<Channel> channel)
    : client_(client),
      channel_(std::move(channel)),
      launch_(describe_launch(folder, options)),
      can_show_operators_(options.can_show_operators) {
  passing_on_errors(channel_, [&] { start(folder, options); });
}

void ProgramSession::start(const Path& folder, const ProgramOptions& options) {
  request_ = channel_ ? channel_->request() : ProgramRequest{.task = ProgramRequest::Task::kRecord};
  if (request_.task == ProgramRequest::Task::kRecord) {
    start_recording(recording_folder(folder, channel_), options);
  } else if (request_.task == ProgramRequest::Task::kReplay) {
    start_replay(options);
  } else {
    session_ = std::make_unique<Tracer>(
        client_, TraceOptions{request_.to, options.has_epochs, request_.from, request_.save_at,
                              channel_->folder(), options.recorder.requests});
  }
}

void ProgramSession::start_recording(const Path& folder, const ProgramOptions& options) {
  RecordOptions record = options.recorder;
  record.until = request_.to.value_or(record.until);
  record.restart.launch = launch_;
  record.command = options.command;
  RunInfo info = options.info;
  info.environment = launch_.environment;
  add_launch(info, launch_, record.restart.source_texts);
  const std::shared_ptr<WorkingCopy> copy = WorkingCopy::find_or_open(folder);
  RunWriter writer = RunFolder::holds_run(copy ? copy->folder() : folder)
                         ? RunWriter::open(folder)
                         : RunWriter::create(folder, info, "");
  compare_with(writer.folder().info(), kEndless, info.client);
  session_ = std::make_unique<Recorder>(std::move(writer), client_, std::move(record));
}

void ProgramSession::start_replay(const ProgramOptions& options) {
  const Recording run = Recording::open(request_.run);
  compare_with(run.info(), replayed_step(request_, run), options.info.client);
  if (other_mode_) throw Error("the steps cannot be replayed: {}", *other_mode_);
  ReplayerOptions replay = channel_->start_replay(differences_.empty());
  replay.requests = options.recorder.requests;
  replay.notify = options.recorder.notify;
  replay.explains_itself = options.explains_itself;
  if (const auto rank = rank_to_stand_in_for(request_, run);
      rank && !launch_.environment.processes) {
    limit_to_one_rank(*rank, run, replay);
  }
  look_back(run, replay);
  replay.other_processor = other_processor(run, request_, launch_.environment);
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
  other_mode_ = other_portable_mode(before.environment, launch_.environment);
  if (!other_mode_) {
    environment_changes_ =
        excuses_for_other_bits(before.environment, launch_.environment, kWasAndIs);
  }
  differences_ = describe_differences(before, launch_, kWasAndIs);
  if (recorded.fork) skips_ = skips_of(*recorded.fork);
}

void ProgramSession::check_start(std::vector<std::string> objections,
                                 std::vector<std::string> suspects) {
  if (recorder() == nullptr) return;
  if (other_mode_) objections.insert(objections.begin(), *std::exchange(other_mode_, std::nullopt));
  passing_on_errors(channel_, [&] { recorder()->check_start(objections, std::move(suspects)); });
}

void ProgramSession::report_environment_changes(const Notify& notify) {
  if (recorder() == nullptr) return;
  for (const std::string& change : environment_changes_) notify(change);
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
  if (Recorder* writing = recorder()) {
    writing->begin_step(entry, records);
  } else if (Replayer* replaying = replayer()) {
    if (auto outcome = replaying->outcome_of_crash(entry, records)) {
      channel_->send_reply({.outcome = std::move(*outcome), .if_crashed = true});
      replied_in_advance_ = true;
    }
  }
}

void ProgramSession::report(StepReport report) {
  if (std::exchange(replied_in_advance_, false)) channel_->withdraw_reply();
  passing_on_errors(channel_, [&] { session_->report(std::move(report)); });
}

Outcome ProgramSession::finish(Untracked untracked) {
  Outcome outcome = passing_on_errors(channel_, [&] { return session_->finish(); });
  if (!channel_) return outcome;
  outcome.probe_results.can_show_operators = can_show_operators_;
  outcome.probe_results.operators = std::move(operators_);
  if (outcome.divergence && !differences_.empty()) {
    outcome.divergence->message +=
        fmt::format(". What is different: {}", fmt::join(differences_, "; "));
  }
  if (outcome.divergence && is_portable(launch_.environment)) {
    outcome.divergence->message += fmt::format(". {}", kOutsideTorch);
  }
  ProgramReply reply{.outcome = outcome,
                     .hash_seed = launch_.environment.hash_seed,
                     .untracked = std::move(untracked)};
  if (tracer() != nullptr) reply.trace = tracer()->trace();
  channel_->send_reply(reply);
  return outcome;
}

}  // namespace trainback
