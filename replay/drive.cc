#include "replay/drive.h"

namespace trainback {
namespace {

void run_steps(Session& session, Steppable& client, const StepObserver& observe) {
  auto* const recorder = dynamic_cast<Recorder*>(&session);
  while (session.running() && !client.finished()) {
    if (recorder != nullptr) recorder->begin_step({}, {});
    StepReport report = client.step();
    if (observe && !report.failure) observe(session.step() + 1, report.entry);
    session.report(std::move(report));
  }
}

}  // namespace

Outcome drive(Recorder& recorder, Steppable& client, const StepObserver& observe) {
  run_steps(recorder, client, observe);
  recorder.rebuild_state(client);
  return recorder.finish();
}

Outcome drive(Replayer& replayer, Steppable& client, const StepObserver& observe) {
  run_steps(replayer, client, observe);
  return replayer.finish();
}

std::optional<Divergence> find_changed_batch(const Recording& run, Steppable& client,
                                             Requests* requests) {
  if (run.saved_steps().empty()) return std::nullopt;
  Replayer replayer(run, client, {.from = run.first(), .requests = requests});
  for (int64_t step = replayer.step(); replayer.running() && !client.finished(); ++step) {
    const JournalEntry* recorded = replayer.recorded_step(step);
    const auto replayed = recorded != nullptr ? client.step_data_only() : std::nullopt;
    if (!replayed) break;
    if (auto divergence = compare_data(step, *recorded, *replayed, client)) return divergence;
  }
  return std::nullopt;
}

}  // namespace trainback
