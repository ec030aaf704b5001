#include "debug/runners/shortcuts.h"

#include <algorithm>

#include "debug/runners/replay_cache.h"
#include "replay/probes/non_finite_probe.h"

namespace trainback::debug {
namespace {

// What these show begins where the replay does, so they start where they always would.
bool shows_every_step(const ProbeRequest& probes) {
  return !probes.watch.empty() || !probes.print.empty() || !probes.break_when.empty() ||
         probes.digests || probes.find_outliers;
}

bool is_for_failure_alone(const Recording& run, const ReplayerOptions& options) {
  const int64_t failing = run.end();
  return (run.failure() || run.crashed()) && options.from.value_or(failing) == failing &&
         options.to.value_or(kEndless) > failing && !shows_every_step(options.probes);
}

// The latest state at which the replay could start without showing less.
std::optional<int64_t> latest_start(const Recording& run, const ReplayerOptions& options) {
  if (options.from) return options.from;
  if (!options.probes.keep_states.empty()) return std::ranges::min(options.probes.keep_states);
  if (!is_for_failure_alone(run, options)) return std::nullopt;
  const bool is_nan = run.failure() && run.failure()->failure.kind == FailureKind::kNonFinite;
  return std::max(run.first(), run.end() - (is_nan ? kStepsTracedBack : 0));
}

}  // namespace

void ShortcutReplays::tell_once(const std::string& note) {
  if (std::ranges::count(told_, note) == 0) notify_(told_.emplace_back(note));
}

std::optional<ReplayOutput> ShortcutReplays::try_from(const Shortcut& start, ChildProcess& child,
                                                      const Recording& run,
                                                      ReplayerOptions options) {
  const auto known = has_held_.find(start.file);
  if (known != has_held_.end() ? !known->second : start.is_rewound && !options.verify) return {};
  if (!start.is_rewound) {
    tell_once(fmt::format("starting at state {}, which an earlier replay has cached", start.step));
  }
  options.shortcut = start;
  options.from = options.from.value_or(start.step);
  std::string cause;
  try {
    ReplayOutput output = child.replay(run, options);
    cause = shortfall_of(start, output.outcome, options.verify);
    if (options.verify || !cause.empty()) has_held_[start.file] = cause.empty();
    if (cause.empty()) return output;
  } catch (const Error& error) {
    if (!options.verify) throw;
    has_held_[start.file] = false;  // If the error lies elsewhere, the next try has it too.
    cause = error.what();
  }
  notify_(fmt::format("the replay goes further back than the {} state {}, since from there {}",
                      start.is_rewound ? "rewound" : "cached", start.step, cause));
  return {};
}

ReplayOutput ShortcutReplays::replay(ChildProcess& child, const Recording& run,
                                     ReplayerOptions options) {
  const std::optional<int64_t> latest = latest_start(run, options);
  if (run.folder() == nullptr || !latest || run.info().environment.processes) {
    return child.replay(run, options);
  }
  const bool hands_on_states = !options.probes.keep_states.empty() || options.probes.digests;
  const bool takes_one_step =
      is_for_failure_alone(run, options) && !hands_on_states && !run.is_saved(run.end());
  if (const auto rewound = takes_one_step ? run.rewound_state() : std::nullopt) {
    if (auto output = try_from(*rewound, child, run, options)) return std::move(*output);
  }
  const ReplayCache cache(run);
  if (options.verify && options.probes.print.empty() && cache.has_room(child.folder())) {
    options.cache_at = latest;
  }
  const auto cached = cache.find(*latest, hands_on_states);
  std::optional<ReplayOutput> output =
      cached ? try_from(*cached, child, run, options) : std::nullopt;
  if (!output && takes_one_step && !run.rewound_state()) {
    tell_once(fmt::format(
        "the state before step {} was not saved, so the replay starts at an earlier snapshot",
        run.end()));
  }
  if (!output) output = child.replay(run, options);
  for (const bool is_from_same_program : {true, false}) {
    const Path file = Channel(child.folder()).file_to_cache(is_from_same_program);
    if (path_exists(file)) cache.add(file, *latest, is_from_same_program);
  }
  return std::move(*output);
}

}  // namespace trainback::debug
