#include <algorithm>

#include "engine/data/file_survey.h"
#include "engine/data/io/file_list.h"
#include "engine/train/run_survey.h"
#include "tools/engine_run.h"
#include "tools/opening.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

void add_field(Json& fields, std::string& text, const std::string& name, std::string_view type,
               const Shape& shape, const std::string& remark = "") {
  fields.push_back({{"name", name}, {"dtype", type}, {"shape", shape}});
  text += fmt::format("  {:<16} {}{}{}\n", printable(name), type,
                      shape.empty() ? "" : describe(shape), remark);
}

// Ends a result that has the rest of its keys.
Result conclude(int64_t count, const std::vector<Failure>& failures, const Json& rest,
                std::string text) {
  Json bad = Json::array();
  for (const Failure& failure : failures) {
    for (const RecordOrigin& record : failure.records) {
      Json& item = bad.emplace_back(to_json(record));
      item.update({{"kind", name_of(failure.kind)},
                   {"where", failure.where},
                   {"message", failure.message}});
      text += fmt::format("Bad: {}\n  in {}: {}\n", printable(describe(record)),
                          printable(failure.where), printable(failure.message));
    }
  }
  Json json{{"status", bad.empty() ? "ok" : "failed"}, {"count", count}, {"bad", bad}};
  json.update(rest);
  text += fmt::format("{}, {} bad\n", count_in_words(count, "record"),
                      bad.empty() ? "none" : std::to_string(bad.size()));
  return {bad.empty() ? 0 : 1, json, text};
}

class RecordsCommand : public Command {
 public:
  Help help() const override {
    return {"records", "Count the records of files, find the bad ones, or list a step's batch",
            "  trainback records train-*.tfrecord       count them, and show their fields\n"
            "  trainback records mlp.toml               list every record that would fail a step\n"
            "  trainback records runs/a --step 1230     list that step's batch"};
  }

  void declare(Arguments& arguments) override {
    arguments.repeated("PATH", "", paths_, "Data files, a run file, or a run");
    arguments.count("--step", "T", step_, "With a run: the step");
    arguments.repeated("--set", "KEY=VALUE", changes_, "With a run file: change a setting");
    flags_.declare(arguments);
  }

  Result run() override {
    if (paths_.empty())
      throw Error("name data files, a run file or a run; see `trainback records --help`");
    const auto is_run_file = [](const std::string& path) {
      return lower_case(path).ends_with(".toml");
    };
    const bool of_run = step_ || RunFolder::holds_run(paths_.front());
    const bool of_run_file = !of_run && std::ranges::any_of(paths_, is_run_file);
    if ((of_run || of_run_file) && paths_.size() > 1)
      throw Error("name one run or run file, and nothing beside it");
    if (!of_run_file && !changes_.empty()) throw Error("--set is for a run file");
    if (of_run) return list_batch();
    return of_run_file ? check_run_file() : show_files();
  }

 private:
  Result show_files() const {
    int64_t count = 0;
    std::vector<Failure> bad;
    Json files = Json::array();
    std::string text;
    for (const std::string& path : paths_) {
      const FileSurvey survey = survey_file(path);
      count += survey.count;
      bad.insert(bad.end(), survey.bad.begin(), survey.bad.end());
      text += fmt::format("{}: {}, {}\n", printable(path), survey.format,
                          count_in_words(survey.count, "record"));
      Json fields = Json::array();
      for (const FieldSummary& field : survey.fields) {
        const bool in_all = field.records + std::ssize(survey.bad) == survey.count;
        add_field(fields, text, field.name, field.type, field.shape,
                  in_all ? "" : ", in " + count_in_words(field.records, "record"));
        fields.back()["count"] = field.records;
      }
      files.push_back(
          {{"file", path}, {"format", survey.format}, {"count", survey.count}, {"fields", fields}});
    }
    return conclude(count, bad, {{"files", files}}, text);
  }

  Result check_run_file() const {
    const RunFile run_file = RunFile::load(paths_.front(), changes_);
    const Path folder = flags_.data_folder(Path(paths_.front()).parent_path());
    DataSurvey survey = survey_data(run_file, "data", folder, flags_.trainer_options());
    Json rest{{"fields", Json::array()}};
    std::string text = fmt::format("[data]: {}\n", count_in_words(survey.count, "record"));
    for (const FieldSpec& field : survey.fields)
      add_field(rest["fields"], text, field.name, name_of(field.dtype), field.shape);
    if (run_file.settings().has("validation")) {
      DataSurvey validation = survey_data(run_file, "validation", folder, flags_.trainer_options());
      text += fmt::format("[validation]: {}\n", count_in_words(validation.count, "record"));
      rest["validation_count"] = validation.count;
      survey.count += validation.count;
      for (Failure& failure : validation.bad) {
        failure.where = "validation " + failure.where;
        survey.bad.push_back(std::move(failure));
      }
    }
    return conclude(survey.count, survey.bad, rest, text);
  }

  Result list_batch() const {
    const RunFolder folder = open_run(paths_.front());
    if (!step_) throw Error("{} is a run: say which batch to list, with --step T", paths_.front());
    EngineRun run(folder, flags_);
    run.require_recorded_batch(*step_);
    run.go_to(*step_);
    if (run.trainer().finished())
      throw Error("the run has no step {0}: it ends at state {0}", *step_);
    const StandardFloatMode mode;
    run.trainer().pass_over_batches();
    Pipeline& pipeline = run.trainer().pipeline();
    const std::vector<Failure> bad = pipeline.load_failures();
    Json rest{{"step", *step_}, {"records", Json::array()}};
    std::string text = fmt::format("The batch of step {}:\n", *step_);
    for (const RecordOrigin& record : run.trainer().last_batch()) {
      rest["records"].push_back(to_json(record));
      text += fmt::format("  {}\n", printable(describe(record)));
    }
    const int64_t count = pipeline.last_loaded().rows();
    pipeline.advance();
    for (const RecordOrigin& record : pipeline.just_skipped()) {
      rest["skipped"].push_back(to_json(record));
      text += fmt::format("Skipped: {}\n", printable(describe(record)));
    }
    return conclude(count, bad, rest, text);
  }

  std::vector<std::string> paths_;
  std::optional<int64_t> step_;
  std::vector<std::string> changes_;
  EngineFlags flags_;
};

}  // namespace

std::unique_ptr<Command> make_records_command() { return std::make_unique<RecordsCommand>(); }

}  // namespace trainback
