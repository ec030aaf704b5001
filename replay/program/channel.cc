#include "replay/program/channel.h"

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "replay/program/crash_frames.h"
#include "replay/verify/launches.h"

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
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProbeRequest, watch, break_when, print, explain_from,
                                   find_outliers, digests, keep_states, keep_batches, list_batches,
                                   rows, uncompiled, operators_from, list_operators, trap)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorSummary, name, dtype, shape, nonfinite, finite, min, max,
                                   sum, squares)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WatchedStep, step, loss, gradient_norm, tensors)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Printed, step, expression, text, raised)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Break, step, condition, name, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Explanation, step, phase, operation, made, value, inputs,
                                   outputs, rows, records)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outlier, step, row, batch_rows, record, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OperatorCall, step, name, inputs, outputs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProbeResults, watched, printed, stop, explanation, outliers,
                                   digests, batches, seen_beside_compiled_code, can_show_operators,
                                   operators)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, status, step, digest, loss, metrics, failure,
                                   ms_per_step, signal, reproduced, verified_steps, divergence,
                                   unverified, onset, probe_results)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trace, states, steps, epoch_ends, end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Untracked, all, generators, variables, objections)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Shortcut, file, step, is_rewound)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProgramRequest, task, run, from, to, save_at, debug, any_folder,
                                   verify, may_end_early, seconds, probes, shortcut, cache_at)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProgramReply, error, outcome, if_crashed, trace, hash_seed,
                                   untracked)

namespace {

using nlohmann::json;

// Every version uses these two names, so that a mismatch of versions can be reported as such.
constexpr std::string_view kRequestName = "assignment.cbor";
constexpr std::string_view kReplyName = "answer.cbor";
constexpr std::string_view kKeptState = "state-";
constexpr std::string_view kKeptBatch = "batch-";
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

int64_t replayed_step(const ProgramRequest& request, const Recording& run) {
  return request.from.value_or(request.to ? *request.to - 1 : run.end());
}

std::optional<Channel> Channel::offered() {
  const char* folder = std::getenv(kChannelVariable);  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr || *folder == '\0') return std::nullopt;
  return Channel(folder);
}

void Channel::claim() { ::unsetenv(kChannelVariable); }  // NOLINT(concurrency-mt-unsafe)

void Channel::send_request(const ProgramRequest& request) const {
  withdraw_reply();
  remove_file(frames_file());
  send(folder_ / kRequestName, request);
}

ProgramRequest Channel::request() const { return receive<ProgramRequest>(folder_ / kRequestName); }

ReplayerOptions Channel::start_replay(bool is_same_program) const {
  leave_frames_on_crash(frames_file());
  const ProgramRequest given = request();
  const auto keep = [folder = folder_](std::string_view kind, const Snapshot& snapshot) {
    write_snapshot(folder / fmt::format("{}{}.tbs", kind, snapshot.step), snapshot);
  };
  return {.from = given.from,
          .to = given.to,
          .verify = given.verify,
          .may_end_early = given.may_end_early,
          .seconds = given.seconds,
          .probes = given.probes,
          .shortcut = given.shortcut,
          .cache_at = given.cache_at,
          .cache_file = file_to_cache(is_same_program),
          .keep_state = [keep](const Snapshot& snapshot) { keep(kKeptState, snapshot); },
          .keep_batch =
              [keep](int64_t step, const State& batch) {
                keep(kKeptBatch, {.step = step, .state = batch});
              }};
}

void Channel::collect(ReplayOutput& output) const {
  for (const std::string& name : list_folder(folder_)) {
    const bool is_state = name.starts_with(kKeptState);
    if (!name.ends_with(".tbs") || (!is_state && !name.starts_with(kKeptBatch))) continue;
    const Snapshot kept = read_snapshot(folder_ / name);
    remove_file(folder_ / name);
    if (is_state) {
      output.states[kept.step] = kept;
    } else {
      output.batches[kept.step] = kept.state;
    }
  }
}

void Channel::send_reply(const ProgramReply& reply) const { send(folder_ / kReplyName, reply); }

void Channel::withdraw_reply() const { remove_file(folder_ / kReplyName); }

std::optional<ProgramReply> Channel::reply() const {
  if (!path_exists(folder_ / kReplyName)) return std::nullopt;
  return receive<ProgramReply>(folder_ / kReplyName);
}

}  // namespace trainback
