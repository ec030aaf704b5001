#include "debug/search/first_operator.h"

#include <algorithm>
#include <deque>

namespace trainback::debug {
namespace {

constexpr int64_t kEarlierStepsListed = 3;

// Calls are paired by their step and their name, so one that only `a` or `b` makes shifts no other.
std::optional<FirstOperator> first_to_differ(const std::vector<OperatorCall>& a,
                                             const std::vector<OperatorCall>& b) {
  std::map<std::pair<int64_t, std::string_view>, std::deque<const OperatorCall*>> unpaired;
  for (const OperatorCall& call : b) unpaired[{call.step, call.name}].push_back(&call);
  std::optional<FirstOperator> given_other_inputs;
  for (const OperatorCall& call : a) {
    std::deque<const OperatorCall*>& namesakes = unpaired[{call.step, call.name}];
    if (namesakes.empty()) continue;
    const OperatorCall& other = *namesakes.front();
    namesakes.pop_front();
    if (call.outputs == other.outputs) continue;
    if (call.inputs == other.inputs) return FirstOperator{call.step, call.name, true};
    if (!given_other_inputs) given_other_inputs = {call.step, call.name, false};
  }
  return given_other_inputs;
}

}  // namespace

std::optional<FirstOperator> find_first_operator(const OperatorLister& list, int64_t step,
                                                 const Notify& notify) {
  std::vector<std::vector<OperatorCall>> calls;
  for (const size_t execution : {0, 1}) {
    Outcome outcome;
    try {
      outcome = list(execution, std::max<int64_t>(step - kEarlierStepsListed, 0));
    } catch (const Error& error) {
      notify(fmt::format("no operator is named: {}", error.what()));
    }
    if (outcome.status == Status::kInterrupted) throw Error("the search was interrupted");
    if (outcome.probe_results.operators.empty()) return std::nullopt;
    calls.push_back(std::move(outcome.probe_results.operators));
  }
  std::optional<FirstOperator> found = first_to_differ(calls[0], calls[1]);
  if (!found) {
    notify(fmt::format(
        "step {} was run twice more, an operator at a time, and all gave the same bits. The cause "
        "is rare, or lies in compiled code, on another machine or in an earlier program",
        step));
  }
  return found;
}

std::string describe(const FirstOperator& found) {
  return fmt::format("In step {}, {} is the first operator {}.", found.step, found.name,
                     found.inputs_agree
                         ? "whose output differs though its inputs agree"
                         : "to get different inputs, which come from no operator in these steps");
}

}  // namespace trainback::debug
