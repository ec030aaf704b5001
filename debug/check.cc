#include "debug/check.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "debug/runners/runner.h"

namespace trainback::debug {
namespace {

constexpr size_t kEntriesNamed = 4;
constexpr std::string_view kGeneratorPrefix = "@random/";

struct Diagnosis {
  std::string_view cause;
  std::string advice;
};

bool is_generator(const std::string& path) { return path.starts_with(kGeneratorPrefix); }

// The variables that end with another value in the resumed run. One that also differs between the
// two unbroken runs, such as a clock's reading, does not count.
std::vector<std::string> differing_variables(const TraceOutput& first, const TraceOutput& second,
                                             const TraceOutput& resumed) {
  std::vector<std::string> names;
  for (const auto& [name, value] : resumed.untracked.variables) {
    const auto in_first = first.untracked.variables.find(name);
    const auto in_second = second.untracked.variables.find(name);
    if (in_first != first.untracked.variables.end() &&
        in_second != second.untracked.variables.end() && in_first->second == in_second->second &&
        in_first->second != value) {
      names.push_back(name);
    }
  }
  return names;
}

// Picks states where resumes tend to break: an odd step, which is likely within a gradient
// accumulation; the first epoch's last step; and a step in the last epoch that was run.
std::vector<int64_t> states_to_resume_at(const TraceOutput& first) {
  const int64_t steps = first.outcome.step;
  std::set<int64_t> states{std::min(steps, Tracer::kFewestSteps) / 3 | 1};
  if (const std::vector<int64_t>& ends = first.trace.epoch_ends; !ends.empty()) {
    states.insert({ends.front(), ends.back() + 1});
  }
  return {states.begin(), states.lower_bound(steps)};
}

std::string describe_extent(const TraceOutput& first) {
  const auto ends = static_cast<int64_t>(first.trace.epoch_ends.size());
  const std::string steps = count_in_words(first.outcome.step, "step");
  if (first.trace.end) return fmt::format("the whole program, of {},", steps);
  if (ends == 0) return fmt::format("the first {}", steps);
  return fmt::format("the first {}, across the end of {},", steps, count_in_words(ends, "epoch"));
}

std::string untracked_hint(const TraceOutput& traced) {
  if (traced.untracked.all.empty()) return "";
  return fmt::format(" The script holds, and does not track: {}.",
                     fmt::join(traced.untracked.all, ", "));
}

Diagnosis diagnose_rerun(const TraceDifference& found, const TraceOutput& traced) {
  constexpr std::string_view kUnseeded = "unseeded generator";
  if (found.step == 0) {
    return {kUnseeded,
            "The two runs start from different values. Call trainback.seed before making the "
            "model, and seed every generator of your own."};
  }
  if (found.cause == Divergence::Cause::kData) {
    const bool sets_vary = traced.hash_seed == "random";
    return {kUnseeded, fmt::format("The batches differ. Seed what shuffles or augments them{}.",
                                   sets_vary ? ", and sort what comes out of a set" : "")};
  }
  if (found.cause == Divergence::Cause::kRng || std::ranges::any_of(found.entries, is_generator)) {
    return {kUnseeded, "The steps draw from a generator that is not seeded. Call trainback.seed."};
  }
  if (!traced.untracked.generators.empty()) {
    return {kUnseeded, fmt::format("The batch and the known generators are the same. Seed and "
                                   "track the script's own: {}.",
                                   fmt::join(traced.untracked.generators, ", "))};
  }
  return {"nondeterministic kernel",
          "The batch and the known generators are the same, and the result is not. Call "
          "trainback.seed, which turns on the deterministic modes. A generator that is neither "
          "seeded nor tracked looks the same, and so does a tracked value that holds a time."};
}

Diagnosis diagnose_resume(const TraceDifference& found, const TraceOutput& traced) {
  const std::string_view keeper = found.cause == Divergence::Cause::kData
                                      ? "The batches differ, so the dataset or the sampler"
                                      : "The script";
  return {"untracked state",
          fmt::format("{} keeps something from step to step that the snapshot does not hold: an "
                      "optimizer, a scheduler, a generator, or a number that it changes. "
                      "Track it, or use run.step.{}{}",
                      keeper, untracked_hint(traced),
                      traced.outcome.failure
                          ? " The resumed run failed: " + traced.outcome.failure->message
                          : "")};
}

// Under `trainback record` the seeds and the state are not the script's to declare.
Diagnosis for_record(Diagnosis diagnosis) {
  if (diagnosis.cause == "untracked state") {
    diagnosis.advice =
        "The steps depend on something that no snapshot holds, such as a file that the script "
        "changes, a thread, a native library's state, or a variable that trainback has named as "
        "one that it cannot store.";
  } else if (diagnosis.cause == "unseeded generator") {
    diagnosis.advice =
        "Both runs had the same random seed, so something else varies: a seed from the clock or "
        "the process id, a native library's own generator, or the order of threads or files.";
  } else {
    diagnosis.advice =
        "The batch and the known generators are the same, and the result is not. Turn on the "
        "framework's deterministic mode. A value that holds a time looks the same.";
  }
  return diagnosis;
}

CheckResult inexact(int64_t step, std::string summary, const Diagnosis& diagnosis) {
  return {.outcome = {.status = Status::kDiverged, .step = step},
          .summary = std::move(summary),
          .cause = std::string(diagnosis.cause),
          .advice = diagnosis.advice};
}

CheckResult inexact(std::string_view how, TraceDifference found, const Diagnosis& diagnosis) {
  // A generator that differs is a cause, and the weights only follow from it.
  std::stable_partition(found.entries.begin(), found.entries.end(), is_generator);
  const std::span listed(found.entries.data(), std::min(kEntriesNamed, found.entries.size()));
  std::string where = fmt::format("in {}", fmt::join(listed, ", "));
  if (listed.empty()) {
    where = found.at_end || found.cause == Divergence::Cause::kState
                ? "which only one of them gets past"
                : fmt::format("in the {} of the step before", name_of(found.cause));
  }
  if (found.entries.size() > listed.size()) {
    where += fmt::format(" and {} more", found.entries.size() - listed.size());
  }
  CheckResult result =
      inexact(found.step,
              fmt::format("Not exact: {} first differ {} state {}, {}.", how,
                          found.at_end ? "in the code after" : "at", found.step, where),
              diagnosis);
  result.entries = std::move(found.entries);
  return result;
}

CheckResult exact(const TraceOutput& first, const std::vector<int64_t>& stops) {
  std::string summary = fmt::format(
      "Exact: {} gave the same bits twice from the start, and resumed in a new process at state "
      "{}.",
      describe_extent(first), fmt::join(stops, ", "));
  if (!first.trace.end) {
    summary += fmt::format(" Later steps{} were not run; --steps goes further.",
                           first.trace.epoch_ends.empty() ? ", and any code between epochs," : "");
    if (!first.untracked.all.empty()) summary += untracked_hint(first) + " That may matter later.";
  }
  return {.outcome = {.step = first.outcome.step, .reproduced = Reproduced::kIdentical},
          .summary = std::move(summary)};
}

CheckResult with_variables(CheckResult result, std::set<std::string> variables) {
  result.variables = std::move(variables);
  return result;
}

}  // namespace

CheckResult check(const CheckOptions& options) {
  if (!options.run_file && options.runner.program.words.empty()) {
    throw Error("name the program after --, as in `trainback check -- python train.py`");
  }
  if (options.steps && options.steps < 2)
    throw Error("--steps takes a number from 2, to stop and go on");
  const std::unique_ptr<Runner> runner = options.run_file
                                             ? make_engine_runner(options.runner, *options.run_file)
                                             : make_program_runner(options.runner);
  const auto trace = [&](const TraceRequest& request, std::string_view how) {
    options.runner.notify(fmt::format("running it {}", how));
    return runner->trace(request);
  };

  const auto advised = [&](const Diagnosis& diagnosis) {
    return options.runner.program.checks_under_record ? for_record(diagnosis) : diagnosis;
  };

  const TraceOutput first = trace({.until = options.steps}, "from the start");
  if (first.outcome.status != Status::kOk) return {first.outcome};
  const int64_t steps = first.outcome.step;
  if (steps < 2) throw Error("the program takes {} steps, and a check needs two", steps);

  const std::vector<int64_t> stops = states_to_resume_at(first);
  const int64_t until = steps + (first.trace.end ? 1 : 0);
  const TraceOutput second = trace({.until = until, .save_at = stops}, "from the start again");
  if (second.outcome.status == Status::kInterrupted) return {second.outcome};
  if (const auto found = first_difference(first.trace, second.trace, 0)) {
    CheckResult result =
        inexact("two runs from the start", *found, advised(diagnose_rerun(*found, second)));
    if (first.outcome.probe_results.can_show_operators && found->step > 0 && !found->at_end &&
        found->cause != Divergence::Cause::kData) {
      const OperatorLister list = [&](size_t execution, int64_t from) {
        return trace({.until = found->step, .list_operators_from = from},
                     execution == 0 ? "and listing its operators" : "and listing them again")
            .outcome;
      };
      result.first_operator = find_first_operator(list, found->step - 1, options.runner.notify);
    }
    return result;
  }

  std::set<std::string> variables;
  std::vector<std::string> objections = first.untracked.objections;
  for (const int64_t stop : stops) {
    const TraceOutput resumed =
        trace({.until = until, .resume_at = stop}, fmt::format("resumed at state {}", stop));
    if (resumed.outcome.status == Status::kInterrupted) return {resumed.outcome};
    for (const std::string& name : differing_variables(first, second, resumed)) {
      variables.insert(name);
    }
    if (const auto found = first_difference(first.trace, resumed.trace, stop)) {
      const std::string how = fmt::format("the unbroken run and the one resumed at state {}", stop);
      return with_variables(inexact(how, *found, advised(diagnose_resume(*found, resumed))),
                            variables);
    }
    if (objections.empty()) objections = resumed.untracked.objections;
  }
  if (objections.empty()) return with_variables(exact(first, stops), variables);
  return with_variables(
      inexact(steps, "Not exact: the steps repeat, but a run or its restart would be stopped.",
              {"untracked state", fmt::format("{}.", fmt::join(objections, "; "))}),
      variables);
}

}  // namespace trainback::debug
