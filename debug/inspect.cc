#include "debug/inspect.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "debug/open.h"
#include "replay/verify/launches.h"

namespace trainback::debug {
namespace {

Outcome outcome_of(const Snapshot& snapshot, std::optional<double> loss = {}) {
  return {
      .step = snapshot.step, .digest = snapshot.digest, .loss = loss, .metrics = snapshot.metrics};
}

// The newest saved state, from the run's own files alone.
Outcome newest_state(const Recording& run, const Notify& notify) {
  for (auto step = run.saved_steps().rbegin(); step != run.saved_steps().rend(); ++step) {
    try {
      return outcome_of(run.summary_of(*step), run.loss_before(*step, notify));
    } catch (const Damage& damage) {
      notify(damage.what());
    }
  }
  return {};
}

void describe_progress(const Recording& run, const Notify& notify, InspectResult& result) {
  result.outcome = newest_state(run, notify);
  if (const auto& recorded = run.failure()) {
    result.outcome.status = Status::kFailed;
    result.outcome.failure = recorded->failure;
    result.outcome.onset = recorded->onset;
  }
  if (const auto& marker = run.marker(); marker && marker->under_way && marker->signal == 0)
    result.unfinished = marker;
}

std::vector<std::string> sources_with_text(const RunInfo& info, const Launch& launch) {
  std::vector<std::string> names;
  for (const auto& [name, hash] : launch.sources) {
    if (info.source_texts.contains(hash)) names.push_back(name);
  }
  return names;
}

RunCheck check_file(const Path& file) {
  try {
    const Snapshot snapshot = is_plain_snapshot(file) || !path_exists(file)
                                  ? check_snapshot(file)
                                  : read_bundle(file).start;
    return {.whole = {{snapshot.step, snapshot.digest}}};
  } catch (const Damage& damage) {
    return {.damage = {{file, damage.what()}}};
  }
}

}  // namespace

InspectResult inspect(const InspectOptions& options) {
  const SnapshotOrRecording opened = open_any(options.path);
  if (const auto* snapshot = std::get_if<Snapshot>(&opened)) {
    if (options.step && options.step != snapshot->step) {
      throw Error("{} holds state {} only; give the run's folder to see state {}",
                  options.path.string(), snapshot->step, *options.step);
    }
    return {outcome_of(*snapshot), snapshot->state};
  }
  const auto& run = std::get<Recording>(opened);
  const Notify& notify = options.runner.notify;
  InspectResult result{.run = run,
                       .sources = sources_with_text(run.info(), launch_at(run.info(), kEndless))};
  if (!options.step) {
    describe_progress(run, notify, result);
    return result;
  }
  const std::unique_ptr<Runner> runner = make_runner(run.info(), options.runner);
  const std::optional<double> loss = run.loss_before(*options.step, notify);
  const Snapshot snapshot = state_at(run, runner->replay_function(run), *options.step, notify);
  result.outcome = outcome_of(snapshot, loss);
  result.state = snapshot.state;
  result.data_files = runner->data_file_names(run);
  return result;
}

SourceResult recorded_source(const SourceOptions& options) {
  const Recording run = open_recording(options.path);
  const Launch launch = launch_at(run.info(), options.step.value_or(kEndless));
  const std::vector<std::string> names = sources_with_text(run.info(), launch);
  if (std::ranges::count(names, options.name) == 0) {
    throw Error("there is no recorded text of {}; {}", options.name,
                names.empty() ? "a bundle has its sources only if it was made with --with-source"
                              : fmt::format("there are: {}", fmt::join(names, ", ")));
  }
  return {launch.step, run.info().source_texts.at(launch.sources.at(options.name))};
}

VerifyResult verify(const VerifyOptions& options) {
  if (options.repair) {
    RunWriter writer = RunWriter::open(options.path);
    std::vector<std::string> repairs = repair_run(writer);
    for (const std::string& repair : repairs) options.notify(repair);
    writer.upload();
    return {check_run(writer.folder().path()), std::move(repairs)};
  }
  if (!is_folder(options.path)) return {check_file(options.path)};
  VerifyResult result{check_run(options.path)};
  result.can_repair = !result.check.damage.empty();
  return result;
}

}  // namespace trainback::debug
