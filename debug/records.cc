#include "debug/records.h"

#include <algorithm>

#include "base/text.h"
#include "debug/open.h"
#include "debug/runners/runner.h"
#include "engine/data/io/file_list.h"
#include "snapshot/run/rank_failures.h"

namespace trainback::debug {
namespace {

RecordsResult survey_files(const std::vector<std::string>& paths) {
  RecordsResult result;
  for (const std::string& path : paths) {
    const FileSurvey& survey = result.files.emplace_back(survey_file(path));
    result.count += survey.count;
    result.bad.insert(result.bad.end(), survey.bad.begin(), survey.bad.end());
  }
  return result;
}

RecordsResult survey_run_file(const Path& path, const RunnerOptions& options) {
  const RunFile run_file = RunFile::load(path, options.changes);
  const Path folder = options.engine.data_folder(path.parent_path());
  const DataSurvey data = survey_data(run_file, "data", folder, options.engine.trainer_options());
  RecordsResult result{.count = data.count, .bad = data.bad, .data = data};
  if (!run_file.settings().has("validation")) return result;
  result.validation = survey_data(run_file, "validation", folder, options.engine.trainer_options());
  result.count += result.validation->count;
  for (Failure failure : result.validation->bad) {
    failure.where = "validation " + failure.where;
    result.bad.push_back(std::move(failure));
  }
  return result;
}

// Only the program knows how it orders its data, so it replays up to that step.
RecordsResult list_programs_batch(const Recording& run, int64_t step,
                                  const RunnerOptions& options) {
  const bool has_begun = step == run.end() && (run.failure() || run.was_cut_short(step));
  if (step < run.first() || (step >= run.end() && !has_begun)) {
    throw Error("{} has no step {}: it goes from state {} to state {}", run.path().string(), step,
                run.first(), run.end());
  }
  if (options.program.words.empty()) {
    throw Error(
        "only the program can read the batch of step {} again: name it after --, as in `{}`", step,
        command_line("records", run.path(), fmt::format("--step {}", step),
                     program_to_show(run.info(), {})));
  }
  const ReplayerOptions one_step{.from = step, .to = step + 1, .probes = {.list_batches = true}};
  const Outcome outcome = make_runner(run.info(), options)->replay(run, one_step).outcome;
  const auto& batches = outcome.probe_results.batches;
  if (outcome.divergence || !batches.contains(step)) require_reached(outcome, step + 1);
  const std::vector<RecordOrigin>& batch = batches.at(step);
  if (batch.empty()) {
    throw Error(
        "the batch of step {} does not say which samples it holds. That needs a loader, or "
        "trainback.data",
        step);
  }
  if (run.info().environment.processes) {
    const auto rank = outcome.failure ? rank_of(*outcome.failure) : std::nullopt;
    options.notify(rank ? fmt::format("these are the samples of rank {}", *rank)
                        : "these are the samples of all ranks, in their order");
  }
  RecordsResult result{.count = std::ssize(batch), .batch = BatchListing{.records = batch}};
  if (outcome.failure && outcome.failure->records.size() < batch.size()) {
    result.bad = {*outcome.failure};
  }
  return result;
}

RecordsResult list_batch(const Path& path, std::optional<int64_t> step,
                         const RunnerOptions& options) {
  const Recording run = open_recording(path);
  if (!step) throw Error("{} is a run: say which batch to list, with --step T", path.string());
  if (!engine_recorded(run.info())) return list_programs_batch(run, *step, options);
  if (!options.program.words.empty()) throw Error("the engine's run takes no program after --");
  const RunFolder folder = open_run(path);
  RecordedEngine engine(folder, options);
  engine.require_recorded_batch(*step);
  engine.go_to(*step);
  Trainer& trainer = engine.trainer();
  if (trainer.finished()) throw Error("the run has no step {0}: it ends at state {0}", *step);
  const StandardFloatMode mode;
  trainer.pass_over_batches();
  Pipeline& pipeline = trainer.pipeline();
  RecordsResult result{.bad = pipeline.load_failures()};
  result.count = pipeline.last_loaded().rows();
  result.batch = BatchListing{.records = trainer.last_batch()};
  pipeline.advance();
  result.batch->skipped = pipeline.just_skipped();
  return result;
}

}  // namespace

RecordsResult records(const RecordsOptions& options) {
  const std::vector<std::string>& paths = options.paths;
  if (paths.empty())
    throw Error("name data files, a run file or a run; see `trainback records --help`");
  const auto is_run_file = [](const std::string& path) {
    return lower_case(path).ends_with(".toml");
  };
  const bool of_run = options.step || RunFolder::holds_run(paths.front());
  const bool of_run_file = !of_run && std::ranges::any_of(paths, is_run_file);
  if ((of_run || of_run_file) && paths.size() > 1)
    throw Error("name one run or run file, and nothing beside it");
  if (!of_run_file && !options.runner.changes.empty()) throw Error("--set is for a run file");
  if (of_run) return list_batch(paths.front(), options.step, options.runner);
  if (!options.runner.program.words.empty()) throw Error("a program after -- is for its run");
  return of_run_file ? survey_run_file(paths.front(), options.runner) : survey_files(paths);
}

}  // namespace trainback::debug
