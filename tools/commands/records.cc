#include "debug/records.h"
#include "tools/commands/command.h"

namespace trainback {
namespace {

void add_field(Json& fields, std::string& text, const std::string& name, std::string_view type,
               const Shape& shape, const std::string& remark = "") {
  fields.push_back({{"name", name}, {"dtype", type}, {"shape", shape}});
  text += fmt::format("  {:<16} {}{}{}\n", printable(name), type,
                      shape.empty() ? "" : describe(shape), remark);
}

// Adds the count and the bad records to the keys in `rest` and to `text`.
Result conclude(const debug::RecordsResult& found, const Json& rest, std::string text) {
  Json bad = Json::array();
  for (const Failure& failure : found.bad) {
    for (const RecordOrigin& record : failure.records) {
      Json& item = bad.emplace_back(to_json(record));
      item.update({{"kind", name_of(failure.kind)},
                   {"where", failure.where},
                   {"message", failure.message}});
      text += fmt::format("Bad: {}\n  in {}: {}\n", printable(describe(record)),
                          printable(failure.where), printable(failure.message));
    }
  }
  Json json{{"status", bad.empty() ? "ok" : "failed"}, {"count", found.count}, {"bad", bad}};
  json.update(rest);
  text += fmt::format("{}, {} bad\n", count_in_words(found.count, "record"),
                      bad.empty() ? "none" : std::to_string(bad.size()));
  return {bad.empty() ? 0 : 1, json, text};
}

Result files_result(const debug::RecordsResult& found, const std::vector<std::string>& paths) {
  Json files = Json::array();
  std::string text;
  for (size_t i = 0; i < paths.size(); ++i) {
    const std::string& path = paths[i];
    const FileSurvey& survey = found.files[i];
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
  return conclude(found, {{"files", files}}, text);
}

Result run_file_result(const debug::RecordsResult& found) {
  Json rest{{"fields", Json::array()}};
  std::string text = fmt::format("[data]: {}\n", count_in_words(found.data->count, "record"));
  for (const FieldSpec& field : found.data->fields) {
    add_field(rest["fields"], text, field.name, name_of(field.dtype), field.shape);
  }
  if (found.validation) {
    text += fmt::format("[validation]: {}\n", count_in_words(found.validation->count, "record"));
    rest["validation_count"] = found.validation->count;
  }
  return conclude(found, rest, text);
}

Result batch_result(const debug::RecordsResult& found, int64_t step) {
  Json rest{{"step", step}, {"records", to_json(found.batch->records)}};
  std::string text = fmt::format("The batch of step {}:\n", step);
  for (const RecordOrigin& record : found.batch->records) {
    text += fmt::format("  {}\n", printable(describe(record)));
  }
  for (const RecordOrigin& record : found.batch->skipped) {
    rest["skipped"].push_back(to_json(record));
    text += fmt::format("Skipped: {}\n", printable(describe(record)));
  }
  return conclude(found, rest, text);
}

class RecordsCommand : public Command {
 public:
  Help help() const override {
    return {"records", "Count the records of files, find the bad ones, or list a step's batch",
            "  trainback records train-*.tfrecord       count them, and show their fields\n"
            "  trainback records mlp.toml               list every record that would fail a step\n"
            "  trainback records runs/a --step 1230     list that step's batch\n"
            "  trainback records runs/b --step 1230 -- python train.py"};
  }

  void declare(Arguments& arguments) override {
    arguments.repeated("PATH", "", options_.paths, "Data files, a run file, or a run");
    arguments.count("--step", "T", options_.step, "With a run: the step");
    arguments.repeated("--set", "KEY=VALUE", options_.runner.changes,
                       "With a run file: change a setting");
    declare_runner(arguments, options_.runner);
  }

  Result run() override {
    const debug::RecordsResult found = debug::records(options_);
    if (found.batch) return batch_result(found, *options_.step);
    return found.data ? run_file_result(found) : files_result(found, options_.paths);
  }

 private:
  debug::RecordsOptions options_{.runner = terminal_runner()};
};

}  // namespace

std::unique_ptr<Command> make_records_command() { return std::make_unique<RecordsCommand>(); }

}  // namespace trainback
