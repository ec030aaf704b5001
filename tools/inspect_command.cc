#include <algorithm>

#include "tools/engine_run.h"
#include "tools/program_run.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

std::string size_in_words(uint64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  return amount < 1e6 ? fmt::format("{:.1f} kB", amount / 1e3)
                      : fmt::format("{:.1f} MB", amount / 1e6);
}

Outcome outcome_of(const Snapshot& snapshot) {
  return {.step = snapshot.step, .digest = snapshot.digest, .metrics = snapshot.metrics};
}

Result state_result(const Outcome& outcome) {
  std::string text = fmt::format("State {}\n", outcome.step);
  if (outcome.digest) text += fmt::format("  digest    {}\n", outcome.digest->hex());
  if (!outcome.metrics.empty())
    text += fmt::format("  metrics   {}\n", printable(describe(outcome.metrics)));
  return {0, to_json(outcome), text};
}

void list_entries(const State& state, Result& result) {
  size_t width = 0;
  for (const auto& [path, entry] : state.entries()) width = std::max(width, path.size());
  Json& entries = result.json["entries"] = Json::array();
  result.text += "Entries\n";
  for (const auto& [path, entry] : state.entries()) {
    entries.push_back({{"path", path}, {"dtype", name_of(entry.dtype)}, {"shape", entry.shape}});
    result.text += fmt::format("  {:<{}}  {}\n", printable(path), std::min<size_t>(width, 60),
                               describe(entry.dtype, entry.shape));
  }
}

void list_run(const RunFolder& run, Result& result) {
  Json& snapshots = result.json["snapshots"] = Json::array();
  result.text += "Snapshots\n";
  for (const SnapshotListing& listed : run.snapshots()) {
    snapshots.push_back(
        {{"step", listed.step}, {"path", listed.path.string()}, {"bytes", listed.bytes}});
    result.text += fmt::format("  {:>9}  {}  {:>9}\n", listed.step, listed.path.string(),
                               size_in_words(listed.bytes));
  }
  result.json["environment"] = run.info().environment;
  result.text += "Recorded with\n";
  for (const auto& [name, value] : run.info().environment) {
    result.text += fmt::format("  {:<9} {}\n", printable(name), printable(value));
  }
}

std::optional<double> loss_before(const RunFolder& run, int64_t step) {
  try {
    for (const auto& [number, entry] : run.journal().read(step - 1, step).steps) return entry.loss;
  } catch (const Damage& damage) {
    note(damage.what());
  }
  return std::nullopt;
}

// The newest saved state, from the run's own files alone.
Outcome newest_state(const RunFolder& run) {
  const std::vector<SnapshotListing> snapshots = run.snapshots();
  for (auto listed = snapshots.rbegin(); listed != snapshots.rend(); ++listed) {
    try {
      Outcome outcome = outcome_of(read_snapshot_summary(run.path() / listed->path));
      outcome.loss = loss_before(run, outcome.step);
      return outcome;
    } catch (const Damage& damage) {
      note(damage.what());
    }
  }
  return {};
}

class InspectCommand : public Command {
 public:
  Help help() const override {
    return {"inspect", "Show a run's state, failure and snapshots, or the entries of one state",
            "  trainback inspect runs/a\n"
            "  trainback inspect runs/a --step 1234       any state: replayed if it was not saved\n"
            "  trainback inspect runs/b --step 1234 -- python train.py\n"
            "  trainback inspect runs/a/snapshots/000000000500.tbs"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("PATH", "", path_, "A run, or a snapshot file");
    arguments.count("--step", "T", step_, "Show state T");
    flags_.declare(arguments);
    arguments.program(program_);
  }

  Result run() override {
    if (path_exists(path_) && !is_folder(path_)) return inspect_file();
    const RunFolder run(path_);
    Result result = step_ ? inspect_step(run, *step_) : inspect_run(run);
    list_run(run, result);
    return result;
  }

 private:
  Result inspect_file() const {
    const Snapshot snapshot = read_snapshot(path_);
    if (step_ && step_ != snapshot.step) {
      throw Error("{} holds state {} only; give the run's folder to see state {}", path_,
                  snapshot.step, *step_);
    }
    Result result = state_result(outcome_of(snapshot));
    list_entries(snapshot.state, result);
    return result;
  }

  static Result inspect_run(const RunFolder& run) {
    Outcome outcome = newest_state(run);
    if (const auto recorded = run.failure()) {
      outcome.status = Status::kFailed;
      outcome.failure = recorded->failure;
    }
    Result result = state_result(outcome);
    if (outcome.failure) result.text += describe(*outcome.failure);
    if (const auto marker = run.marker(); marker && marker->under_way && marker->signal == 0) {
      result.json["unfinished"] = {{"step", marker->step}, {"records", to_json(marker->records)}};
      result.text += fmt::format("Step {} is under way, or its process was killed\n", marker->step);
    }
    return result;
  }

  Result inspect_step(const RunFolder& run, int64_t step) const {
    const auto result_for = [](const Outcome& outcome, const State& state) {
      Result result = state_result(outcome);
      list_entries(state, result);
      return result;
    };
    if (const auto saved = run.load_nearest(step, note); saved && saved->step == step) {
      Outcome outcome = outcome_of(*saved);
      outcome.loss = loss_before(run, step);
      return result_for(outcome, saved->state);
    }
    if (needs_program(run, program_)) {
      const auto [reached, state] = state_from_program(run, program_, step);
      return result_for({.step = step,
                         .digest = reached.digest,
                         .loss = reached.loss,
                         .metrics = reached.metrics},
                        state);
    }
    EngineRun engine(run, flags_);
    const Outcome reached = engine.go_to(step);
    return result_for(
        {.step = step, .digest = reached.digest, .loss = reached.loss, .metrics = reached.metrics},
        engine.trainer().capture());
  }

  std::string path_;
  std::optional<int64_t> step_;
  EngineFlags flags_;
  Program program_;
};

}  // namespace

std::unique_ptr<Command> make_inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace trainback
