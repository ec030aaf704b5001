#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "snapshot/error.h"
#include "tools/command.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

constexpr size_t kEntriesNamed = 4;
constexpr std::string_view kGeneratorPrefix = "@random/";

struct Diagnosis {
  std::string_view cause;
  std::string explanation;
};

bool is_generator(const std::string& path) { return path.starts_with(kGeneratorPrefix); }

// The loop's variables that end alike in both unbroken runs, as a clock's reading does not, and
// otherwise in the resumed one.
std::vector<std::string> differing_variables(const Answer& first, const Answer& second,
                                             const Answer& resumed) {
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

// In the middle of an accumulation, at the first epoch's last step, and in the last epoch that was
// run.
std::vector<int64_t> states_to_resume_at(const Answer& first) {
  const int64_t steps = first.outcome.step;
  std::set<int64_t> states{std::min(steps, Tracer::kFewestSteps) / 3 | 1};
  if (const std::vector<int64_t>& ends = first.trace.epoch_ends; !ends.empty()) {
    states.insert({ends.front(), ends.back() + 1});
  }
  return {states.begin(), states.lower_bound(steps)};
}

std::string describe_extent(const Answer& first) {
  const auto ends = static_cast<int64_t>(first.trace.epoch_ends.size());
  const std::string steps = count_in_words(first.outcome.step, "step");
  if (first.trace.end) return fmt::format("the whole program, of {},", steps);
  if (ends == 0) return fmt::format("the first {}", steps);
  return fmt::format("the first {}, across the end of {},", steps, count_in_words(ends, "epoch"));
}

std::string untracked_hint(const Answer& answer) {
  if (answer.untracked.all.empty()) return "";
  return fmt::format(" The script holds, and does not track: {}.",
                     fmt::join(answer.untracked.all, ", "));
}

Diagnosis diagnose_rerun(const TraceDifference& found, Answer answer) {
  constexpr std::string_view kUnseeded = "unseeded generator";
  if (found.step == 0) {
    return {kUnseeded,
            "The two start from other values. Call trainback.seed before making the model, and "
            "seed every generator of your own."};
  }
  if (found.cause == Divergence::Cause::kData) {
    const bool sets_vary = answer.environment["hash seed"] == "random";
    return {kUnseeded, fmt::format("The batches differ. Seed what shuffles or augments them{}.",
                                   sets_vary ? ", and sort what comes out of a set" : "")};
  }
  if (found.cause == Divergence::Cause::kRng || std::ranges::any_of(found.entries, is_generator)) {
    return {kUnseeded, "The steps draw from a generator that is not seeded. Call trainback.seed."};
  }
  if (!answer.untracked.generators.empty()) {
    return {kUnseeded, fmt::format("The batch and the known generators are the same. Seed and "
                                   "track the script's own: {}.",
                                   fmt::join(answer.untracked.generators, ", "))};
  }
  return {"nondeterministic kernel",
          "The batch and the known generators are the same, and the result is not. Call "
          "trainback.seed, which turns on the deterministic modes. A generator that is neither "
          "seeded nor tracked looks the same, and so does a tracked value that holds a time."};
}

Diagnosis diagnose_resume(const TraceDifference& found, const Answer& answer) {
  const std::string_view keeper = found.cause == Divergence::Cause::kData
                                      ? "The batches differ, so the dataset or the sampler"
                                      : "The script";
  return {"untracked state",
          fmt::format("{} keeps something from step to step that the snapshot does not hold: an "
                      "optimizer, a scheduler, a generator, or a number that it changes. "
                      "Track it, or use run.step.{}{}",
                      keeper, untracked_hint(answer),
                      answer.outcome.failure
                          ? " The resumed run failed: " + answer.outcome.failure->message
                          : "")};
}

Result inexact_result(int64_t step, const std::vector<std::string>& entries,
                      const std::string& what, const Diagnosis& diagnosis) {
  const std::string why =
      fmt::format("Likely cause: {}. {}", diagnosis.cause, diagnosis.explanation);
  const Outcome outcome{.status = Status::kDiverged};
  return {exit_code(outcome),
          {{"status", name_of(outcome.status)},
           {"step", step},
           {"differs", entries},
           {"cause", diagnosis.cause},
           {"message", fmt::format("{} {}", what, why)}},
          fmt::format("{}\n{}\n", printable(what), printable(why))};
}

Result inexact_result(std::string_view how, TraceDifference found, const Diagnosis& diagnosis) {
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
  return inexact_result(found.step, found.entries,
                        fmt::format("Not exact: {} first differ {} state {}, {}.", how,
                                    found.at_end ? "in the code after" : "at", found.step, where),
                        diagnosis);
}

Result with_variables(Result result, const std::set<std::string>& variables) {
  result.json["variables"] = variables;
  if (variables.empty()) return result;
  const std::string line = fmt::format(
      "These variables of the script end otherwise after a resume, since nobody tracks them: {}.",
      fmt::join(variables, ", "));
  result.json["message"] = fmt::format("{} {}", result.json["message"].get<std::string>(), line);
  result.text += printable(line) + "\n";
  return result;
}

class CheckCommand : public Command {
 public:
  Help help() const override {
    return {"check", "Find out whether your own script repeats and resumes exactly",
            "  trainback check -- python train.py\n"
            "  trainback check --steps 500 -- python train.py     that many steps, however long "
            "they take"};
  }

  void declare(Arguments& arguments) override {
    arguments.count("--steps", "N", steps_,
                    "How many steps to compare (default: past two epochs' ends, for up to 30 s)");
    arguments.program(program_);
  }

  Result run() override {
    if (program_.words.empty()) {
      throw Error("name the program after --, as in `trainback check -- python train.py`");
    }
    if (steps_ && steps_ < 2) throw Error("--steps takes a number from 2, to stop and go on");
    ProgramRunner runner(program_);
    Assignment task{.task = Assignment::Task::kTrace, .to = steps_};
    const Answer first = trace(runner, task, "from the start");
    if (first.outcome.status != Status::kOk) return unfinished_result(first.outcome);
    const int64_t steps = first.outcome.step;
    if (steps < 2) throw Error("the program takes {} steps, and a check needs two", steps);

    const std::vector<int64_t> stops = states_to_resume_at(first);
    task.to = steps + (first.trace.end ? 1 : 0);
    task.save_at = stops;
    const Answer second = trace(runner, task, "from the start again");
    if (second.outcome.status == Status::kInterrupted) return unfinished_result(second.outcome);
    if (const auto found = first_difference(first.trace, second.trace, 0)) {
      return inexact_result("two runs from the start", *found, diagnose_rerun(*found, second));
    }

    task.save_at.clear();
    std::set<std::string> variables;
    std::vector<std::string> objections = first.untracked.objections;
    for (const int64_t stop : stops) {
      task.from = stop;
      const Answer resumed = trace(runner, task, fmt::format("resumed at state {}", stop));
      if (resumed.outcome.status == Status::kInterrupted) return unfinished_result(resumed.outcome);
      for (const std::string& name : differing_variables(first, second, resumed))
        variables.insert(name);
      if (const auto found = first_difference(first.trace, resumed.trace, stop)) {
        const std::string how =
            fmt::format("the unbroken run and the one resumed at state {}", stop);
        return with_variables(inexact_result(how, *found, diagnose_resume(*found, resumed)),
                              variables);
      }
      if (objections.empty()) objections = resumed.untracked.objections;
    }
    if (objections.empty()) return with_variables(exact_result(first, stops), variables);
    return with_variables(
        inexact_result(steps, {},
                       "Not exact: the steps repeat, but a run or its restart would be stopped.",
                       {"untracked state", fmt::format("{}.", fmt::join(objections, "; "))}),
        variables);
  }

 private:
  static Answer trace(ProgramRunner& runner, const Assignment& task, std::string_view what) {
    note(fmt::format("running it {}", what));
    const ProgramRunner::Result result = runner.run(task);
    return result.answer ? *result.answer : Answer{.outcome = runner.interrupted_or_throw(result)};
  }

  static Result unfinished_result(const Outcome& outcome) {
    const std::string text = outcome.failure ? describe(*outcome.failure) : "";
    return {exit_code(outcome), to_json(outcome), text + "The check did not get to its end.\n"};
  }

  static Result exact_result(const Answer& first, const std::vector<int64_t>& stops) {
    const int64_t steps = first.outcome.step;
    std::string message = fmt::format(
        "Exact: {} gave the same bits twice from the start, and resumed in a new process at state "
        "{}.",
        describe_extent(first), fmt::join(stops, ", "));
    if (!first.trace.end) {
      message +=
          fmt::format(" Later steps{} were not run; --steps goes further.",
                      first.trace.epoch_ends.empty() ? ", and any code between epochs," : "");
      if (!first.untracked.all.empty())
        message += untracked_hint(first) + " That may matter later.";
    }
    return {0,
            {{"status", name_of(Status::kOk)},
             {"step", steps},
             {"reproduced", name_of(Reproduced::kIdentical)},
             {"message", message}},
            printable(message) + "\n"};
  }

  std::optional<int64_t> steps_;
  Program program_;
};

}  // namespace

std::unique_ptr<Command> make_check_command() { return std::make_unique<CheckCommand>(); }

}  // namespace trainback
