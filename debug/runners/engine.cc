#include "debug/runners/engine.h"

#include <algorithm>

#include "base/parallel.h"
#include "debug/search/cause.h"
#include "engine/data/file_survey.h"
#include "replay/record/team_recording.h"
#include "replay/verify/launches.h"

namespace trainback::debug {
namespace {

// Whether a pattern can lead out of the folder that it starts from.
bool may_leave_folder(const std::string& pattern) {
  return pattern.find('\\') != std::string::npos || pattern.starts_with('/') ||
         std::ranges::any_of(Path(pattern), [](const Path& part) {
           return part.native().starts_with('.') && part != ".";
         });
}

// A bundle comes from a stranger, so only the user may say where its data is.
Path data_folder_of(const Recording& run, const RunFile& run_file, const EngineOptions& options) {
  if (run.bundle() == nullptr) return options.data_folder(run.info().data_folder);
  if (run.has_batches()) return {};
  if (!options.data) {
    throw Error("this bundle holds no records; give the dataset's folder with --data DIR");
  }
  for (const auto& [key, value] : run_file.values()) {
    const bool is_path =
        key.find(".files") != std::string::npos || key.find(".fields") != std::string::npos;
    if (is_path && may_leave_folder(value)) {
      throw Error("the bundle's {} is \"{}\", which leads out of --data; change it with --set", key,
                  value);
    }
  }
  return options.data_folder({});
}

TrainerOptions with_batches_of(const Recording* run, TrainerOptions options) {
  if (run != nullptr && run->has_batches()) options.kept = &run->bundle()->batches.rbegin()->second;
  return options;
}

void report_skipped(const Pipeline& pipeline, std::string_view when, const Notify& notify) {
  if (pipeline.skipped_count() == 0) return;
  notify(fmt::format("bad records were skipped {} times{}; `trainback records RUN.toml` lists them",
                     pipeline.skipped_count(), when));
  if (const std::optional<Failure>& first = pipeline.first_skipped()) {
    notify(fmt::format("the first that this process skipped is {}. In {}: {}",
                       describe(first->records.front()), first->where, first->message));
  }
}

}  // namespace

RunFile run_file_of(const Recording& run, std::span<const std::string> changes) {
  if (!engine_recorded(run.info())) {
    throw Error(
        "{} was recorded by a program of its own ({}), and only that program can run its steps",
        run.path().string(), run.info().client);
  }
  if (run.folder() != nullptr)
    return RunFile::load(run.folder()->run_file(), changes, run.info().edition);
  return RunFile::parse(run.info().run_file, "the bundle's run file", changes, run.info().edition);
}

Engine::Engine(const Path& run_file, const RunnerOptions& options)
    : Engine(RunFile::load(run_file, options.changes), run_file.parent_path(), options) {}

Engine::Engine(const RunFile& run_file, const Path& default_data_folder,
               const RunnerOptions& options)
    : Engine{run_file, options.engine.data_folder(default_data_folder),
             options.engine.trainer_options(), options} {}

Engine::Engine(const RunFile& run_file, Path data_folder, const TrainerOptions& trainer,
               RunnerOptions options, const Recording* replayed)
    : options_(std::move(options)),
      run_file_(run_file),
      data_folder_(std::move(data_folder)),
      trainer_(run_file_, data_folder_, with_batches_of(replayed, trainer)) {}

void Engine::initialize() {
  trainer_.initialize(options_.engine.is_follower() ? Notify() : options_.notify);
}

std::vector<DataFile> Engine::fingerprint_data() const {
  return fingerprint_files(data_folder_, trainer_.file_names());
}

void Engine::require_intact_data() const {
  if (run_file_.settings().edition() == Edition::kFirst) return;
  const std::vector<std::string> names = trainer_.file_names();
  run_in_parallel(names.size(), usable_cores(),
                  [&](size_t file, size_t) { require_intact_file(data_folder_ / names[file]); });
}

void Engine::require_padding_unseen() {
  trainer_.model().require_padding_unseen(run_file_.settings().table("model"));
}

void Engine::require_same_records(RunWriter& writer) {
  RunInfo info = writer.folder().info();
  const std::vector<std::string> written = renew_times(info.data_files, data_folder_);
  if (written.empty()) return;
  options_.notify(fmt::format(
      "{}{} may have been written since the run began, so its batches are compared with the "
      "journal",
      written.front(), written.size() > 1 ? fmt::format(" and {} more", written.size() - 1) : ""));
  Requests* const requests = options_.requests();
  std::optional<int64_t> first_epoch;
  // The first epoch may have begun before the run's first state, so it takes two to see all
  // records.
  const auto has_seen_all = [&] {
    if (!first_epoch) first_epoch = trainer_.epoch();
    return trainer_.epoch() >= *first_epoch + 2;
  };
  const std::optional<Divergence> changed =
      find_changed_batch(Recording::despite_damage(writer.folder(), options_.notify), trainer_,
                         requests, has_seen_all);
  trainer_.prepare_step({});
  if (changed) {
    throw Error("{}. Put the files back, or go on with the new data in a fork", changed->message);
  }
  if (requests == nullptr || requests->stop_signal == 0) writer.set_info(info);
}

Environment Engine::describe_environment() {
  Environment environment{.facts = describe_machine()};
  Compute& compute = trainer_.compute();
  environment.facts["isa"] = name_of(compute.kernels().isa);
  environment.facts["threads"] = std::to_string(compute.pool().threads());
  if (const Device* device = compute.device()) environment.facts["gpu"] = device->name();
  if (const auto& member = options_.engine.member) environment.processes = member->team->size();
  return environment;
}

void Engine::join_team(std::span<const DataFile> data) {
  if (!options_.engine.member) return;
  Team* const team = options_.engine.member->team;
  trainer_.share_with(team);
  signal_requests();  // From here on, a signal that is meant for the run must not kill a follower.
  std::string setup = fmt::format("{} {} {}", version(), kNumericsVersion, run_file_.resolved());
  for (const DataFile& file : data) setup += file.name + file.hash.hex();
  Buffer own;
  append(own, hash128(bytes_of(setup)));
  const std::vector<Buffer> all = team->all_gather(own);
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank] == all.front()) continue;
    throw Error("process {} has another run file, other data or another trainback than process 0",
                rank);
  }
}

