#include "engine/train/run_survey.h"

#include <algorithm>
#include <set>
#include <tuple>

namespace trainback {
namespace {

std::vector<std::string> fields_to_check(const Settings& settings) {
  if (settings.has("model"))
    return {settings.table("model").text("input"), settings.table("model").text("target")};
  std::set<std::string> fields;
  for (const Settings& stage : settings.table("data").tables("pipeline")) {
    if (stage.has_text("field") && stage.text("op") != "filter") fields.insert(stage.text("field"));
  }
  return {fields.begin(), fields.end()};
}

}  // namespace

DataSurvey survey_data(const RunFile& run_file, std::string_view table, const Path& folder,
                       const TrainerOptions& options) {
  const StandardFloatMode mode;
  const Settings settings = run_file.settings();
  const Settings data = settings.table("data");
  Compute compute(options.compute);
  Pipeline pipeline(data, settings.table(table), folder, 0, Purpose::kSurvey, compute,
                    options.stages);
  DataSurvey survey{.fields = pipeline.probe(fields_to_check(settings))};
  if (settings.has("model") && settings.table("model").has("layers")) {
    Pipeline training(data, data, folder, 0, Purpose::kSurvey, compute, options.stages);
    Model(settings.table("model"), training, compute, {.extra_layers = options.layers})
        .attach(pipeline);
  } else {
    pipeline.start(survey.fields);
  }
  do {
    for (Failure& failure : pipeline.load_failures()) survey.bad.push_back(std::move(failure));
    survey.count += pipeline.last_loaded().rows();
  } while (!pipeline.advance());
  if (pipeline.orders_by_content()) survey.count = pipeline.dataset().count_records();
  std::ranges::stable_sort(survey.bad, {}, [](const Failure& failure) {
    return std::tie(failure.records.front().file, failure.records.front().index);
  });
  return survey;
}

}  // namespace trainback
