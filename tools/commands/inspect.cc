#include <fmt/ranges.h>

#include <sstream>

#include "debug/inspect.h"
#include "tools/commands/command.h"
#include "tools/text/bundle_listing.h"
#include "tools/text/state_listing.h"

namespace trainback {
namespace {

void list_snapshots(const RunFolder& run, Result& result) {
  Json& snapshots = result.json["snapshots"] = Json::array();
  result.text += "Snapshots\n";
  for (const SnapshotListing& listed : run.snapshots()) {
    snapshots.push_back({{"step", listed.step},
                         {"path", listed.path.string()},
                         {"bytes", listed.bytes},
                         {"pinned", listed.pinned}});
    result.text += fmt::format("  {:>9}  {}  {:>9}{}\n", listed.step, listed.path.string(),
                               size_in_words(listed.bytes), listed.pinned ? "  pinned" : "");
  }
}

void list_history(const RunFolder& run, Result& result) {
  for (const PastFailure& past : run.past_failures()) {
    if (!result.json.contains("past_failures"))
      result.text += "Past failures, which can be replayed\n";
    const Failure& failure = past.recorded.failure;
    result.json["past_failures"].push_back(
        {{"path", past.path.string()}, {"failure", to_json(failure)}});
    result.text +=
        fmt::format("  {:>9}  {}  {}\n", failure.step, printable((run.path() / past.path).string()),
                    printable(failure.message));
  }
  for (const Launch& launch : run.info().launches) {
    for (const std::string& change : launch.changes) {
      if (!result.json.contains("changes"))
        result.text += "Changes, which a replay does not verify across\n";
      result.json["changes"].push_back({{"step", launch.step}, {"message", change}});
      result.text += fmt::format("  {:>9}  {}\n", launch.step, printable(change));
    }
  }
}

Result inspect_result(const debug::InspectResult& found, const Path& path) {
  const Outcome& outcome = found.outcome;
  Result result{0, to_json(outcome),
                fmt::format("State {}\n{}", outcome.step, describe_state(outcome))};
  if (outcome.failure) result.text += describe(*outcome.failure);
  if (const auto& marker = found.unfinished) {
    result.json["unfinished"] = {{"step", marker->step}, {"records", to_json(marker->records)}};
    result.text += fmt::format("Step {} is under way, or its process was killed\n", marker->step);
  }
  if (found.state) {
    list_entries(*found.state, result);
    list_streams_and_cursor(*found.state, found.data_files, result);
  }
  if (!found.run) return result;
  if (const RunFolder* folder = found.run->folder()) {
    list_snapshots(*folder, result);
    list_history(*folder, result);
  } else {
    list_bundle(*found.run->bundle(), path, nullptr, result);
  }
  const Facts facts = to_facts(found.run->info().environment, found.run->info().fork);
  result.json["environment"] = facts;
  result.text += "Recorded with\n";
  for (const auto& [name, value] : facts) result.text += labelled(name, value);
  if (!found.sources.empty()) {
    result.text += labelled("sources", fmt::format("{}", fmt::join(found.sources, ", ")));
  }
  return result;
}

Result source_result(const debug::SourceResult& source) {
  Result result{0,
                {{"status", name_of(Status::kOk)}, {"step", source.step}, {"source", source.text}}};
  std::istringstream lines(source.text);
  for (std::string line; std::getline(lines, line);) result.text += printable(line) + "\n";
  return result;
}

class InspectCommand : public Command {
 public:
  Help help() const override {
    return {"inspect", "Show a run's state, failure and snapshots, or the entries of one state",
            "  trainback inspect runs/a\n"
            "  trainback inspect runs/a --step 1234       any state: replayed if it was not saved\n"
            "  trainback inspect runs/b --step 1234 -- python train.py\n"
            "  trainback inspect failure.tbk\n"
            "  trainback inspect runs/a/snapshots/000000000500.tbs"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("PATH", "", options_.path, "A run, a bundle, or a snapshot file");
    arguments.count("--step", "T", options_.step, "Show state T");
    arguments.option("--source", "NAME", source_,
                     "Print this source file as it ran, last or in step T");
    declare_runner(arguments, options_.runner);
  }

  Result run() override {
    if (source_)
      return source_result(debug::recorded_source({options_.path, *source_, options_.step}));
    return inspect_result(debug::inspect(options_), options_.path);
  }

 private:
  debug::InspectOptions options_{.runner = terminal_runner()};
  std::optional<std::string> source_;
};

}  // namespace

std::unique_ptr<Command> make_inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace trainback
