#include "api/trainback/loop.h"

#include "api/notices.h"
#include "replay/program/program_session.h"
#include "replay/verify/launches.h"
#include "replay/verify/session.h"

namespace trainback {

namespace {

// A C++ loop may keep state that it does not capture. After a kill, start early enough to have
// steps to compare.
std::optional<int64_t> snapshot_to_start_from(const Path& folder) {
  if (is_bucket_url(folder)) WorkingCopy::upload_leftovers(folder);
  if (!RunFolder::holds_run(folder)) return std::nullopt;
  const Recording run = Recording::despite_damage(RunFolder(folder), [](const std::string&) {});
  return run.marker() ? snapshot_with_steps_to_compare(run) : std::nullopt;
}

}  // namespace

Run::Run(const std::filesystem::path& folder, Client& client, const RunOptions& options) {
  const Notify notify = or_standard_error(options.notify);
  std::optional<Channel> channel = ProgramSession::claim_channel(folder);
  const bool records = !channel || channel->request().task == ProgramRequest::Task::kRecord;
  const RestartOptions restart{
      .accept = options.on_change == OnChange::kAccept,
      .from = records ? snapshot_to_start_from(ProgramSession::recording_folder(folder, channel))
                      : std::nullopt,
      .arithmetic = Arithmetic::kOnTheSameMachine,
      .launch = Launch{.settings = options.settings}};
  session_ = std::make_unique<ProgramSession>(
      folder, client,
      with_this_process(
          {.info = {.client = options.name},
           .recorder = {.cadence = options.cadence,
                        .requests = options.handle_signals ? &signal_requests() : nullptr,
                        .notify = notify,
                        .restart = restart}}),
      std::move(channel));
  session_->report_environment_changes(notify);
  if (const Recorder* recorder = session_->recorder()) {
    const Facts recorded = launch_at(recorder->folder().info(), kEndless).settings;
    session_->check_start(differing_settings(recorded, options.settings, kWasAndIs), {});
  }
}

Run::~Run() = default;

int64_t Run::step() const { return session_->step(); }
bool Run::running() const { return session_->running(); }
void Run::report(StepReport report) { session_->report(std::move(report)); }
Outcome Run::finish() { return session_->finish(); }
const StepOptions& Run::step_options() const { return session_->step_options(); }
const Skips& Run::skips() const { return session_->skips(); }

void Run::begin_step(const JournalEntry& entry, std::span<const RecordOrigin> records) {
  session_->begin_step(entry, records);
}

void Run::keep_batch(const State& batch, std::span<const RecordOrigin> records) {
  session_->keep_batch(batch, records);
}

}  // namespace trainback
