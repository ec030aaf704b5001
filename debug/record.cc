#include "debug/record.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/file_system.h"
#include "base/text.h"
#include "base/working_copy.h"
#include "debug/runners/python_command.h"
#include "debug/runners/record_settings.h"
#include "replay/program/channel.h"
#include "replay/verify/launches.h"
#include "replay/verify/portability.h"
#include "replay/verify/record_facts.h"

namespace trainback::debug {
namespace {

// Not "runs", which scripts and TensorBoard make, list and clear themselves.
constexpr const char* kNumberedRuns = "trainback-runs";
constexpr const char* kHashSeedVariable = "PYTHONHASHSEED";

bool is_set(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && *value != '\0';
}

std::optional<uint32_t> number_in(std::string_view text) {
  uint32_t number = 0;
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), number);
  return problem == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

void require_file_and_line(const std::string& loop) {
  const size_t colon = loop.rfind(':');
  if (colon == 0 || colon == loop.npos || number_in(loop.substr(colon + 1)).value_or(0) == 0) {
    throw Error("--loop takes FILE:LINE, such as train.py:42, not \"{}\"", loop);
  }
}

// mkdir is atomic, so two calls at once get two folders.
Path reserve_numbered_folder() {
  make_folders(kNumberedRuns);
  uint64_t last = 0;
  for (const std::string& name : list_folder(kNumberedRuns)) {
    last = std::max<uint64_t>(last, number_in(name).value_or(0));
  }
  while (true) {
    Path folder = Path(kNumberedRuns) / std::to_string(++last);
    if (::mkdir(folder.c_str(), ACCESSPERMS) == 0) return folder;
    if (errno == ENOENT) {
      make_folders(kNumberedRuns);  // Another call has just removed it as empty.
    } else if (errno != EEXIST) {
      throw_file_error("create", folder, errno);
    }
  }
}

void require_room_for_run(const Path& folder) {
  if (path_exists(folder) && !is_folder(folder)) {
    throw Error("{} is a file, and --out takes a folder", folder.string());
  }
  for (const std::string& name : list_folder(folder)) {
    // A recording that was killed as it made its run leaves these.
    if (name == "writer.lock" || name == "writers" || name.starts_with(kProbePrefix) ||
        name == "run.info" + std::string(AtomicFile::kPartialSuffix)) {
      continue;
    }
    throw Error("{} holds {} and is not a run; give --out a new or an empty folder",
                folder.string(), shell_word(name));
  }
}

// The folder's last part names the run, so there must be one.
Path without_final_slash(const Path& folder) {
  return folder.has_filename() || !folder.has_relative_path() ? folder : folder.parent_path();
}

}  // namespace

RecordCommand prepare_record(const RecordCommandOptions& options) {
  RecordCommand command{.words = with_recorder(options.command)};
  if (options.loop) require_file_and_line(*options.loop);
  if (options.portable) command.variables[kPortableVariable] = "1";
  // As in `trainback replay DIR -- trainback record -- ...`, where the outer command decides.
  if (Channel::offered() && is_set(kRecordVariable)) return command;

  RecordSettings settings{.entropy = new_entropy()};
  std::optional<std::string> hash_seed = hash_seed_from(settings.entropy);
  if (options.out && is_bucket_url(*options.out)) {
    WorkingCopy::upload_leftovers(*options.out);
  } else {
    if (options.out) refuse_url(*options.out);
    refuse_mounted_bucket(options.out.value_or(kNumberedRuns));
  }
  if (options.out && RunFolder::holds_run(*options.out)) {
    const Recording run = Recording::despite_damage(RunFolder(*options.out), [](const auto&) {});
    const std::optional<RecordSettings> recorded = record_settings_of(run);
    if (!recorded) {
      throw Error(
          "{} holds a run that `trainback record` did not make. Give --out another folder, or go "
          "on with that run by `trainback resume`",
          options.out->string());
    }
    settings = *recorded;
    const Environment last = launch_at(run.info(), kEndless).environment;
    hash_seed = last.hash_seed;
    if (is_portable(last)) command.variables[kPortableVariable] = "1";
  } else if (options.out) {
    require_room_for_run(*options.out);
  } else {
    command.reserved = reserve_numbered_folder();
  }
  settings.folder = options.out ? without_final_slash(*options.out) : *command.reserved;
  settings.cadence = options.cadence;
  settings.loop = options.loop;
  command.variables[kRecordVariable] = settings.json();
  if (!is_set(kHashSeedVariable) && hash_seed && number_in(*hash_seed)) {
    command.variables[kHashSeedVariable] = *hash_seed;
  }
  return command;
}

void cancel_record(const RecordCommand& command) {
  if (command.reserved && ::rmdir(command.reserved->c_str()) == 0) ::rmdir(kNumberedRuns);
}

}  // namespace trainback::debug
