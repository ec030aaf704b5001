#include "tools/text/result.h"

#include <fmt/core.h>

#include <algorithm>

#include "debug/runners/engine.h"
#include "replay/client/skips.h"
#include "tools/text/probe_results.h"
#include "tools/text/terminal.h"

namespace trainback {
namespace {

constexpr size_t kRecordsListed = 8;

std::string describe_verdict(const Outcome& outcome) {
  const int64_t verified = outcome.verified_steps.value_or(0);
  const std::string steps =
      verified > 0 ? ", after " + count_in_words(verified, "verified step") : "";
  if (outcome.reproduced == Reproduced::kIdentical) {
    return fmt::format("{}: identical to the recording{}.\n",
                       outcome.failure ? "Reproduced" : "Replayed", steps);
  }
  if (outcome.reproduced == Reproduced::kSameFailure) {
    return "The same failure came back, but the replay is not known to be exact.\n";
  }
  if (outcome.divergence) return fmt::format("Not the recorded run{}.\n", steps);
  if (outcome.reproduced == Reproduced::kNo) {
    return outcome.failure ? "This is not the recorded failure.\n"
                           : "The recorded failure did not come back.\n";
  }
  return "Not verified against the recording.\n";
}

// Only for one record of the training data: a fork leaves nothing out of validation.
std::string how_to_skip(const Outcome& outcome, const Path& run,
                        const std::vector<std::string>& program) {
  const Failure& failure = *outcome.failure;
  if (failure.records.size() != 1 || failure.where.starts_with("validation")) return "";
  const std::string options =
      fmt::format("--at {} --out DIR --skip-record {}", outcome.onset.value_or(outcome.step),
                  shell_word(record_text(failure.records.front())));
  return fmt::format("To go past it:   {}\n", command_line("fork", run, options, program));
}

}  // namespace

std::string labelled(std::string_view label, std::string_view text) {
  return fmt::format("  {:<9} {}\n", printable(label), printable(text));
}

std::string size_in_words(uint64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  return amount < 1e6 ? fmt::format("{:.1f} kB", amount / 1e3)
                      : fmt::format("{:.1f} MB", amount / 1e6);
}

std::string how_to_explain(const Outcome& outcome, const Path& run,
                           const std::vector<std::string>& program) {
  if (!outcome.failure || outcome.failure->records.size() < 2) return "";
  return fmt::format("To find which of these records is to blame: {}\n",
                     command_line("explain", run, "", program));
}

std::string how_to_bundle(const Path& run, const std::vector<std::string>& program) {
  return fmt::format("To report it:    {}\n",
                     command_line("bundle", run, "-o failure.tbk", program));
}

Json error_json(const std::string& message) { return {{"status", "error"}, {"message", message}}; }

Json to_json(const RecordOrigin& record) {
  Json json = Json::object();
  if (!record.file.empty()) json["file"] = record.file;
  json["index"] = record.index;
  if (record.offset >= 0) json["offset"] = record.offset;
  return json;
}

Json to_json(const std::vector<RecordOrigin>& records) {
  Json list = Json::array();
  for (const RecordOrigin& record : records) list.push_back(to_json(record));
  return list;
}

Json to_json(const Failure& failure) {
  Json json{{"kind", name_of(failure.kind)},
            {"step", failure.step},
            {"where", failure.where},
            {"message", failure.message}};
  if (!failure.expected.empty()) json["expected"] = failure.expected;
  if (!failure.actual.empty()) json["actual"] = failure.actual;
  json["records"] = to_json(failure.records);
  return json;
}

Json to_json(const Outcome& outcome) {
  Json json{{"status", name_of(outcome.status)}, {"step", outcome.step}};
  if (outcome.digest) json["digest"] = outcome.digest->hex();
  if (outcome.loss) json["loss"] = number_json(*outcome.loss);
  json["metrics"] = Json::object();
  for (const auto& [name, value] : outcome.metrics) json["metrics"][name] = number_json(value);
  if (outcome.failure) json["failure"] = to_json(*outcome.failure);
  if (outcome.unverified) json["message"] = *outcome.unverified;
  if (const auto& divergence = outcome.divergence) {
    json["message"] = divergence->message;
    json["divergence"] = {{"step", divergence->step},
                          {"cause", name_of(divergence->cause)},
                          {"records", to_json(divergence->records)}};
  }
  if (outcome.reproduced) json["reproduced"] = name_of(*outcome.reproduced);
  if (outcome.verified_steps) json["verified_steps"] = *outcome.verified_steps;
  if (outcome.ms_per_step) json["ms_per_step"] = *outcome.ms_per_step;
  add_probe_results(outcome, json);
  return json;
}

std::string describe(const Failure& failure) {
  std::string text = fmt::format("Step {} failed in {}\n", failure.step, printable(failure.where));
  text += labelled(name_of(failure.kind), failure.message);
  for (size_t i = 0; i < std::min(kRecordsListed, failure.records.size()); ++i) {
    text += labelled("record", describe(failure.records[i]));
  }
  if (failure.records.size() > kRecordsListed) {
    text += labelled("", fmt::format("and {} more, which --json lists",
                                     failure.records.size() - kRecordsListed));
  }
  return text;
}

std::string describe(const Metrics& metrics) {
  std::string text;
  for (const auto& [name, value] : metrics)
    text += fmt::format("{}{} {:.4g}", text.empty() ? "" : "  ", name, value);
  return text;
}

std::string describe_state(const Outcome& outcome) {
  std::string text;
  if (outcome.digest) text += labelled("digest", outcome.digest->hex());
  if (!outcome.metrics.empty()) text += labelled("metrics", describe(outcome.metrics));
  return text;
}

Result training_result(const debug::TrainResult& trained, const Path& run,
                       const std::vector<std::string>& program) {
  const Outcome& outcome = trained.outcome;
  std::string text;
  if (outcome.failure) {
    text = describe(*outcome.failure) + describe_cause(outcome) +
           fmt::format("To see it again: {}\n", command_line("replay", run, "", program)) +
           how_to_bundle(run, program) + how_to_skip(outcome, run, program);
  } else if (outcome.status == Status::kInterrupted) {
    text = fmt::format("Stopped by signal {} at state {}, which is saved\n{}To go on: {}\n",
                       outcome.signal, outcome.step, describe_state(outcome),
                       command_line("resume", run, "", program));
  } else {
    text = fmt::format("Reached state {}\n{}", outcome.step, describe_state(outcome));
    if (outcome.ms_per_step)
      text += labelled("speed", fmt::format("{:.3g} ms a step", *outcome.ms_per_step));
    if (trained.has_steps_left) text += fmt::format("To go on: {}\n", command_line("resume", run));
  }
  return {exit_code(outcome), to_json(outcome), text};
}

Result replay_result(const Outcome& outcome) {
  std::string text = describe_watched(outcome.probe_results);
  if (outcome.failure) text += describe(*outcome.failure) + describe_cause(outcome);
  if (outcome.divergence) {
    text += fmt::format("The replay diverged from the recording: {}\n",
                        printable(outcome.divergence->message));
  } else if (!outcome.failure && !outcome.probe_results.stop) {
    text += fmt::format("{} state {}\n{}",
                        outcome.status == Status::kInterrupted ? "Stopped at" : "Reached",
                        outcome.step, describe_state(outcome));
  }
  if (outcome.unverified) text += fmt::format("Note: {}\n", printable(*outcome.unverified));
  return {exit_code(outcome), to_json(outcome), text + describe_verdict(outcome)};
}

}  // namespace trainback
