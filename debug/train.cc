#include "debug/train.h"

#include <fmt/ranges.h>

#include "base/text.h"
#include "debug/open.h"

namespace trainback::debug {
namespace {

// Only the program itself can run these steps, unlike those of kEngineClient.
constexpr const char* kExtendedEngineClient = "extended engine";

void require_unchanged(const Path& folder, RunInfo recorded, const RunInfo& present,
                       Engine& engine) {
  if (recorded.environment.run_file_hash != present.environment.run_file_hash) {
    throw Error("the run file changed since this run began. Put it back, or choose another folder");
  }
  const auto changes =
      describe_changes(recorded.data_files, present.data_folder, engine.trainer().file_names());
  if (!changes.empty()) {
    throw Error(
        "the data changed since this run began: {}. Put the files back, or choose another folder",
        fmt::join(changes, "; "));
  }
  if (renew_times(recorded.data_files, present.data_folder).empty()) return;
  RunWriter writer = RunWriter::open(folder);
  engine.require_same_records(writer);
}

std::optional<Recording> recording_to_replay(const std::optional<Channel>& channel) {
  if (!channel) return std::nullopt;
  const ProgramRequest request = channel->request();
  if (request.task != ProgramRequest::Task::kReplay) return std::nullopt;
  return Recording::open(request.run);
}

}  // namespace

TrainResult train(const TrainOptions& options) {
  if (RunFolder::holds_run(options.out)) {
    throw Error("{} already holds a run. To go on with it: {}", options.out.string(),
                command_line("resume", options.out));
  }
  Engine engine(options.run_file, options.runner);
  engine.require_padding_unseen();
  if (!options.runner.engine.is_follower()) engine.require_intact_data();
  engine.initialize();
  const RunInfo info{.client = std::string(kEngineClient),
                     .environment = engine.describe_environment(),
                     .data_folder = engine.data_folder().string(),
                     .data_files = engine.fingerprint_data()};
  engine.join_team(info.data_files);
  if (options.runner.engine.is_follower()) {
    engine.follow_leader(options.out);
    return {};
  }
  // Installs the signal handlers, so that from the first write on a signal stops the run in order.
  options.runner.requests();
  return engine.record(RunWriter::create(options.out, info, engine.run_file().resolved()),
                       options.until);
}

TrainResult resume(const ResumeOptions& options) {
  if (is_bucket_url(options.run)) WorkingCopy::upload_leftovers(options.run);
  const RunFolder run = open_run(options.run);
  return make_runner(run.info(), options.runner)->resume(run, options.until);
}

TrainResult train_as_program(const TrainAsProgramOptions& options) {
  std::optional<Channel> channel = ProgramSession::claim_channel(options.folder);
  const std::optional<Recording> replayed = recording_to_replay(channel);
  const bool records = !channel || channel->request().task == ProgramRequest::Task::kRecord;
  std::optional<RunInfo> stored;
  if (replayed) stored = replayed->info();
  const Path folder = ProgramSession::recording_folder(options.folder, channel);
  if (records && RunFolder::holds_run(folder)) stored = RunFolder(folder).info();
  const RunFile run_file =
      RunFile::load(options.run_file, {}, stored ? stored->edition : Edition::kLatest);
  Engine engine(run_file, std::filesystem::absolute(options.run_file).parent_path(),
                options.trainer, {.handle_signals = true, .notify = options.notify},
                replayed ? &*replayed : nullptr);
  RunInfo info{.client = kExtendedEngineClient,
               .environment = {.run_file_hash = hash128(bytes_of(run_file.resolved())).hex()},
               .data_folder = engine.data_folder().string()};
  if (records) {
    info.data_files = engine.fingerprint_data();
    if (!stored) {
      engine.require_padding_unseen();
      engine.require_intact_data();
    }
    // The session refuses another client's run.
    if (stored && stored->client == info.client) require_unchanged(folder, *stored, info, engine);
  }
  if (!replayed) engine.initialize();
  return engine.run_as_program(options.folder, info, std::move(channel));
}

}  // namespace trainback::debug
