#include "api/trainback/loop.h"

#include "api/program_options.h"
#include "replay/launches.h"
#include "replay/signals.h"

namespace trainback {

namespace {

// Nothing tells whether the loop keeps state that it does not capture, so after a kill there have
// to be steps to compare.
std::optional<int64_t> snapshot_to_start_from(const Path& folder) {
  if (!RunFolder::holds_run(folder)) return std::nullopt;
  const Recording run = Recording::despite_damage(RunFolder(folder), [](const std::string&) {});
  return run.marker() ? snapshot_with_steps_to_compare(run) : std::nullopt;
}

}  // namespace

Run::Run(const std::filesystem::path& folder, Client& client, const RunOptions& options) {
  const Notify notify = or_standard_error(options.notify);
  std::optional<Exchange> exchange = ProgramSession::claim_exchange(folder);
  const RestartOptions restart{
      .accept = options.on_change == OnChange::kAccept,
      .from = snapshot_to_start_from(ProgramSession::recording_folder(folder, exchange)),
      .arithmetic = Arithmetic::kOnTheSameMachine,
      .launch = Launch{.settings = options.settings}};
  session_ = std::make_unique<ProgramSession>(
      folder, client,
      with_this_process(
          {.info = {.client = options.name},
           .recording = {.cadence = options.cadence,
                         .requests = options.handle_signals ? &signal_requests() : nullptr,
                         .notify = notify,
                         .restart = restart}}),
      std::move(exchange));
  tell_environment_changes(*session_, notify);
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
