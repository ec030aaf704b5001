#include <fmt/ranges.h>

#include <algorithm>

#include "replay/dataset_record.h"
#include "replay/fork.h"
#include "tools/cursor.h"
#include "tools/opening.h"
#include "tools/stepper.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

// The change that appends to a list of texts under [data].
std::string extend(const Settings& data, std::string_view key,
                   const std::vector<std::string>& more) {
  std::vector<std::string> all = data.has(key) ? data.texts(key) : std::vector<std::string>{};
  all.insert(all.end(), more.begin(), more.end());
  // JSON's strings are TOML's too.
  return fmt::format("data.{}={}", key,
                     Json(all).dump(-1, ' ', false, Json::error_handler_t::replace));
}

// A file may be named by any path that leads to it, or by its last part if no other has that.
std::string name_in_dataset(const std::string& given, const RunInfo& info) {
  std::vector<std::string> matches;
  for (const DataFile& file : info.data_files) {
    std::error_code absent;
    if (file.name == given ||
        std::filesystem::equivalent(given, Path(info.data_folder) / file.name, absent)) {
      return file.name;
    }
    if (Path(file.name).filename() == given) matches.push_back(file.name);
  }
  return matches.size() == 1 ? matches.front() : given;
}

// A change may add to the state, as momentum does. What is new starts as it would at state 0.
void restore_changed(Trainer& trainer, State state) {
  std::vector<std::string> added;
  const State wanted = trainer.capture();
  for (const auto& [path, entry] : wanted.entries()) {
    if (!state.entries().contains(path) && !path.starts_with("data/")) added.push_back(path);
  }
  if (!added.empty()) {
    trainer.initialize(note);
    State fresh = trainer.capture();
    fresh.own_all();
    for (const std::string& path : added) state.add(path, fresh.at(path));
    note(fmt::format("these start afresh: {}", fmt::join(added, ", ")));
  }
  trainer.restore(state);
}

class ForkCommand : public Command {
 public:
  Help help() const override {
    return {"fork", "Start a new run from any state, with a change; `resume` then trains it",
            "  trainback fork runs/a --at 900 --out runs/b --set optimizer.lr=1e-4\n"
            "  trainback fork runs/a --at 293 --out runs/b --skip-record train-5.tfrecord:4321\n"
            "  trainback fork runs/a --at 900 --out runs/b --skip-steps 950..990"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("DIR", "", folder_, "The parent, which is never changed");
    arguments.required("--at", "T", at_, "The state to start from");
    arguments.required("--out", "DIR", out_, "The folder of the new run");
    arguments.repeated("--set", "KEY=VALUE", fork_.changes, "Change a setting of the run file");
    arguments.repeated("--skip-record", "FILE:INDEX", fork_.skip_records,
                       "Leave this record out of every batch");
    arguments.repeated("--skip-steps", "A..B", fork_.skip_steps,
                       "Pass over the batches of these steps, both included");
    stepper_.declare(arguments);
  }

  Result run() override {
    refuse_url(out_);
    if (RunFolder::holds_run(out_))
      throw Error("{} already holds a run; give --out a new folder", out_);
    const Recording parent = open_run(folder_);
    const bool of_engine = engine_recorded(parent);
    if (!of_engine && !fork_.changes.empty()) {
      throw Error(
          "--set is for a run file. Fork without it, and give the program its new settings: {}",
          command_line("resume", out_, "", {"COMMAND"}));
    }
    const bool skips = !fork_.skip_records.empty() || !fork_.skip_steps.empty();
    if (!of_engine && skips && parent.info().environment.contains("processes")) {
      throw Error("a program of several processes cannot be told to skip records or steps");
    }
    fork_.info = parent.info();
    check_skips();
    fork_.start = state_at(parent, stepper_.rerunner(parent), at_, note);
    fork_.parent_digest = fork_.start.digest;
    if (of_engine) change_run_file(parent);
    const Hash128 digest = write_fork(parent, fork_, out_, note);

    Result result{0,
                  to_json(Outcome{.step = at_, .digest = digest, .metrics = fork_.start.metrics})};
    result.text = fmt::format("Forked at state {}\n", at_) + labelled("digest", digest.hex());
    result.text += fmt::format("To train it: {}\n",
                               command_line("resume", out_, "", stepper_.program_to_show(parent)));
    if (!of_engine) {
      result.text +=
          "Give it other names for its own checkpoints and logs, or it writes over the parent's\n";
    }
    return result;
  }

 private:
  void check_skips() {
    Skips skips;
    for (const std::string& text : fork_.skip_records) skips.add_record(text);
    fork_.skip_records.clear();
    for (RecordOrigin record : skips.records) {
      if (record.file.empty() && fork_.info.client == kEngineClient) {
        throw Error("--skip-record {}: name the record's file too, as FILE:INDEX", record.index);
      }
      record.file = name_in_dataset(record.file, fork_.info);
      fork_.skip_records.push_back(record_text(record));
    }
    // Each range moves the steps after it, and all are given in the parent's numbers.
    std::map<int64_t, int64_t> ends;
    for (const std::string& text : fork_.skip_steps) {
      Skips range;
      range.add_steps(text);
      const auto [first, count] = *range.batches.begin();
      if (first < at_) throw Error("--skip-steps {} starts before the fork, at {}", text, at_);
      ends[first] = std::max(ends[first], first + count);
    }
    fork_.skip_steps.clear();
    for (auto range = ends.begin(); range != ends.end();) {
      auto [first, end] = *range;
      for (; range != ends.end() && range->first <= end; ++range)
        end = std::max(end, range->second);
      fork_.skip_steps.insert(fork_.skip_steps.begin(), fmt::format("{}..{}", first, end - 1));
    }
  }

  void change_run_file(const Recording& parent) {
    std::vector<std::string> changes = fork_.changes;
    const RunFile changed = run_file_of(parent, changes);
    const Settings data = changed.settings().table("data");
    if (!fork_.skip_records.empty())
      changes.push_back(extend(data, "skip_records", fork_.skip_records));
    if (!fork_.skip_steps.empty()) changes.push_back(extend(data, "skip_steps", fork_.skip_steps));
    if (changed.values()["seed"] != run_file_of(parent).values()["seed"]) {
      note("the seed changes nothing here, since the random streams' keys are part of the state");
    }

    EngineRun child(parent, stepper_.flags, changes);
    if (!child.data_changes().empty()) {
      fork_.start.state = with_offsets_in(child.trainer().pipeline().dataset(), fork_.start.state);
    }
    restore_changed(child.trainer(), fork_.start.state);
    (fork_.start.state = child.trainer().capture()).own_all();
    fork_.run_file = child.run_file().resolved();
    fork_.info.data_folder = child.data_folder().string();
    if (child.data_changes().empty()) return;
    note("the fork goes on with other data than its parent had: " + child.data_changes());
    fork_.info.data_files = fingerprint_files(child.data_folder(), child.trainer().file_names());
  }

  std::string folder_;
  std::string out_;
  int64_t at_ = 0;
  Fork fork_;
  Stepper stepper_;
};

}  // namespace

std::unique_ptr<Command> make_fork_command() { return std::make_unique<ForkCommand>(); }

}  // namespace trainback