void Engine::follow_leader(const Path& run) {
  trainer_.use_index_in(run, false);
  follow(*options_.engine.member->team, trainer_, run, signal_requests());
  leave_team();
}

void Engine::leave_team() {
  if (!options_.engine.member) return;
  trainer_.share_with(nullptr);
  std::exchange(options_.engine.member, std::nullopt)->leave();
}

template <class AnySession>
Outcome Engine::run_steps(AnySession& session, Steppable& client, int64_t stop) {
  if (!options_.progress) return drive(session, client);
  const auto last_step = [this, stop] {
    return std::min(static_cast<double>(stop), trainer_.estimate_total_steps());
  };
  const auto describe_epoch = [this] {
    const int64_t epoch = trainer_.epoch() + (trainer_.pipeline().batch_in_epoch() > 0 ? 1 : 0);
    const auto epochs = trainer_.epochs();
    return fmt::format("epoch {}{}", epoch, epochs ? fmt::format("/{}", *epochs) : "");
  };
  const StepObserver observer = options_.progress({session.step(), last_step, describe_epoch});
  return drive(session, client, observer);
}

RecordOptions Engine::record_options(int64_t until) const {
  return {.cadence = trainer_.cadence(),
          .until = until,
          .requests = options_.requests(),
          .notify = options_.notify};
}

TrainResult Engine::record(RunWriter writer, std::optional<int64_t> until) {
  const Path folder = writer.folder().path();
  // Outlives the recorder, for the tracing of a NaN.
  const std::shared_ptr<WorkingCopy> working_copy = WorkingCopy::find(folder);
  trainer_.use_index_in(folder, true);
  RecordOptions record = record_options(until.value_or(kEndless));
  std::optional<Leader> leader;
  if (const auto& member = options_.engine.member) {
    record.requests = &signal_requests();
    leader.emplace(*member->team, trainer_, *record.requests);
    if (!working_copy) record.helpers = &*leader;  // The others may be on other machines.
  }
  Steppable& client = leader ? static_cast<Steppable&>(*leader) : trainer_;
  std::optional<Recorder> recorder(std::in_place, std::move(writer), client, record);
  if (recorder->step() > 0) {
    options_.notify(fmt::format("{} at state {}",
                                trainer_.finished() ? "the run is already complete," : "going on",
                                recorder->step()));
  }
  Outcome outcome = run_steps(*recorder, client, record.until);
  recorder.reset();
  if (leader) leader->dismiss();
  leave_team();
  report_skipped(trainer_.pipeline(), "", options_.notify);
  if (const Pipeline* validation = trainer_.validation())
    report_skipped(*validation, " in validation", options_.notify);
  if (outcome.failure && outcome.failure->kind == FailureKind::kNonFinite)
    trace_non_finite(folder, outcome);
  if (working_copy) working_copy->upload();
  return {std::move(outcome), !trainer_.finished()};
}

