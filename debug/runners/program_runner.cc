// The Runner for a program with a loop of its own.
#include <algorithm>

#include "base/bucket.h"
#include "base/text.h"
#include "debug/runners/child_process.h"
#include "debug/runners/runner.h"
#include "debug/runners/shortcuts.h"
#include "replay/verify/launches.h"
#include "replay/verify/portability.h"
#include "replay/verify/record_facts.h"

namespace trainback::debug {
namespace {

// A program's batch has its records along the first axis of its arrays.
std::vector<PreviewField> fields_from_batch(const State& batch, const RecordOrigin& record) {
  const auto indices = batch.vector<int64_t>(kIndicesEntry);
  const size_t row = std::ranges::find(indices, record.index) - indices.begin();
  std::vector<PreviewField> fields;
  for (const auto& [path, entry] : batch.entries()) {
    if (row == indices.size() || path.starts_with('@') || entry.shape.empty() ||
        entry.shape.front() != std::ssize(indices)) {
      continue;
    }
    const size_t size = entry.bytes.size() / indices.size();
    fields.push_back({path,
                      {entry.dtype, Shape(entry.shape.begin() + 1, entry.shape.end()),
                       entry.bytes.subspan(row * size, size), entry.owner}});
  }
  return fields;
}

std::string hint_for(const Divergence& divergence, const Environment& recorded,
                     const ProbeRequest& probes) {
  if (divergence.message.starts_with("--print")) return "";  // The script has found the cause.
  if (!probes.print.empty()) return ". An expression may have changed the run: try without --print";
  if (made_by_record(recorded)) return ". If it is unchanged, " + hidden_state_hint(recorded);
  return ". If the program is unchanged, it may keep state that is not tracked: `trainback check` "
         "looks for it";
}

class ProgramRunner : public Runner {
 public:
  explicit ProgramRunner(RunnerOptions options)
      : options_(std::move(options)), replays_(options_.notify) {}

  Traits traits() const override { return {.can_replay = is_named()}; }

  ReplayOutput replay(const Recording& run, const ReplayerOptions& options) override {
    if (!is_named()) {
      throw Error(
          "{} was recorded by a program ({}), and only that program can run its steps: name it "
          "after "
          "--, as in `{}`",
          shell_word(run.path().string()), run.info().client,
          command_line("replay", run.path(), "", {"python", "train.py"}));
    }
    if (!options_.changes.empty() || !options_.engine.words().empty()) {
      throw Error(
          "--set, --threads, --isa, --device and --data apply only to the engine; give your "
          "program its own options after --");
    }
    // A bundle that is only in memory has no path. Any word will do, since a replay records
    // nothing.
    ChildProcess child(command_for(run.path().empty() ? "bundle" : run.path()), options_);
    ReplayOutput output = replays_.replay(child, run, options);
    if (auto& divergence = output.outcome.divergence; divergence && divergence->records.empty()) {
      divergence->message += hint_for(*divergence, run.info().environment, options.probes);
    }
    return output;
  }

  TrainResult resume(const RunFolder& run, std::optional<int64_t> until) override {
    if (!is_named()) {
      throw Error("{} was recorded by a program of its own ({}); name that after --, as in `{}`",
                  run.path().string(), run.info().client,
                  command_line("resume", run.path(), "", {"python", "train.py"}));
    }
    if (const std::vector<std::string> flags = options_.engine.words(); !flags.empty()) {
      throw Error("{} applies only to the engine; give your program its own options after --",
                  flags.front());
    }
    ChildProcess child(command_for(run.path()), options_);
    if (run.info().fork) child.keep_files_older_than(absolute_path(run.path()));
    if (auto settings = record_settings_of(Recording::despite_damage(run, options_.notify))) {
      child.use_recorder(std::move(*settings));
    }
    const ChildProcess::Ending ending = child.run(
        {.task = ProgramRequest::Task::kRecord, .run = absolute_path(run.path()), .to = until},
        launch_at(run.info(), kEndless).environment);
    if (ending.reply) return {ending.reply->outcome};
    const Recording left(RunFolder(run.path()));
    if (!left.crashed() || !left.failure()) return {child.interrupted_or_throw(ending)};
    return {{.status = Status::kFailed, .step = left.end(), .failure = left.failure()->failure}};
  }

  TraceOutput trace(const TraceRequest& request) override {
    if (!tracing_) tracing_.emplace(options_.program, options_);
    Environment environment;
    if (options_.program.checks_portable) environment.facts[kPortableFact] = "";
    if (options_.program.checks_under_record) {
      if (entropy_.empty()) entropy_ = new_entropy();
      RecordSettings settings{.folder = tracing_->folder() / "run", .entropy = entropy_};
      if (request.resume_at) {
        settings.route = route_in(traced_state_file(tracing_->folder(), *request.resume_at));
      }
      tracing_->use_recorder(std::move(settings));
      environment.hash_seed = hash_seed_from(entropy_);
    }
    const ChildProcess::Ending ending =
        tracing_->run({.task = ProgramRequest::Task::kTrace,
                       .from = request.resume_at,
                       .to = request.until,
                       .save_at = request.save_at,
                       .probes = {.operators_from = request.list_operators_from,
                                  .list_operators = request.list_operators_from.has_value()}},
                      environment);
    if (!ending.reply) return {tracing_->interrupted_or_throw(ending)};
    const ProgramReply& reply = *ending.reply;
    return {reply.outcome, reply.trace, reply.hash_seed, reply.untracked};
  }

  void check_fork(const Fork& fork) const override {
    if (!fork.changes.empty()) {
      throw Error(
          "--set is for a run file. Fork without it, and give the program its new settings: {}",
          command_line("resume", fork.folder, "", {"COMMAND"}));
    }
  }

  // The program reads its skips from the fork's origin when it starts.
  void apply_fork(const Recording& /*parent*/, Fork& /*fork*/) override {}

  std::optional<Facts> portable_settings(const Recording& /*run*/) const override { return {}; }
  std::vector<std::string> data_file_names(const Recording& /*run*/) const override { return {}; }

  std::optional<RecordPreview> preview(const Recording& run) override {
    const std::vector<RecordOrigin>& blamed = run.failure()->failure.records;
    const auto kept = run.folder() != nullptr ? run.folder()->failing_batch() : std::nullopt;
    const State* batch = kept ? &kept->state : run.batch(run.end());
    if (batch == nullptr || !batch->entries().contains(kIndicesEntry))
      return RecordPreview{blamed.front()};
    const bool blames_whole_batch =
        blamed.size() > 1 && batch->vector<int64_t>(kIndicesEntry).size() == blamed.size();
    if (blames_whole_batch) return std::nullopt;
    return RecordPreview{blamed.front(), fields_from_batch(*batch, blamed.front())};
  }

 private:
  bool is_named() const { return !options_.program.words.empty(); }

  ProgramCommand command_for(const Path& run) const {
    ProgramCommand command = options_.program;
    std::ranges::replace(command.words, "{}", run.string());
    return command;
  }

  RunnerOptions options_;
  ShortcutReplays replays_;
  std::string entropy_;                  // Of all traces under the recorder.
  std::optional<ChildProcess> tracing_;  // One for all traces, since its folder holds their states.
};

}  // namespace

std::unique_ptr<Runner> make_program_runner(const RunnerOptions& options) {
  return std::make_unique<ProgramRunner>(options);
}

}  // namespace trainback::debug
