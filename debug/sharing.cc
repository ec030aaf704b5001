#include "debug/sharing.h"

#include "engine/config/run_file.h"
#include "replay/privacy/masking.h"
#include "replay/privacy/redaction.h"
#include "replay/privacy/secrets.h"

namespace trainback::debug {
namespace {

// `is_private` takes a key as --set would name it.
std::string with_values_masked(const std::string& text, bool (*is_private)(const std::string&)) {
  std::vector<std::string> changes;
  for (const auto& [key, value] : RunFile::parse(text, "the run file").values()) {
    if (is_private(key)) changes.push_back(fmt::format("{}='{}'", key, kMasked));
  }
  return RunFile::parse(text, "the run file", changes).resolved();
}

bool names_first_weights(const std::string& key) { return key == "model.init"; }

bool names_path_or_data(const std::string& key) {
  for (const char* part : {".files.", ".fields.", ".ignore.", ".skip_records.", ".values."}) {
    if ((key + ".").find(part) != std::string::npos) return true;
  }
  return names_first_weights(key);
}

}  // namespace

bool withholds_records(const Recording& run) {
  return run.bundle() != nullptr && run.bundle()->contents != Contents::kIncluded &&
         !run.has_batches();
}

void mask_message(Failure& failure, const Recording& run, const std::vector<std::string>& program) {
  Secrets(program).mask(failure,
                        run.failure() ? run.failure()->quoted : std::vector<std::string>());
}

std::optional<Failure> failure_to_show(const Recording& run,
                                       const std::vector<std::string>& program) {
  if (!run.failure()) return std::nullopt;
  Failure failure = run.failure()->failure;
  if (withholds_records(run)) withhold_message(failure);
  mask_message(failure, run, program);
  return failure;
}

Path path_to_show(const Recording& run) {
  return run.bundle() != nullptr ? run.path().filename() : Path("DIR");
}

std::string run_file_to_bundle(const std::string& text) {
  return with_values_masked(text, names_first_weights);
}

std::string run_file_to_show(const std::string& text) try {
  return with_values_masked(text, names_path_or_data);
} catch (const Error&) {
  return "";
}

}  // namespace trainback::debug