TrainResult Engine::run_as_program(const Path& folder, const RunInfo& info,
                                   std::optional<Channel> channel) {
  const Path recorded_in = ProgramSession::recording_folder(folder, channel);
  ProgramSession session(folder, trainer_,
                         with_this_process({.info = info, .recorder = record_options(kEndless)}),
                         std::move(channel));
  session.report_environment_changes(options_.notify);
  if (session.recorder() != nullptr) trainer_.use_index_in(on_disk(recorded_in), true);
  Outcome outcome = run_steps(session, trainer_, kEndless);
  return {std::move(outcome), !trainer_.finished()};
}

// Traces a NaN while the trainer is still built, and stores the result with the run.
void Engine::trace_non_finite(const Path& folder, Outcome& outcome) try {
  options_.notify(fmt::format("step {} is not finite; replaying to find the cause", outcome.step));
  const Recording run = Recording::open(folder);
  Requests* const requests = options_.requests();
  const TracedFailure traced = trace_cause(run, [&](ReplayerOptions replayer_options) {
    replayer_options.requests = requests;
    return replay_client(run, trainer_, replayer_options);
  });
  if (!traced.failure.onset || (requests != nullptr && requests->stop_signal != 0)) return;
  RunWriter::open(folder).set_failure(traced.failure);
  outcome.failure = traced.failure.failure;
  outcome.onset = traced.failure.onset;
  outcome.probe_results.explanation = traced.outcome.probe_results.explanation;
} catch (const Error& error) {
  options_.notify(fmt::format("the failure could not be traced further: {}", error.what()));
}

RecordedEngine::RecordedEngine(const Recording& run, const RunnerOptions& options)
    : RecordedEngine(run, run_file_of(run, options.changes), options) {}

RecordedEngine::RecordedEngine(const Recording& run, const RunFile& run_file,
                               const RunnerOptions& options)
    : Engine{run_file, data_folder_of(run, run_file, options.engine),
             options.engine.trainer_options(), options, &run},
      run_(run) {
  if (run_.has_batches()) return;
  // A bundle cut from a bundle with batches lists no files, so only its journal can check the data.
  if (run_.bundle() != nullptr && run_.info().data_files.empty()) return;
  data_changes_ = find_data_changes(run_.info(), data_folder(), trainer().file_names());
  if (run_.folder() != nullptr) trainer().use_index_in(run_.path(), false);
}

void RecordedEngine::require_recorded_batch(int64_t step) const {
  if (data_changes().empty()) return;
  throw Error(
      "step {}'s batch may not be the recorded one, since the data changed: {}. Put the files "
      "back, or give their folder with --data",
      step, data_changes());
}

Outcome RecordedEngine::replay(ReplayerOptions replayer_options) {
  replayer_options.requests = options().requests();
  replayer_options.notify = options().notify;
  const auto replay_range = [&] {
    Replayer replayer(run_, trainer(), replayer_options);
    return run_steps(replayer, trainer(), replayer.to());
  };
  if (data_changes().empty()) return replay_range();
  options().notify("the data is not as it was recorded: " + data_changes());
  return replay_on_changed_data(run_, trainer(), replayer_options, data_changes_, replay_range);
}

Outcome RecordedEngine::go_to(int64_t step) {
  Outcome outcome =
      replay({.from = run_.is_saved(step) ? std::optional(step) : std::nullopt, .to = step});
  require_reached(outcome, step);
  return outcome;
}

}  // namespace trainback::debug
