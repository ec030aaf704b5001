#include "replay/privacy/redaction.h"

#include <algorithm>
#include <cctype>

#include "replay/privacy/masking.h"
#include "snapshot/run/rank_failures.h"

namespace trainback {
namespace {

Environment redacted(const Environment& environment) {
  Environment kept = masked(environment);
  // The folder's name often comes from an argument.
  if (kept.folder) kept.folder = hashed_name(*kept.folder);
  return kept;
}

// "ValueError: " of a message that starts so, and else nothing.
std::string exception_type_of(std::string_view message) {
  const std::string_view type = message.substr(0, message.find(':'));
  const bool is_type =
      (type.ends_with("Error") || type.ends_with("Exception")) &&
      std::ranges::all_of(type, [](unsigned char letter) { return std::isalpha(letter) != 0; });
  return is_type ? std::string(type) + ": " : "";
}

}  // namespace

RunInfo redacted_info(const RunInfo& info, int64_t step, bool with_source) {
  // Named one by one, so that a field that is added later is left out.
  RunInfo kept{.client = info.client,
               .environment = redacted(info.environment),
               .fork = masked(info.fork),
               .data_files = info.data_files,
               .run_file = info.run_file,
               .edition = info.edition};
  for (DataFile& file : kept.data_files) file.modified = 0;
  const Launch* launch = nullptr;
  for (const Launch& each : info.launches) {
    if (each.step <= step) launch = &each;
  }
  if (launch == nullptr) return kept;
  kept.launches = {{.step = launch->step,
                    .environment = redacted(launch->environment),
                    .settings = launch->settings,
                    .packages = launch->packages,
                    .sources = launch->sources}};
  std::erase_if(kept.launches.front().settings,
                [](const auto& setting) { return !is_harmless(setting.first, setting.second); });
  for (const auto& [name, hash] : launch->sources) {
    if (with_source && info.source_texts.contains(hash)) {
      kept.source_texts[hash] = info.source_texts.at(hash);
    }
  }
  return kept;
}

std::string hashed_name(const std::string& name) {
  if (name.starts_with(kMasked)) return name;
  return fmt::format("{}{:08x}", kMasked, hash64(bytes_of(name)) >> 32);
}

void withhold_message(Failure& failure) {
  failure.expected.clear();
  failure.actual.clear();
  // A signal's message is trainback's own, and tells a replay which signal to expect.
  if (failure.kind == FailureKind::kSignal) return;
  const std::optional<int64_t> rank = rank_of(failure);
  const bool has_type = failure.kind == FailureKind::kException;
  failure.message = (has_type ? exception_type_of(message_without_rank(failure)) : "") +
                    "the message is left out, since it may quote a record; a replay shows it";
  if (rank) failure = on_rank(*rank, failure);
}

}  // namespace trainback
