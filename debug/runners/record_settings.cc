#include "debug/runners/record_settings.h"

#include <random>

#include "base/bucket.h"
#include "base/text.h"
#include "replay/verify/record_facts.h"
#include "snapshot/file/entry_reader.h"

namespace trainback::debug {
namespace {

constexpr const char* kRouteEntry = "@record/route";
constexpr size_t kMaxRouteBytes = size_t{64} << 10;
// Linux starts no program with a variable of 128 KiB, and the route shares that with two paths.
constexpr size_t kMaxQuotedRouteBytes = size_t{100} << 10;

// Bytes that are not ASCII stay as they are, so Python reads a path that is not UTF-8 as it would
// read any other variable.
std::string in_json(const std::optional<std::string>& text) {
  if (!text) return "null";
  std::string json = "\"";
  for (const char letter : *text) {
    if (letter == '"' || letter == '\\') json += '\\';
    json += static_cast<unsigned char>(letter) < ' ' ? fmt::format("\\u{:04x}", int{letter})
                                                     : std::string(1, letter);
  }
  return json + '"';
}

template <class Number>
std::string null_if_zero(Number number) {
  return number > 0 ? fmt::format("{}", number) : "null";
}

std::optional<std::string> route_from(const Entry& entry) {
  if (entry.dtype != DType::kUInt8 || entry.bytes.size() > kMaxRouteBytes) return std::nullopt;
  std::string route(text_of(entry.bytes));
  return in_json(route).size() <= kMaxQuotedRouteBytes ? std::optional(route) : std::nullopt;
}

std::optional<std::string> newest_route(const Recording& run) {
  if (const Bundle* bundle = run.bundle()) {
    const State& state = bundle->start.state;
    return state.entries().contains(kRouteEntry) ? route_from(state.at(kRouteEntry)) : std::nullopt;
  }
  for (auto step = run.saved_steps().rbegin(); step != run.saved_steps().rend(); ++step) {
    try {
      return route_in(run.folder()->snapshot_file(*step));
    } catch (const Error&) {
      continue;  // Whoever loads the snapshot reports the damage.
    }
  }
  return std::nullopt;
}

}  // namespace

std::string RecordSettings::json() const {
  return fmt::format(
      R"({{"folder": {}, "entropy": {}, "every": {}, "seconds": {}, "keep": {}, "budget": {}, )"
      R"("loop": {}, "route": {}}})",
      in_json(absolute_path(folder).string()), in_json(entropy), null_if_zero(cadence.every),
      null_if_zero(cadence.seconds), null_if_zero(cadence.keep), null_if_zero(cadence.budget),
      in_json(loop), in_json(route));
}

std::string new_entropy() {
  std::random_device random("/dev/urandom");
  std::string digits;
  while (digits.size() < kEntropyDigits) digits += fmt::format("{:08x}", random());
  return digits;
}

std::optional<RecordSettings> record_settings_of(const Recording& run) {
  const Environment& environment = run.info().environment;
  if (!made_by_record(environment)) return std::nullopt;
  const std::string& entropy = environment.facts.at(kRecordFact);
  if (entropy.size() != kEntropyDigits ||
      entropy.find_first_not_of("0123456789abcdef") != entropy.npos) {
    throw Damage("the fact \"{}\" of {} is not {} hexadecimal digits", kRecordFact,
                 shell_word(run.path().string()), kEntropyDigits);
  }
  return RecordSettings{.folder = run.path(), .entropy = entropy, .route = newest_route(run)};
}

std::optional<std::string> route_in(const Path& snapshot) {
  const std::optional<Entry> entry = read_entry(snapshot, kRouteEntry, kMaxRouteBytes);
  return entry ? route_from(*entry) : std::nullopt;
}

}  // namespace trainback::debug
