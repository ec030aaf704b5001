#include <fmt/ranges.h>

#include <sstream>

#include "replay/launches.h"
#include "tools/bundle_listing.h"
#include "tools/opening.h"
#include "tools/state_listing.h"
#include "tools/stepper.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

Outcome outcome_of(const Snapshot& snapshot, std::optional<double> loss = {}) {
  return {
      .step = snapshot.step, .digest = snapshot.digest, .loss = loss, .metrics = snapshot.metrics};
}

Result state_result(const Outcome& outcome) {
  return {0, to_json(outcome), fmt::format("State {}\n{}", outcome.step, describe_state(outcome))};
}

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
      result.text += "Past failures, which replay takes\n";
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
        result.text += "Changes, across which no replay is judged\n";
      result.json["changes"].push_back({{"step", launch.step}, {"message", change}});
      result.text += fmt::format("  {:>9}  {}\n", launch.step, printable(change));
    }
  }
}

// The newest saved state, from the run's own files alone.
Outcome newest_state(const Recording& run) {
  for (auto step = run.saved_steps().rbegin(); step != run.saved_steps().rend(); ++step) {
    try {
      return outcome_of(run.summary_of(*step), run.loss_before(*step, note));
    } catch (const Damage& damage) {
      note(damage.what());
    }
  }
  return {};
}

Result inspect_run(const Recording& run) {
  Outcome outcome = newest_state(run);
  if (const auto& recorded = run.failure()) {
    outcome.status = Status::kFailed;
    outcome.failure = recorded->failure;
    outcome.onset = recorded->onset;
  }
  Result result = state_result(outcome);
  if (outcome.failure) result.text += describe(*outcome.failure);
  if (const auto& marker = run.marker(); marker && marker->under_way && marker->signal == 0) {
    result.json["unfinished"] = {{"step", marker->step}, {"records", to_json(marker->records)}};
    result.text += fmt::format("Step {} is under way, or its process was killed\n", marker->step);
  }
  return result;
}

std::vector<std::string> sources_with_text(const RunInfo& info, const Launch& launch) {
  std::vector<std::string> names;
  for (const auto& [name, hash] : launch.sources) {
    if (info.source_texts.contains(hash)) names.push_back(name);
  }
  return names;
}

Result source_result(const RunInfo& info, int64_t step, const std::string& name) {
  const Launch launch = launch_at(info, step);
  const std::vector<std::string> names = sources_with_text(info, launch);
  if (std::ranges::count(names, name) == 0) {
    throw Error("there is no recorded text of {}; {}", name,
                names.empty() ? "a bundle has its sources only if it was made with --with-source"
                              : fmt::format("there are: {}", fmt::join(names, ", ")));
  }
  const std::string& text = info.source_texts.at(launch.sources.at(name));
  Result result{0, {{"status", name_of(Status::kOk)}, {"step", launch.step}, {"source", text}}};
  std::istringstream lines(text);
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
    arguments.required("PATH", "", path_, "A run, a bundle, or a snapshot file");
    arguments.count("--step", "T", step_, "Show state T");
    arguments.option("--source", "NAME", source_,
                     "Print this source file as it ran, last or in step T");
    stepper_.declare(arguments);
  }

  Result run() override {
    if (source_)
      return source_result(open_recording(path_).info(), step_.value_or(kEndless), *source_);
    const SnapshotOrRecording opened = open_any(path_);
    if (const auto* run = std::get_if<Recording>(&opened)) return inspect(*run);
    const auto& snapshot = std::get<Snapshot>(opened);
    if (step_ && step_ != snapshot.step) {
      throw Error("{} holds state {} only; give the run's folder to see state {}", path_,
                  snapshot.step, *step_);
    }
    return show_state(snapshot, {}, {});
  }

 private:
  Result inspect(const Recording& run) const {
    Result result = step_ ? show_state(state_at(run, stepper_.rerunner(run), *step_, note),
                                       run.loss_before(*step_, note), file_names(run))
                          : inspect_run(run);
    if (run.folder() != nullptr) {
      list_snapshots(*run.folder(), result);
      list_history(*run.folder(), result);
    } else {
      list_bundle(*run.bundle(), path_, nullptr, result);
    }
    result.json["environment"] = run.info().environment;
    result.text += "Recorded with\n";
    for (const auto& [name, value] : run.info().environment) result.text += labelled(name, value);
    const auto sources = sources_with_text(run.info(), launch_at(run.info(), kEndless));
    if (!sources.empty())
      result.text += labelled("sources", fmt::format("{}", fmt::join(sources, ", ")));
    return result;
  }

  static Result show_state(const Snapshot& snapshot, std::optional<double> loss,
                           const std::vector<std::string>& files) {
    Result result = state_result(outcome_of(snapshot, loss));
    list_entries(snapshot.state, result);
    list_streams_and_cursor(snapshot.state, files, result);
    return result;
  }

  // The cursor has their numbers only.
  std::vector<std::string> file_names(const Recording& run) const try {
    if (run.folder() == nullptr) return {};
    const RunFile run_file = run_file_of(run);
    const Settings data = run_file.settings().table("data");
    return Dataset(data, data, stepper_.flags.data_folder(run.info().data_folder)).names();
  } catch (const Error&) {
    return {};
  }

  std::string path_;
  std::optional<int64_t> step_;
  std::optional<std::string> source_;
  Stepper stepper_;
};

}  // namespace

std::unique_ptr<Command> make_inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace trainback
