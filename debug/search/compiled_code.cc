#include "debug/search/compiled_code.h"

#include <algorithm>

namespace trainback::debug {
namespace {

// What the exact replay has seen stays as it is.
void add_watched(std::vector<WatchedStep>& exact, const std::vector<WatchedStep>& uncompiled) {
  for (WatchedStep& step : exact) {
    const auto same = std::ranges::lower_bound(uncompiled, step.step, {}, &WatchedStep::step);
    if (same == uncompiled.end() || same->step != step.step) continue;
    for (const TensorSummary& tensor : same->tensors) {
      if (std::ranges::count(step.tensors, tensor.name, &TensorSummary::name) == 0) {
        step.tensors.push_back(tensor);
      }
    }
    std::ranges::sort(step.tensors, {}, &TensorSummary::name);
  }
}

// The exact replay has judged the conditions on what it could see.
void add_stop(Outcome& exact, const ProbeResults& uncompiled) {
  const std::optional<Break>& stop = uncompiled.stop;
  ProbeResults& results = exact.probe_results;
  if (!stop || stop->step >= exact.step ||
      std::ranges::count(*results.seen_beside_compiled_code, stop->name) > 0 ||
      stop->name.find('/') == std::string::npos) {
    return;
  }
  results.stop = stop;
  results.batches[stop->step] = uncompiled.batches.at(stop->step);
  results.explanation.reset();
  std::erase_if(results.watched, [&](const WatchedStep& it) { return it.step > stop->step; });
  exact = {.step = stop->step, .probe_results = std::move(results)};
}

void add_explanation(Outcome& exact, const Outcome& uncompiled, const Notify& notify) {
  if (!exact.failure || exact.failure->kind != FailureKind::kNonFinite) return;
  if (uncompiled.failure && uncompiled.failure->kind == FailureKind::kNonFinite &&
      uncompiled.failure->step == exact.failure->step) {
    exact.failure = uncompiled.failure;
    exact.probe_results.explanation = uncompiled.probe_results.explanation;
  } else {
    notify("uncompiled, the step does not fail like that, so no place in compiled code is named");
  }
}

}  // namespace

ReplayFunction seeing_into_compiled_code(ReplayFunction replay, Notify notify) {
  return [replay = std::move(replay), notify = std::move(notify)](ReplayerOptions options) {
    ReplayOutput output = replay(options);
    Outcome& exact = output.outcome;
    if (!exact.probe_results.seen_beside_compiled_code || !options.verify || exact.divergence ||
        options.probes.find_outliers || exact.status == Status::kInterrupted) {
      return output;
    }
    notify(
        "replaying once more without the compiler, to see inside compiled code. Values from there "
        "may differ from the run's in rounding and in random draws");
    options.verify = false;
    options.probes.print.clear();
    options.probes.uncompiled = true;
    const Outcome uncompiled = replay(options).outcome;
    if (uncompiled.status == Status::kInterrupted) return ReplayOutput{uncompiled};
    add_watched(exact.probe_results.watched, uncompiled.probe_results.watched);
    add_explanation(exact, uncompiled, notify);
    add_stop(exact, uncompiled.probe_results);
    return output;
  };
}

}  // namespace trainback::debug
