#include "tools/engine_run.h"

#include <algorithm>

#include "engine/cuda/cuda.h"
#include "replay/cause.h"
#include "replay/signals.h"
#include "replay/team_recording.h"
#include "tools/processes.h"
#include "tools/progress.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

// Whether a pattern can lead out of the folder that it starts from.
bool may_leave_folder(const std::string& pattern) {
  return pattern.find('\\') != std::string::npos || pattern.starts_with('/') ||
         std::ranges::any_of(Path(pattern), [](const Path& part) {
           return part.native().starts_with('.') && part != ".";
         });
}

// A bundle comes from a stranger, so it is the user who says where its files may be.
Path data_folder_of(const Recording& run, const RunFile& run_file, const EngineFlags& flags) {
  if (run.bundle() == nullptr) return flags.data_folder(run.info().data_folder);
  if (run.has_batches()) return {};
  if (!flags.data) {
    throw Error("this bundle holds no records; give the dataset's folder with --data DIR");
  }
  for (const auto& [key, value] : run_file.values()) {
    const bool is_path =
        key.find(".files") != std::string::npos || key.find(".fields") != std::string::npos;
    if (is_path && may_leave_folder(value)) {
      throw Error("the bundle's {} is \"{}\", which leads out of --data; change it with --set", key,
                  value);
    }
  }
  return flags.data_folder({});
}

TrainerOptions with_batches_of(const Recording& run, TrainerOptions options) {
  if (run.has_batches()) options.kept = &run.bundle()->batches.rbegin()->second;
  return options;
}

// Looks closer at a NaN while the trainer is at hand, and keeps what it finds with the run.
void trace_non_finite(const Path& folder, Trainer& trainer, Outcome& outcome) try {
  note(fmt::format("step {} is not finite; replaying to find the cause", outcome.step));
  const Recording run = Recording::open(folder);
  const Rerunner rerun = rerunner_of(run, trainer);
  const Cause cause = trace_cause(run, [&](ReplayOptions options) {
    options.requests = &signal_requests();
    return rerun(options);
  });
  if (!cause.failure.onset || signal_requests().stop_signal != 0) return;
  RunWriter::open(folder).set_failure(cause.failure);
  outcome.failure = cause.failure.failure;
  outcome.onset = cause.failure.onset;
  outcome.findings.explanation = cause.outcome.findings.explanation;
} catch (const Error& error) {
  note(fmt::format("the failure could not be traced further: {}", error.what()));
}

template <class SomeSession>
Outcome drive_with_progress(SomeSession& session, Steppable& client, Trainer& trainer,
                            int64_t stop) {
  Progress progress(
      session.step(),
      [&] { return std::min(static_cast<double>(stop), trainer.estimate_total_steps()); },
      [&] {
        const int64_t epoch = trainer.epoch() + (trainer.pipeline().batch_in_epoch() > 0 ? 1 : 0);
        const auto epochs = trainer.epochs();
        return fmt::format("epoch {}{}", epoch, epochs ? fmt::format("/{}", *epochs) : "");
      });
  return drive(session, client, progress.observer());
}

}  // namespace

void EngineFlags::declare_compute(Arguments& arguments) {
  arguments.count("--threads", "N", threads, "Threads to compute on (default: all cores)");
  arguments.option("--isa", "scalar|avx2|avx512|neon", isa,
                   "The instruction set (default: the fastest)");
  arguments.option("--device", "cpu|cuda", device, "What to compute on (default: cpu)");
}

void EngineFlags::declare(Arguments& arguments, const char* data_help) {
  declare_compute(arguments);
  arguments.option("--data", "DIR", data, data_help);
}

TrainerOptions EngineFlags::trainer_options() const {
  if (device && device != "cpu" && device != "cuda")
    throw Error("--device takes cpu or cuda, not \"{}\"", *device);
  if (threads && (threads < 1 || threads > ThreadPool::kMaxThreads)) {
    throw Error("--threads takes a number from 1 to {}, not {}", ThreadPool::kMaxThreads, *threads);
  }
  if (device == "cuda" && joined_team() != nullptr) {
    throw Error("--device cuda runs in one process; leave out mpirun, or use --device cpu");
  }
  TrainerOptions options;
  options.compute.threads = threads ? static_cast<int>(*threads) : threads_in_team();
  if (isa) options.compute.isa = isa_named(*isa);
  if (device == "cuda") options.compute.open_device = open_cuda;
  return options;
}

