// The Runner for the runs that the engine recorded from a run file.
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/text.h"
#include "debug/runners/child_process.h"
#include "debug/runners/cursor.h"
#include "debug/runners/runner.h"

namespace trainback::debug {
namespace {

// The change that appends to a list of texts under [data].
std::string append_to_list(const Settings& data, std::string_view key,
                           const std::vector<std::string>& more) {
  std::vector<std::string> all = data.has(key) ? data.texts(key) : std::vector<std::string>{};
  all.insert(all.end(), more.begin(), more.end());
  // JSON's strings are TOML's too.
  return fmt::format(
      "data.{}={}", key,
      nlohmann::json(all).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

// A change may add entries to the state, as momentum does. New entries get their values of state 0.
void restore_changed(Trainer& trainer, State state, const Notify& notify) {
  std::vector<std::string> added;
  const State wanted = trainer.capture();
  for (const auto& [path, entry] : wanted.entries()) {
    if (!state.entries().contains(path) && !path.starts_with("data/")) added.push_back(path);
  }
  if (!added.empty()) {
    trainer.initialize(notify);
    State fresh = trainer.capture();
    fresh.own_all();
    for (const std::string& path : added) state.add(path, fresh.at(path));
    notify(fmt::format("these start afresh: {}", fmt::join(added, ", ")));
  }
  trainer.restore(state);
}

std::vector<PreviewField> fields_from_engine(RecordedEngine& engine, const RecordOrigin& record) {
  const Recording& run = engine.recording();
  Trainer& trainer = engine.trainer();
  const StandardFloatMode mode;
  engine.go_to(std::max(run.failure()->onset.value_or(run.end()), run.first()));
  for (int64_t step = trainer.optimizer().steps(); step <= run.end(); ++step) {
    trainer.prepare_step({.batch = run.batch(step)});
    trainer.pass_over_batches();
    const Batch& batch = trainer.pipeline().load();
    const std::vector<RecordOrigin> records = trainer.last_batch();
    const size_t row = std::ranges::find(records, record) - records.begin();
    if (row < records.size()) {
      std::vector<PreviewField> fields;
      for (const Batch::Column& column : batch.columns) {
        if (auto values = trainer.pipeline().show(row, column.spec.name)) {
          fields.push_back({column.spec.name, std::move(*values), column.spec.shape});
        }
      }
      return fields;
    }
    if (run.has_batches()) continue;
    trainer.pipeline().advance();
    if (!trainer.pipeline().skips().batches.empty()) break;
  }
  return {};
}

class EngineRunner : public Runner {
 public:
  EngineRunner(RunnerOptions options, Path run_file)
      : options_(std::move(options)), run_file_(std::move(run_file)) {}

  Traits traits() const override {
    return {.can_replay = true, .tracks_all_state = true, .previews_by_replay = true};
  }

  ReplayOutput replay(const Recording& run, const ReplayerOptions& options) override {
    refuse_program(shell_word(run.path().string()));
    if (options_.pdb) throw Error("--pdb is for a run that a Python script recorded");
    if (options_.gdb || (run.crashed() && options.to.value_or(kEndless) > run.end())) {
      return ChildProcess(child_command(), options_).replay(run, options);
    }
    const bool is_built = engine_ && engine_->recording().path() == run.path() &&
                          engine_->recording().bundle() == run.bundle();
    if (!is_built) engine_.emplace(run, options_);
    ReplayOutput output;
    output.outcome = engine_->replay(keeping_in(output, options));
    return output;
  }

  TrainResult resume(const RunFolder& run, std::optional<int64_t> until) override {
    refuse_program(run.path().string());
    std::optional<RunWriter> writer;
    if (!options_.engine.is_follower()) writer.emplace(RunWriter::open(run.path()));
    RecordedEngine engine(run, options_);
    if (!engine.data_changes().empty()) {
      throw Error(
          "the data changed since this run was recorded: {}. Put the files back, give their "
          "folder with --data, or go on with the new data in a fork: {}",
          engine.data_changes(),
          command_line(
              "fork", run.path(),
              fmt::format("--at {} --out DIR", engine.recording().saved_before(kEndless))));
    }
    if (writer) engine.require_same_records(*writer);
    if (run.snapshots().empty())
      engine.initialize();  // The run was killed before its first snapshot.
    engine.join_team(run.info().data_files);
    if (!writer) {
      engine.follow_leader(run.path());
      return {};
    }
    if (RunInfo info = writer->folder().info(); info.data_folder != engine.data_folder()) {
      info.data_folder = engine.data_folder().string();
      writer->set_info(info);
    }
    return engine.record(std::move(*writer), until);
  }

  TraceOutput trace(const TraceRequest& request) override {
    refuse_program(run_file_.string());
    if (!trace_folder_) trace_folder_.emplace();
    Engine engine(run_file_, options_);
    engine.initialize();
    Tracer tracer(engine.trainer(), {.until = request.until,
                                     .resume_at = request.resume_at,
                                     .save_at = request.save_at,
                                     .folder = trace_folder_->path(),
                                     .requests = options_.requests()});
    Outcome outcome = drive(tracer, engine.trainer());
    return {std::move(outcome), tracer.trace()};
  }

  void check_fork(const Fork& fork) const override {
    for (const RecordOrigin& record : fork.skip_records) {
      if (!record.file.empty()) continue;
      throw Error("--skip-record {}: name the record's file too, as FILE:INDEX", record.index);
    }
  }

  void apply_fork(const Recording& parent, Fork& fork) override {
    RunnerOptions changed = options_;
    changed.changes = changes_with_skips(parent, fork);
    engine_.reset();  // Frees the parent's model before the fork's is built.
    RecordedEngine child(parent, changed);
    child.require_padding_unseen();
    State& state = fork.start.state;
    if (!child.data_changes().empty())
      state = with_offsets_in(child.trainer().pipeline().dataset(), state);
    restore_changed(child.trainer(), state, options_.notify);
    (state = child.trainer().capture()).own_all();
    fork.run_file = child.run_file().resolved();
    fork.info.data_folder = child.data_folder().string();
    if (child.data_changes().empty()) return;
    options_.notify("the fork goes on with other data than its parent had: " +
                    child.data_changes());
    fork.info.data_files = child.fingerprint_data();
  }

  std::optional<Facts> portable_settings(const Recording& run) const override {
    const RunFile run_file = run_file_of(run);
    Facts settings = run_file.values();
    settings["edition"] = std::to_string(static_cast<int>(run_file.settings().edition()));
    std::erase_if(settings, [](const auto& setting) {
      return setting.first.starts_with("snapshot.") || setting.first.starts_with("validation.");
    });
    return settings;
  }

  std::vector<std::string> data_file_names(const Recording& run) const override try {
    if (run.folder() == nullptr) return {};
    const RunFile run_file = run_file_of(run);
    const Settings data = run_file.settings().table("data");
    return Dataset(data, data, options_.engine.data_folder(run.info().data_folder)).names();
  } catch (const Error&) {
    return {};
  }

  std::optional<RecordPreview> preview(const Recording& run) override {
    if (run.crashed()) return std::nullopt;  // Reading the record may be what crashed.
    const RecordOrigin& record = run.failure()->failure.records.front();
    RecordedEngine engine(run, options_);
    return RecordPreview{record, fields_from_engine(engine, record)};
  }

 private:
  void refuse_program(const std::string& path) const {
    if (options_.program.words.empty()) return;
    throw Error("{} was trained from a run file, and needs no command after --", path);
  }

  ProgramCommand child_command() const {
    ProgramCommand command{
        .words = {options_.trainback.string(), "replay", kServedPath},
        .may_use_stdout = options_.program.may_use_stdout && options_.gdb,
        .allows_writes = true};  // The engine writes only to the channel's folder.
    for (const std::string& word : options_.engine.words()) command.words.push_back(word);
    for (const std::string& change : options_.changes) command.words.push_back("--set=" + change);
    return command;
  }

  // The engine reads its skips from the run file, so they become changes to that.
  std::vector<std::string> changes_with_skips(const Recording& parent, const Fork& fork) const {
    std::vector<std::string> changes = fork.changes;
    const RunFile changed = run_file_of(parent, changes);
    const Settings data = changed.settings().table("data");
    std::vector<std::string> records;
    std::ranges::transform(fork.skip_records, std::back_inserter(records), record_text);
    if (!records.empty()) changes.push_back(append_to_list(data, "skip_records", records));
    if (!fork.skip_steps.empty())
      changes.push_back(append_to_list(data, "skip_steps", fork.skip_steps));
    if (changed.values()["seed"] != run_file_of(parent).values()["seed"]) {
      options_.notify(
          "the seed changes nothing here, since the random streams' keys are part of the state");
    }
    return changes;
  }

  RunnerOptions options_;
  Path run_file_;
  std::optional<RecordedEngine> engine_;  // Kept for further replays of the same recording.
  std::optional<isolation::ScratchFolder> trace_folder_;
};

}  // namespace

std::unique_ptr<Runner> make_engine_runner(const RunnerOptions& options, const Path& run_file) {
  return std::make_unique<EngineRunner>(options, run_file);
}

bool serve_engine_replay(const RunnerOptions& options) {
  const std::optional<Channel> channel = Channel::offered();
  if (!channel) return false;
  Channel::claim();
  try {
    ReplayerOptions replayer_options = channel->start_replay();
    replayer_options.before_crash = [&](const Outcome& outcome) {
      channel->send_reply({.outcome = outcome, .if_crashed = true});
    };
    RecordedEngine engine(Recording::open(channel->request().run), options);
    channel->send_reply({.outcome = engine.replay(replayer_options)});
  } catch (const Error& error) {
    channel->send_reply({.error = error.what()});
  }
  return true;
}

}  // namespace trainback::debug
