#include "debug/bundle.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "debug/open.h"
#include "debug/search/rows.h"
#include "debug/search/second_look.h"
#include "debug/sharing.h"
#include "engine/data/blank_rows.h"
#include "replay/privacy/redaction.h"
#include "replay/privacy/script_state.h"
#include "replay/record/stored_bundle.h"
#include "replay/verify/launches.h"

namespace trainback::debug {
namespace {

// A replay from state 0 may take as long as the run did, so only its beginning is tried.
constexpr double kSecondsTried = 10;

void take_by_replay(BundleResult& made, int64_t from, const Recording& recording, Runner& runner,
                    const BundleOptions& options) {
  Bundle& bundle = made.bundle;
  const auto replay_from = [&](int64_t state) {
    return runner.replay(recording,
                         {.from = state,
                          .to = bundle.end + (bundle.failure ? 1 : 0),
                          .probes = {.keep_states = {state}, .keep_batches = !options.no_data}});
  };
  ReplayOutput taken = replay_from(from);
  // A process that stands in for one rank has no exact state but the saved one.
  if (taken.outcome.failure && !taken.outcome.divergence && !taken.states.contains(from) &&
      recording.info().environment.processes) {
    from = recording.saved_before(from);
    taken = replay_from(from);
  }
  if (taken.outcome.step != bundle.end + 1 || taken.outcome.divergence) {
    require_reached(taken.outcome, bundle.end);
  }
  if (!taken.states.contains(from)) throw Error("the replay did not reach state {}", from);
  bundle.start = std::move(taken.states.at(from));
  // A step that fails while reading its batch has no batch to keep, so its replay needs the
  // dataset.
  if (!bundle.failure || taken.batches.contains(bundle.end))
    bundle.batches = std::move(taken.batches);
  made.outcome = std::move(taken.outcome);
}

[[noreturn]] void refuse_without_data(const Recording& recording,
                                      const std::vector<std::string>& held, std::string_view why) {
  throw Error("cannot bundle without data: the state may hold records in {}, and {}. {}",
              fmt::join(held, ", "), why,
              recording.bundle() != nullptr ? "Make the bundle from the run's folder"
                                            : "Leave out --no-data if the records may be shared");
}

// If the bundle's state may hold records, starts the bundle at the run's first state instead, and
// leaves out what the script can recreate there. Returns the parts that may have held records.
std::vector<std::string> start_without_records(Bundle& bundle, const Recording& recording,
                                               const Notify& notify) {
  std::vector<std::string> held = parts_with_records(bundle.start.state);
  if (held.empty()) return held;
  const int64_t first = recording.first();
  for (const int64_t changed : changed_steps(recording.info())) {
    if (changed <= first || changed > bundle.start.step) continue;
    refuse_without_data(
        recording, held,
        fmt::format("no replay leads there from state {}, since the run was changed at step {}",
                    first, changed));
  }
  std::optional<Snapshot> start = recording.load_nearest(first, notify);
  if (!start) refuse_without_data(recording, held, "the first snapshot is damaged");
  const std::vector<std::string> held_at_first = parts_with_records(start->state);
  if (first > 0 && !held_at_first.empty()) {
    refuse_without_data(
        recording, held,
        fmt::format("the script can recreate those only from state 0, while {} starts at state {}",
                    recording.path().string(), first));
  }
  if (first < bundle.start.step) {
    notify(fmt::format("state {} may hold records in {}, so the bundle starts at state {}",
                       bundle.start.step, fmt::join(held, ", "), first));
  }
  bundle.start = std::move(*start);
  bundle.start.state = left_to_script(bundle.start.state, held_at_first);
  bundle.withheld = held_at_first;
  return held;
}

// A setting is named by its path in the state, and so by the keys of a dict that holds records.
void drop_settings_under(const std::vector<std::string>& parts, RunInfo& info) {
  for (Launch& launch : info.launches) {
    std::erase_if(launch.settings, [&](const auto& setting) {
      return std::ranges::any_of(parts, [&](const std::string& part) {
        return (setting.first + "/").starts_with(part + "/");
      });
    });
  }
}

// What was withheld from a bundle is still missing in another that starts at the same state.
void list_withheld(Bundle& bundle, const Recording& recording, const BundleOptions& options) {
  std::vector<std::string>& paths = bundle.withheld;
  const auto add = [&](const std::vector<std::string>& more) {
    paths.insert(paths.end(), more.begin(), more.end());
  };
  if (options.no_data) add(blank_rows(bundle.start.state));
  if (recording.bundle() != nullptr && recording.first() == bundle.start.step) {
    add(recording.bundle()->withheld);
  }
  std::ranges::sort(paths);
  paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
}

// Returns whether the batch has shrunk.
bool minimize(Bundle& bundle, const Outcome& whole, const ReplayFunction& replay,
              const Notify& notify) {
  const int64_t step = bundle.end;
  if (!bundle.failure || !whole.failure ||
      whole.probe_results.batches.at(whole.failure->step).empty()) {
    notify("the bundle is not minimized: that needs a reproduced failure with its records");
    return false;
  }
  const Failure& wanted = *whole.failure;
  const std::vector<RecordOrigin>& batch = whole.probe_results.batches.at(wanted.step);
  std::vector<size_t> blamed;
  for (size_t row = 0; row < batch.size(); ++row) {
    if (std::ranges::count(wanted.records, batch[row]) > 0) blamed.push_back(row);
  }
  std::optional<ReplayOutput> smallest;
  fewest_rows(batch.size(), blamed, [&](const std::vector<size_t>& rows) {
    ReplayOutput tried =
        replay({.verify = false, .probes = {.keep_batches = true, .rows = {{step, rows}}}});
    if (tried.outcome.status == Status::kInterrupted) throw Error("the search was interrupted");
    if (!fails_alike(tried.outcome, wanted) || !tried.batches.contains(step)) return false;
    smallest = std::move(tried);
    return true;
  });
  if (!smallest && batch.size() > 1) {
    notify("the bundle is not minimized: no smaller batch fails in the same way");
  }
  if (!smallest) return false;
  bundle.minimized = true;
  bundle.batches[step] = smallest->batches.at(step);
  bundle.failure->entry = {};  // The recorded hashes are of the whole batch.
  Failure& failure = bundle.failure->failure = *smallest->outcome.failure;
  if (bundle.failure->onset && failure.records.empty()) failure.records = wanted.records;
  return true;
}

std::optional<Divergence> try_replay(const Bundle& bundle, Runner& runner) {
  const Outcome tried = runner.replay(Recording(bundle), {.seconds = kSecondsTried}).outcome;
  if (tried.status == Status::kInterrupted) throw Error("the bundle's replay was interrupted");
  return tried.divergence;
}

// Throws unless the script recreates the parts in `held`, which the bundle leaves out.
void require_script_recreates(const Bundle& bundle, const Recording& recording,
                              const std::vector<std::string>& held, Runner& runner) {
  const std::optional<Divergence> divergence = try_replay(bundle, runner);
  if (!divergence) return;
  refuse_without_data(recording, held,
                      fmt::format("the script does not recreate the same values from state {}: {}",
                                  bundle.start.step, divergence->message));
}

// Throws if the steps need a masked text, as they do one that only resembles a credential.
void mask_secrets(Bundle& bundle, Runner& runner, const BundleOptions& options) {
  MaskedState masked =
      with_secrets_masked(bundle.start.state, Secrets(options.runner.program.words));
  if (masked.paths.empty()) return;
  bundle.start.state = std::move(masked.state);
  std::set<std::string> withheld(bundle.withheld.begin(), bundle.withheld.end());
  withheld.insert(masked.paths.begin(), masked.paths.end());
  bundle.withheld.assign(withheld.begin(), withheld.end());
  // Whoever replays the bundle has other credentials, and so reaches states with other digests.
  if (masked.has_other_digest) {
    std::erase_if(bundle.journal.digests,
                  [&](const auto& digest) { return digest.first > bundle.start.step; });
  }
  if (!runner.traits().can_replay) return;
  if (const std::optional<Divergence> divergence = try_replay(bundle, runner)) {
    throw Error(
        "a bundle leaves out {}, which looks like a credential, and without it {}. If it is no "
        "secret, give --from 0: the script then recreates it",
        fmt::join(masked.paths, ", "), divergence->message);
  }
}

BundleResult cut_out(const Recording& recording, Runner& runner, const BundleOptions& options) {
  const Notify& notify = options.runner.notify;
  const bool can_replay = runner.traits().can_replay;
  BundleResult made{plan_bundle(recording, options.to)};
  Bundle& bundle = made.bundle;
  if (options.no_data) bundle.contents = Contents::kWithheld;
  const int64_t from = std::max(options.from.value_or(last_good_state(bundle)), recording.first());
  if (from > bundle.end) {
    throw Error("cannot bundle from state {}: the range ends at state {}", from, bundle.end);
  }
  if (can_replay) {
    take_by_replay(made, from, recording, runner, options);
  } else if (options.minimize) {
    throw Error("minimizing needs the program: name it after --");
  } else {
    take_stored_start(bundle, recording, from, notify);
  }
  std::vector<std::string> held;
  if (options.no_data) {
    held = start_without_records(bundle, recording, notify);
    if (bundle.failure) withhold_message(bundle.failure->failure);
  }
  list_withheld(bundle, recording, options);
  complete_bundle(bundle, recording, options.with_source, notify);
  drop_settings_under(held, bundle.info);
  drop_settings_under(bundle.withheld, bundle.info);
  if (!held.empty() && can_replay) require_script_recreates(bundle, recording, held, runner);
  mask_secrets(bundle, runner, options);
  if (!options.no_data && !bundle.batches.contains(bundle.start.step)) {
    notify(
        fmt::format("replaying the bundle needs the dataset, since not every batch could be kept{}",
                    can_replay ? "" : "; name the program after -- for that"));
  }
  return made;
}

// Replays and minimizes the bundle itself, and not the run, since the bundle is what has to work.
void replay_alone(BundleResult& made, Runner& runner, const BundleOptions& options) {
  const Notify& notify = options.runner.notify;
  const auto replay = [&] { return runner.replay_function(Recording(made.bundle)); };
  const ReplayerOptions whole{.probes = {.list_batches = true}};
  Outcome first_look;
  const auto noting = [&, inner = replay()](const ReplayerOptions& asked) {
    ReplayOutput output = inner(asked);
    if (asked.verify) first_look = output.outcome;
    return output;
  };
  made.outcome = with_second_look(noting, notify)(whole).outcome;
  // The search looks at each try once, so it has to find the failure as one look shows it.
  if (first_look.failure && made.outcome->failure) {
    first_look.failure->records = made.outcome->failure->records;
  }
  if (options.minimize && minimize(made.bundle, first_look, replay(), notify)) {
    made.outcome = with_second_look(replay(), notify)(whole).outcome;
  }
  for (const auto& [step, records] : made.outcome->probe_results.batches) {
    made.records.insert(made.records.end(), records.begin(), records.end());
  }
}

}  // namespace

BundleResult bundle(const BundleOptions& options) {
  if (options.minimize && options.no_data)
    throw Error("with --no-data there is nothing to --minimize");
  const Notify& notify = options.runner.notify;
  const Recording run = open_recording(options.path);
  const std::unique_ptr<Runner> runner = make_runner(run.info(), options.runner);
  BundleResult made = cut_out(run, *runner, options);
  Bundle& result = made.bundle;
  if (result.batches.empty()) {
    if (options.minimize) notify("the bundle is not minimized, since it holds no batch");
  } else if (runner->traits().can_replay) {
    replay_alone(made, *runner, options);
  }
  result.info.run_file = run_file_to_bundle(result.info.run_file);
  if (options.with_source && result.info.source_texts.empty()) {
    notify(fmt::format("{} holds no source, so the bundle has none", options.path.string()));
  }
  if (result.failure && made.outcome && made.outcome->reproduced == Reproduced::kNo) {
    notify("the recorded failure does not come back when the bundle is replayed here");
  }
  if (result.failure) {
    mask_message(result.failure->failure, run, options.runner.program.words);
    result.failure->quoted.clear();
  }
  if (made.outcome && made.outcome->failure) {
    mask_message(*made.outcome->failure, run, options.runner.program.words);
  }
  write_bundle(options.out, result);
  made.replay_command = replay_command_to_share(Recording(result, options.out),
                                                options.out.filename(), options.runner.program);
  return made;
}

}  // namespace trainback::debug
