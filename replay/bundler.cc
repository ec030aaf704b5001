#include "replay/bundler.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "replay/launches.h"
#include "replay/redaction.h"
#include "replay/script_state.h"

namespace trainback {
namespace {

// A replay from state 0 may take as long as the run did, so only its beginning is tried.
constexpr double kSecondsTried = 10;

// The run's failure, or else a step that was cut short, unless `to` leaves it out.
std::optional<RecordedFailure> failure_to_bundle(const Recording& recording,
                                                 std::optional<int64_t> to) {
  if (to && *to <= recording.end()) return std::nullopt;
  if (recording.failure() || !recording.crashed()) return recording.failure();
  const MarkerContents& marker = *recording.marker();
  RecordedFailure killed{crash_failure(0, marker.records), marker.entry};
  killed.failure.step = marker.step;
  return killed;
}

int64_t last_good_state(const Bundle& bundle) {
  if (!bundle.failure) return bundle.end - 1;
  // Unless it has been traced, the cause of a NaN may well lie in the step before.
  const bool untraced = bundle.failure->failure.kind == FailureKind::kNonFinite;
  return bundle.failure->onset.value_or(untraced ? bundle.end - 1 : bundle.end);
}

// Other rows may turn another tensor of the same operation bad first, so the words do not count.
bool fails_alike(const Outcome& tried, const Failure& wanted) {
  if (!tried.failure) return false;
  const Failure& failure = *tried.failure;
  return failure.kind == wanted.kind && failure.step == wanted.step &&
         failure.where == wanted.where;
}

void take_by_replay(Bundled& made, int64_t from, const Rerunner& rerun,
                    const BundleOptions& options) {
  Bundle& bundle = made.bundle;
  Rerun taken = rerun({.from = from,
                       .to = bundle.end + (bundle.failure ? 1 : 0),
                       .inquiry = {.keep_states = {from}, .keep_batches = options.with_data}});
  if (taken.outcome.step != bundle.end + 1 || taken.outcome.divergence) {
    require_reached(taken.outcome, bundle.end);
  }
  bundle.start = std::move(taken.states.at(from));
  // A step that fails as it reads its batch needs the dataset, and so a cursor that is real.
  if (!bundle.failure || taken.batches.contains(bundle.end))
    bundle.batches = std::move(taken.batches);
  made.outcome = std::move(taken.outcome);
}

void take_as_stored(Bundle& bundle, int64_t from, const Recording& recording,
                    const BundleOptions& options) {
  if (options.minimize) throw Error("minimizing takes the program: name it after --");
  std::optional<Snapshot> start = recording.load_nearest(from, options.notify);
  if (!start) throw Damage("{} has no whole snapshot to start from", recording.path().string());
  bundle.start = std::move(*start);
  if (!options.with_data) return;
  if (recording.bundle() != nullptr) {
    bundle.batches = recording.bundle()->batches;
    std::erase_if(bundle.batches, [&](const auto& batch) { return batch.first > bundle.end; });
  } else if (const auto kept = recording.folder()->failing_batch();
             kept && bundle.failure && kept->step == bundle.end) {
    bundle.batches[kept->step] = kept->state;
  }
}

[[noreturn]] void refuse_without_data(const Recording& recording,
                                      const std::vector<std::string>& held, std::string_view why) {
  throw Error("cannot bundle without data: the state may hold records in {}, and {}. {}",
              fmt::join(held, ", "), why,
              recording.bundle() != nullptr ? "Make the bundle from the run's folder"
                                            : "Leave out --no-data if the records may be shared");
}

// Only a script can make its data's state, and only from the beginning. Returns the parts that
// stood in the way of the state that the bundle had.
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
    refuse_without_data(recording, held,
                        fmt::format("the script can make that only from state 0, while {} starts "
                                    "at state {}",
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
  if (!options.with_data) add(options.blank_rows(bundle.start.state));
  if (recording.bundle() != nullptr && recording.first() == bundle.start.step) {
    add(recording.bundle()->withheld);
  }
  std::ranges::sort(paths);
  paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
}

// Returns whether the batch has shrunk.
bool minimize(Bundle& bundle, const Outcome& whole, const Rerunner& rerun, const Notify& notify) {
  const int64_t step = bundle.end;
  if (!bundle.failure || !whole.failure || whole.findings.batches.at(whole.failure->step).empty()) {
    notify("it is not minimized: that takes a failure that comes back, with its records");
    return false;
  }
  const Failure& wanted = *whole.failure;
  const std::vector<RecordOrigin>& batch = whole.findings.batches.at(wanted.step);
  std::vector<size_t> blamed;
  for (size_t row = 0; row < batch.size(); ++row) {
    if (std::ranges::count(wanted.records, batch[row]) > 0) blamed.push_back(row);
  }
  std::optional<Rerun> smallest;
  fewest_rows(batch.size(), blamed, [&](const std::vector<size_t>& rows) {
    Rerun tried =
        rerun({.verify = false, .inquiry = {.keep_batches = true, .rows = {{step, rows}}}});
    if (tried.outcome.status == Status::kInterrupted) throw Error("the search was interrupted");
    if (!fails_alike(tried.outcome, wanted) || !tried.batches.contains(step)) return false;
    smallest = std::move(tried);
    return true;
  });
  if (!smallest) return false;
  bundle.minimized = true;
  bundle.batches[step] = smallest->batches.at(step);
  bundle.failure->entry = {};  // The recorded hashes are of the whole batch.
  Failure& failure = bundle.failure->failure = *smallest->outcome.failure;
  if (bundle.failure->onset && failure.records.empty()) failure.records = wanted.records;
  return true;
}

}  // namespace

std::vector<size_t> fewest_rows(size_t count, const std::vector<size_t>& likely,
                                const std::function<bool(const std::vector<size_t>&)>& fails) {
  std::vector<size_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  if (!likely.empty() && likely.size() < count && fails(likely)) rows = likely;
  // Takes away ever smaller runs of rows. Single ones are tried until none can go.
  for (size_t length = (rows.size() + 1) / 2; rows.size() > 1;) {
    bool shrank = false;
    for (size_t start = 0; start < rows.size() && length < rows.size();) {
      std::vector<size_t> rest = rows;
      rest.erase(rest.begin() + static_cast<ptrdiff_t>(start),
                 rest.begin() + static_cast<ptrdiff_t>(std::min(start + length, rows.size())));
      if (fails(rest)) {
        rows = std::move(rest);
        shrank = true;
      } else {
        start += length;
      }
    }
    if (length == 1 && !shrank) break;
    length = (std::min(length, rows.size()) + 1) / 2;
  }
  return rows;
}

Bundled make_bundle(const Recording& recording, const MakeRerunner& make_rerunner,
                    const BundleOptions& options) {
  Bundled made;
  Bundle& bundle = made.bundle;
  bundle.failure = failure_to_bundle(recording, options.to);
  bundle.end = std::min(options.to.value_or(kEndless), recording.end());
  bundle.minimized = recording.bundle() != nullptr && recording.bundle()->minimized;
  bundle.contents = options.with_data ? Contents::kIncluded : Contents::kWithheld;
  const int64_t from = std::max(options.from.value_or(last_good_state(bundle)), recording.first());
  if (from > bundle.end) {
    throw Error("cannot bundle from state {}: the stretch ends at state {}", from, bundle.end);
  }
  if (options.can_replay) {
    take_by_replay(made, from, make_rerunner(recording), options);
  } else {
    take_as_stored(bundle, from, recording, options);
  }
  std::vector<std::string> held;
  if (!options.with_data) {
    held = start_without_records(bundle, recording, options.notify);
    if (bundle.failure) withhold_message(bundle.failure->failure);
  }
  list_withheld(bundle, recording, options);
  bundle.start.state = without_script_facts(bundle.start.state);
  bundle.journal = recording.journal(bundle.start.step - 1, bundle.end + 1, options.notify);
  bundle.journal.steps.erase(bundle.end);
  bundle.info = redacted_info(recording.info(), bundle.start.step, options.with_source);
  drop_settings_under(held, bundle.info);
  drop_settings_under(bundle.withheld, bundle.info);
  if (!held.empty() && options.can_replay) {
    const Outcome tried = make_rerunner(Recording(bundle))({.seconds = kSecondsTried}).outcome;
    if (tried.status == Status::kInterrupted) throw Error("the bundle's replay was interrupted");
    if (tried.divergence) {
      refuse_without_data(recording, held,
                          fmt::format("the script does not make the same again from state {}: {}",
                                      bundle.start.step, tried.divergence->message));
    }
  }
  if (options.with_data && !bundle.batches.contains(bundle.start.step)) {
    options.notify(
        fmt::format("replaying it takes the dataset, since not every batch could be kept{}",
                    options.can_replay ? "" : "; name the program after -- for that"));
  }
  if (bundle.batches.empty()) {
    if (options.minimize) options.notify("it is not minimized, since it holds no batch");
    return made;
  }
  bundle.info.data_files.clear();
  if (!options.can_replay) return made;

  // What is handed over has to work, so the bundle itself is what gets replayed from here on.
  const ReplayOptions whole{.inquiry = {.list_batches = true}};
  const Rerunner alone = make_rerunner(Recording(bundle));
  made.outcome = alone(whole).outcome;
  if (options.minimize && minimize(bundle, *made.outcome, alone, options.notify)) {
    made.outcome = make_rerunner(Recording(bundle))(whole).outcome;
  }
  for (const auto& [step, records] : made.outcome->findings.batches) {
    made.records.insert(made.records.end(), records.begin(), records.end());
  }
  return made;
}

}  // namespace trainback
