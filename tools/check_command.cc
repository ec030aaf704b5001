#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "snapshot/error.h"
#include "tools/command.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

constexpr int64_t kDefaultSteps = 20;
constexpr size_t kEntriesNamed = 4;
constexpr std::string_view kGeneratorPrefix = "@random/";

struct Diagnosis {
  std::string_view cause;
  std::string explanation;
};

bool is_generator(const std::string& path) { return path.starts_with(kGeneratorPrefix); }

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
                      "optimizer, a scheduler, a generator, or a counter such as enumerate's. "
                      "Track it, or use run.step.{}",
                      keeper, untracked_hint(answer))};
}

Result inexact_result(std::string_view how, TraceDifference found, const Diagnosis& diagnosis) {
  // A generator that differs is a cause, and the weights only follow from it.
  std::stable_partition(found.entries.begin(), found.entries.end(), is_generator);
  const std::span listed(found.entries.data(), std::min(kEntriesNamed, found.entries.size()));
  std::string where = fmt::format("in {}", fmt::join(listed, ", "));
  if (listed.empty()) where = fmt::format("in the {} of the step before", name_of(found.cause));
  if (found.entries.size() > listed.size()) {
    where += fmt::format(" and {} more", found.entries.size() - listed.size());
  }
  const std::string what =
      fmt::format("Not exact: {} first differ at state {}, {}.", how, found.step, where);
  const std::string why =
      fmt::format("Likely cause: {}. {}", diagnosis.cause, diagnosis.explanation);
  const Outcome outcome{.status = Status::kDiverged};
  return {exit_code(outcome),
          {{"status", name_of(outcome.status)},
           {"step", found.step},
           {"differs", found.entries},
           {"cause", diagnosis.cause},
           {"message", fmt::format("{} {}", what, why)}},
          fmt::format("{}\n{}\n", printable(what), printable(why))};
}

class CheckCommand : public Command {
 public:
  Help help() const override {
    return {"check", "Find out whether your own script repeats and resumes exactly",
            "  trainback check -- python train.py\n"
            "  trainback check --steps 500 -- python train.py     far enough to cross an epoch"};
  }

  void declare(Arguments& arguments) override {
    arguments.count("--steps", "N", steps_, "How many steps to compare (default: 20)");
    arguments.program(program_);
  }

  Result run() override {
    if (program_.words.empty()) {
      throw Error("name the program after --, as in `trainback check -- python train.py`");
    }
    if (steps_ && steps_ < 2) throw Error("--steps takes a number from 2, to stop and go on");
    ProgramRunner runner(program_);
    Assignment task{.task = Assignment::Task::kTrace, .to = steps_.value_or(kDefaultSteps)};

    const Answer first = trace(runner, task, "from the start");
    if (first.outcome.status != Status::kOk) return unfinished_result(first.outcome);
    const int64_t steps = first.outcome.step;
    if (steps < 2) throw Error("the program takes {} steps, and a check needs two", steps);

    const int64_t stop = steps / 3 | 1;  // Odd, to fall in the middle of an accumulation.
    task.save_at = stop;
    const Answer second = trace(runner, task, "from the start again");
    if (second.outcome.status == Status::kInterrupted) return unfinished_result(second.outcome);
    if (const auto found = first_difference(first.trace, second.trace)) {
      return inexact_result("two runs from the start", *found, diagnose_rerun(*found, second));
    }

    task.save_at.reset();
    task.resume = true;
    Answer resumed = trace(runner, task, fmt::format("resumed at state {}", stop));
    if (resumed.outcome.status == Status::kInterrupted) return unfinished_result(resumed.outcome);
    resumed.trace.states[stop] = second.trace.states.at(stop);
    if (const auto found = first_difference(first.trace, resumed.trace)) {
      return inexact_result(fmt::format("the unbroken run and the one resumed at state {}", stop),
                            *found, diagnose_resume(*found, resumed));
    }
    return exact_result(steps, stop, resumed);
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

  static Result exact_result(int64_t steps, int64_t stop, const Answer& answer) {
    std::string message = fmt::format(
        "Exact: {} steps gave the same bits twice from the start, and resumed at state {} in a new "
        "process.",
        steps, stop);
    // Such as a scheduler that moves only once an epoch.
    if (!answer.untracked.all.empty())
      message += untracked_hint(answer) + " That may matter later.";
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
