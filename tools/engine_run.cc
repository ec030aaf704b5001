#include "tools/engine_run.h"

#include <algorithm>

#include "engine/cuda/cuda.h"
#include "replay/dataset_record.h"
#include "tools/progress.h"
#include "tools/signals.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

constexpr size_t kChangesListed = 8;

RunFile load_run_file(const RunFolder& run, std::span<const std::string> changes) {
  if (run.info().client != kEngineClient) {
    throw Error(
        "{} was recorded by a program of its own ({}), and only that program can run its steps",
        run.path().string(), run.info().client);
  }
  return RunFile::load(run.run_file(), changes);
}

std::string summarize(const std::vector<std::string>& changes) {
  std::string text;
  for (size_t i = 0; i < std::min(kChangesListed, changes.size()); ++i)
    text += (i > 0 ? "; " : "") + changes[i];
  if (changes.size() > kChangesListed)
    text += fmt::format("; and {} more", changes.size() - kChangesListed);
  return text;
}

template <class SomeSession>
Outcome drive_with_progress(SomeSession& session, Trainer& trainer, int64_t stop) {
  Progress progress(
      session.step(),
      [&] { return std::min(static_cast<double>(stop), trainer.estimate_total_steps()); },
      [&] {
        const int64_t epoch = trainer.epoch() + (trainer.pipeline().batch_in_epoch() > 0 ? 1 : 0);
        const auto epochs = trainer.epochs();
        return fmt::format("epoch {}{}", epoch, epochs ? fmt::format("/{}", *epochs) : "");
      });
  return drive(session, trainer, progress.observer());
}

}  // namespace

void EngineFlags::declare_compute(Arguments& arguments) {
  arguments.count("--threads", "N", threads, "Threads to compute on (default: all cores)");
  arguments.option("--isa", "NAME", isa, "scalar, avx2, avx512 or neon (default: the fastest)");
  arguments.option("--device", "NAME", device, "cpu (the default) or cuda");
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
  TrainerOptions options;
  if (threads) options.compute.threads = static_cast<int>(*threads);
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

EngineRun::EngineRun(RunFolder run, const EngineFlags& flags, std::span<const std::string> changes)
    : run_(std::move(run)),
      run_file_(load_run_file(run_, changes)),
      data_folder_(flags.data_folder(run_.info().data_folder)),
      trainer_(run_file_, data_folder_, flags.trainer_options()),
      data_changes_(summarize(
          describe_changes(run_.info().data_files, data_folder_, trainer_.file_names()))) {
  trainer_.use_index_in(run_.path(), false);
}

Outcome EngineRun::replay_stretch(const ReplayOptions& options) {
  Replayer replayer(run_, trainer_, options);
  return drive_with_progress(replayer, trainer_, replayer.to());
}

Outcome EngineRun::replay(ReplayOptions options) {
  options.requests = &signal_requests();
  options.notify = note;
  if (data_changes_.empty()) return replay_stretch(options);

  note("the data is not as it was recorded: " + data_changes_);
  if (!options.verify) return replay_stretch(options);
  Outcome outcome;
  if (!std::ranges::equal(trainer_.file_names(), run_.info().data_files, {}, {}, &DataFile::name)) {
    // The cursor counts files, so with other ones no state can be restored.
    outcome.divergence = Divergence{0, Divergence::Cause::kData,
                                    "the data changed at step 0: the files are other ones"};
  } else {
    outcome = replay_stretch(options);
    // A stretch with an end of its own is judged by itself. The run as a whole is not what it was.
    if (outcome.status == Status::kInterrupted || (options.to && !outcome.divergence))
      return outcome;
  }
  blame_data(outcome);
  return outcome;
}

void EngineRun::blame_data(Outcome& outcome) {
  std::optional<Divergence> found = outcome.divergence;
  if (!found) found = find_changed_batch(run_, trainer_, &signal_requests());
  Divergence divergence = found.value_or(Divergence{
      outcome.step, Divergence::Cause::kData,
      fmt::format("the data changed, though not in any batch up to step {}", outcome.step)});
  divergence.message += fmt::format(" ({})", data_changes_);
  const bool same_failure =
      outcome.failure && outcome.reproduced && outcome.reproduced != Reproduced::kNo;
  outcome = {.status = Status::kDiverged,
             .step = divergence.step,
             .failure = outcome.failure,
             .reproduced = same_failure ? Reproduced::kSameFailure : Reproduced::kNo,
             .verified_steps = outcome.divergence ? outcome.verified_steps : std::nullopt,
             .divergence = divergence};
}

Outcome EngineRun::go_to(int64_t step) {
  const std::vector<SnapshotListing> snapshots = run_.snapshots();
  const bool saved = std::ranges::count(snapshots, step, &SnapshotListing::step) > 0;
  Outcome outcome = replay({.from = saved ? std::optional(step) : std::nullopt, .to = step});
  require_reached(outcome, step);
  return outcome;
}

Result record(RunWriter writer, Trainer& trainer, std::optional<int64_t> until) {
  const int64_t stop = until.value_or(kEndless);
  trainer.use_index_in(writer.folder().path(), true);
  Recorder recorder(std::move(writer), trainer,
                    {.cadence = trainer.cadence(),
                     .until = stop,
                     .requests = &signal_requests(),
                     .notify = note});
  if (recorder.step() > 0) {
    note(fmt::format("{} at state {}",
                     trainer.finished() ? "the run is already complete," : "going on",
                     recorder.step()));
  }
  const Outcome outcome = drive_with_progress(recorder, trainer, stop);
  Result result = recording_result(outcome, recorder.folder().path());
  if (const int64_t skipped = trainer.pipeline().skipped_count(); skipped > 0)
    note(fmt::format("bad records were skipped {} times; `trainback records RUN.toml` lists them",
                     skipped));
  if (outcome.status == Status::kOk && !trainer.finished()) {
    result.text += fmt::format("To go on: trainback resume {}\n",
                               shell_word(recorder.folder().path().string()));
  }
  return result;
}

}  // namespace trainback