Path EngineFlags::data_folder(const Path& fallback) const {
  if (data && !is_folder(*data)) throw Error("--data {}: there is no such folder", *data);
  const Path chosen = data ? Path(*data) : fallback;
  return std::filesystem::weakly_canonical(
      std::filesystem::absolute(chosen.empty() ? "." : chosen));
}

std::vector<std::string> EngineFlags::words() const {
  std::vector<std::string> given;
  if (threads) given.push_back(fmt::format("--threads={}", *threads));
  if (isa) given.push_back("--isa=" + *isa);
  if (device) given.push_back("--device=" + *device);
  if (data) given.push_back("--data=" + *data);
  return given;
}

RunFile run_file_of(const Recording& run, std::span<const std::string> changes) {
  if (!engine_recorded(run)) {
    throw Error(
        "{} was recorded by a program of its own ({}), and only that program can run its steps",
        run.path().string(), run.info().client);
  }
  if (run.folder() != nullptr) return RunFile::load(run.folder()->run_file(), changes);
  return RunFile::parse(run.info().run_file, "the bundle's run file", changes);
}

EngineRun::EngineRun(Recording run, const EngineFlags& flags, std::span<const std::string> changes)
    : run_(std::move(run)),
      run_file_(run_file_of(run_, changes)),
      data_folder_(data_folder_of(run_, run_file_, flags)),
      trainer_(run_file_, data_folder_, with_batches_of(run_, flags.trainer_options())) {
  if (run_.has_batches()) return;
  // A bundle that was made from one with batches lists no files, and has only its journal's hashes.
  if (run_.bundle() != nullptr && run_.info().data_files.empty()) return;
  data_changes_ = find_data_changes(run_.info(), data_folder_, trainer_.file_names());
  if (run_.folder() != nullptr) trainer_.use_index_in(run_.path(), false);
}

void EngineRun::require_recorded_batch(int64_t step) const {
  if (data_changes().empty()) return;
  throw Error(
      "step {}'s batch may not be the recorded one, since the data changed: {}. Put the files "
      "back, or give their folder with --data",
      step, data_changes());
}

Outcome EngineRun::replay(ReplayOptions options) {
  options.requests = &signal_requests();
  options.notify = note;
  const auto replay_stretch = [&] {
    Replayer replayer(run_, trainer_, options);
    return drive_with_progress(replayer, trainer_, trainer_, replayer.to());
  };
  if (data_changes().empty()) return replay_stretch();
  note("the data is not as it was recorded: " + data_changes());
  return replay_on_changed_data(run_, trainer_, options, data_changes_, replay_stretch);
}

Outcome EngineRun::go_to(int64_t step) {
  Outcome outcome =
      replay({.from = run_.is_saved(step) ? std::optional(step) : std::nullopt, .to = step});
  require_reached(outcome, step);
  return outcome;
}

Result record(RunWriter writer, Trainer& trainer, std::optional<int64_t> until) {
  const int64_t stop = until.value_or(kEndless);
  const Path folder = writer.folder().path();
  trainer.use_index_in(folder, true);
  std::optional<Leader> leader;
  if (joined_team() != nullptr) leader.emplace(*joined_team(), trainer, signal_requests());
  Steppable& client = leader ? static_cast<Steppable&>(*leader) : trainer;
  std::optional<Recorder> recorder(std::in_place, std::move(writer), client,
                                   RecordOptions{.cadence = trainer.cadence(),
                                                 .until = stop,
                                                 .requests = &signal_requests(),
                                                 .notify = note,
                                                 .helpers = leader ? &*leader : nullptr});
  if (recorder->step() > 0) {
    note(fmt::format("{} at state {}",
                     trainer.finished() ? "the run is already complete," : "going on",
                     recorder->step()));
  }
  Outcome outcome = drive_with_progress(*recorder, client, trainer, stop);
  recorder.reset();
  if (leader) leader->dismiss();
  leave_team(trainer);
  if (const int64_t skipped = trainer.pipeline().skipped_count(); skipped > 0)
    note(fmt::format("bad records were skipped {} times; `trainback records RUN.toml` lists them",
                     skipped));
  if (outcome.failure && outcome.failure->kind == FailureKind::kNonFinite) {
    trace_non_finite(folder, trainer, outcome);
  }
  Result result = recording_result(outcome, folder);
  if (outcome.status == Status::kOk && !trainer.finished()) {
    result.text += fmt::format("To go on: {}\n", command_line("resume", folder));
  }
  return result;
}

}  // namespace trainback
