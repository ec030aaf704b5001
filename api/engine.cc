#include "api/trainback/engine.h"

#include <fmt/ranges.h>

#include <cstring>

#include "api/program_options.h"
#include "engine/data/numbers.h"
#include "engine/train/trainer.h"
#include "replay/dataset_record.h"
#include "replay/signals.h"

namespace trainback {
namespace {

// The command cannot run these steps by itself, as it can those of kEngineClient.
constexpr const char* kClient = "extended engine";
constexpr const char* kRunFileFact = "run file";

void require_unchanged(const RunInfo& recorded, const RunInfo& present, const Trainer& trainer) {
  if (recorded.client != kClient) return;  // The session refuses it.
  const auto run_file = recorded.environment.find(kRunFileFact);
  if (run_file == recorded.environment.end() ||
      run_file->second != present.environment.at(kRunFileFact)) {
    throw Error("the run file changed since this run began. Put it back, or choose another folder");
  }
  const auto changes =
      describe_changes(recorded.data_files, present.data_folder, trainer.file_names());
  if (!changes.empty()) {
    throw Error(
        "the data changed since this run began: {}. Put the files back, or choose another folder",
        fmt::join(changes, "; "));
  }
}

std::optional<Recording> recording_to_replay(const std::optional<Exchange>& exchange) {
  if (!exchange) return std::nullopt;
  const Assignment assignment = exchange->assignment();
  if (assignment.task != Assignment::Task::kReplay) return std::nullopt;
  return Recording::open(assignment.run);
}

}  // namespace

Outcome train(const Path& run_file, const Path& folder, const TrainOptions& options) {
  const Notify notify = or_standard_error(options.notify);
  const RunFile settings = RunFile::load(run_file);
  const Path data = std::filesystem::absolute(run_file).parent_path();
  auto exchange = ProgramSession::claim_exchange(folder);
  const std::optional<Recording> replayed = recording_to_replay(exchange);
  const Path recorded_in = ProgramSession::recording_folder(folder, exchange);
  const bool records = !exchange || exchange->assignment().task == Assignment::Task::kRecord;
  const bool without_files = replayed && replayed->has_batches();
  Trainer trainer(
      settings, data,
      {.compute = {.threads = options.threads},
       .layers = options.layers,
       .stages = options.stages,
       .kept = without_files ? &replayed->bundle()->batches.rbegin()->second : nullptr});
  const RunInfo info{
      .client = kClient,
      .environment = {{kRunFileFact, hash128(std::as_bytes(std::span(settings.resolved()))).hex()}},
      .data_folder = data.string(),
      .data_files =
          records ? fingerprint_files(data, trainer.file_names()) : std::vector<DataFile>()};
  if (records && RunFolder::holds_run(recorded_in)) {
    require_unchanged(RunFolder(recorded_in).info(), info, trainer);
  }
  if (!replayed) trainer.initialize(notify);
  ProgramSession session(folder, trainer,
                         with_this_process({.info = info,
                                            .recording = {.cadence = trainer.cadence(),
                                                          .requests = &signal_requests(),
                                                          .notify = notify}}),
                         std::move(exchange));
  tell_environment_changes(session, notify);

  Recorder* const recorder = session.recorder();
  if (recorder != nullptr) trainer.use_index_in(recorded_in, true);
  while (session.running() && !trainer.finished()) {
    session.begin_step({}, {});
    session.report(trainer.step());
  }
  if (recorder != nullptr) recorder->rebuild_state(trainer);
  return session.finish();
}

std::span<float> floats_of(Field& field, StageContext& context) {
  convert_to_float(context.kernels, field, 1);
  const Bytes old = field.bytes;  // It may be unaligned, or a part of the record.
  const std::span<float> values = field.rewrite<float>(field.count());
  if (!old.empty()) std::memcpy(values.data(), old.data(), old.size());
  return values;
}

}  // namespace trainback
