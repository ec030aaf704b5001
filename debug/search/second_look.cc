#include "debug/search/second_look.h"

#include <algorithm>

#include "replay/probes/non_finite_probe.h"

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

bool has_non_finite_failure(const Outcome& outcome) {
  return outcome.failure && outcome.failure->kind == FailureKind::kNonFinite;
}

bool may_come_from_operator(const Outcome& exact) {
  if (!has_non_finite_failure(exact) || !exact.probe_results.can_show_operators) return false;
  // A model's input may be the work of the script's own operators.
  const std::optional<Explanation>& found = exact.probe_results.explanation;
  return !exact.failure->where.ends_with("the data") || (found && is_in_model_input(*found));
}

void add_explanation(Outcome& exact, const Outcome& second, const Notify& notify) {
  if (!has_non_finite_failure(exact)) return;
  if (!has_non_finite_failure(second) || second.failure->step != exact.failure->step) {
    notify("the step does not fail like that in the second replay, so no operator is named");
    return;
  }
  Failure located = *second.failure;
  if (exact.onset) located.records = exact.failure->records;  // They were traced earlier.
  exact.failure = std::move(located);
  exact.probe_results.explanation = second.probe_results.explanation;
}

}  // namespace

ReplayFunction with_second_look(ReplayFunction replay, Notify notify) {
  return [replay = std::move(replay), notify = std::move(notify)](ReplayerOptions options) {
    ReplayOutput output = replay(options);
    Outcome& exact = output.outcome;
    const bool is_compiled = exact.probe_results.seen_beside_compiled_code.has_value();
    // A failure that has come back with other bits, as on a GPU, is still worth tracing.
    const bool has_left_run = exact.divergence && !has_non_finite_failure(exact);
    if ((!is_compiled && !may_come_from_operator(exact)) || !options.verify || has_left_run ||
        options.probes.find_outliers || exact.status == Status::kInterrupted) {
      return output;
    }
    notify(is_compiled ? "replaying once more without the compiler, to see inside compiled code. "
                         "Values from there may differ from the run's in rounding and in random "
                         "draws"
                       : "replaying once more, to look at each operator");
    options.verify = false;
    options.probes.print.clear();
    options.probes.uncompiled = true;
    if (has_non_finite_failure(exact)) {
      // Each step without the compiler makes it less likely that the failure comes back.
      options.probes.operators_from = exact.failure->step - (is_compiled ? 1 : kStepsTracedBack);
    }
    Outcome second;
    try {
      second = replay(options).outcome;
    } catch (const Error& error) {
      notify(fmt::format("the second replay adds nothing: {}", error.what()));
      return output;
    }
    if (second.status == Status::kInterrupted) return ReplayOutput{second};
    add_explanation(exact, second, notify);
    if (is_compiled && !exact.divergence) {
      add_watched(exact.probe_results.watched, second.probe_results.watched);
      add_stop(exact, second.probe_results);
    }
    return output;
  };
}

}  // namespace trainback::debug
