#include "replay/assignment.h"

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "replay/environment.h"
#include "snapshot/error.h"

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) {
    if (value) out = *value;
  }
  static void from_json(const json& in, std::optional<T>& value) {
    value = in.is_null() ? std::nullopt : std::optional(in.get<T>());
  }
};

namespace trainback {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hash128, high, low)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BatchHash, sum, weighted)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JournalEntry, data, cursor, rng, update, loss)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RecordOrigin, file, index, offset)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failure, kind, step, where, message, expected, actual, records)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Divergence, step, cause, message, records)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, status, step, digest, loss, metrics, failure,
                                   ms_per_step, signal, reproduced, verified_steps, divergence)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trace, states, steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Untracked, all, generators)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Assignment, task, run, from, to, save_at, resume, debug)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, error, outcome, if_crashed, trace, environment,
                                   untracked)

namespace {

using nlohmann::json;

constexpr std::string_view kAssignmentName = "assignment.cbor";
constexpr std::string_view kAnswerName = "answer.cbor";
constexpr uint64_t kMaxMessageBytes = uint64_t{1} << 30;

// CBOR, since JSON has no NaN and no text but UTF-8.
void send(const Path& path, const json& body) {
  const std::vector<uint8_t> bytes = json::to_cbor({{"version", version()}, {"body", body}});
  write_file(path, std::as_bytes(std::span(bytes)));
}

template <class Message>
Message receive(const Path& path) {
  try {
    const json message = json::from_cbor(read_text(path, kMaxMessageBytes));
    if (const auto theirs = message.at("version").get<std::string>(); theirs != version()) {
      throw Error("the command and the program use trainback {} and {}; use one version for both",
                  theirs, version());
    }
    return message.at("body").get<Message>();
  } catch (const json::exception& error) {
    throw Error("cannot read {}: {}", path.string(), error.what());
  }
}

}  // namespace

std::optional<Exchange> Exchange::offered() {
  const char* folder = std::getenv(kAssignmentVariable);  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr || *folder == '\0') return std::nullopt;
  return Exchange(folder);
}

void Exchange::claim() { ::unsetenv(kAssignmentVariable); }  // NOLINT(concurrency-mt-unsafe)

void Exchange::assign(const Assignment& assignment) const {
  withdraw_answer();
  send(folder_ / kAssignmentName, assignment);
}

Assignment Exchange::assignment() const { return receive<Assignment>(folder_ / kAssignmentName); }

void Exchange::give(const Answer& answer) const { send(folder_ / kAnswerName, answer); }

void Exchange::withdraw_answer() const { remove_file(folder_ / kAnswerName); }

std::optional<Answer> Exchange::answer() const {
  if (!path_exists(folder_ / kAnswerName)) return std::nullopt;
  return receive<Answer>(folder_ / kAnswerName);
}

}  // namespace trainback
