#include "api/trainback/loop.h"

#include "api/notices.h"
#include "replay/signals.h"

namespace trainback {

Run::Run(const std::filesystem::path& folder, Client& client, const RunOptions& options) {
  const Notify notify = or_standard_error(options.notify);
  session_ = std::make_unique<ProgramSession>(
      folder, client,
      ProgramOptions{
          .info = {.client = options.name},
          .recording = {.cadence = options.cadence,
                        .requests = options.handle_signals ? &signal_requests() : nullptr,
                        .notify = notify}});
  tell_environment_changes(*session_, notify);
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
