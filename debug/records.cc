#include "debug/records.h"

#include <algorithm>

#include "debug/open.h"
#include "debug/runners/engine.h"
#include "engine/data/io/file_list.h"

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

RecordsResult list_batch(const Path& path, std::optional<int64_t> step,
                         const RunnerOptions& options) {
  const RunFolder folder = open_run(path);
  if (!step) throw Error("{} is a run: say which batch to list, with --step T", path.string());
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
  return of_run_file ? survey_run_file(paths.front(), options.runner) : survey_files(paths);
}

}  // namespace trainback::debug
