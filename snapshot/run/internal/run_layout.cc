#include "snapshot/run/internal/run_layout.h"

#include <charconv>

#include "snapshot/file/internal/manifest.h"
#include "snapshot/run/internal/run_messages.h"

namespace trainback::internal {
namespace {

constexpr FileKind kInfoFile{"TRBKINFO", "run description"};
constexpr FileKind kFailureFile{"TRBKFAIL", "failure record"};

// The step of the snapshot whose name this starts with, and the rest of the name.
std::optional<std::pair<int64_t, std::string_view>> split_name(std::string_view name) {
  int64_t step = -1;
  std::from_chars(name.data(), name.data() + name.size(), step);
  if (step < 0 || !name.starts_with(snapshot_name(step))) return std::nullopt;
  return std::pair(step, name.substr(snapshot_name(step).size()));
}

}  // namespace

Path snapshot_path(int64_t step) { return Path(kSnapshotsName) / snapshot_name(step); }

Path pin_path(int64_t step) { return snapshot_path(step) += ".pin"; }

Path thinned_path(int64_t step) { return snapshot_path(step) += ".thinned"; }

std::optional<int64_t> step_of_part(std::string_view file_name) {
  const auto name = split_name(file_name);
  if (!name || name->second.size() < 2 || name->second[0] != '.' ||
      name->second.find_first_not_of("0123456789", 1) != std::string_view::npos) {
    return std::nullopt;
  }
  return name->first;
}

std::vector<Path> list_past_failures(const Path& run) {
  std::vector<Path> folders;
  for (const std::string& name : list_folder(run / kPastFailuresName)) {
    folders.push_back(Path(kPastFailuresName) / name);
  }
  return folders;
}

std::vector<SnapshotListing> list_snapshots(const Path& run) {
  std::map<int64_t, SnapshotListing> by_step;
  for (const std::string& file_name : list_folder(run / kSnapshotsName)) {
    const auto name = split_name(file_name);
    const auto bytes = size_of_file(run / kSnapshotsName / file_name);
    if (!name || !bytes) continue;  // The writer may thin it out at any moment.
    SnapshotListing& listed = by_step[name->first];
    listed.step = name->first;
    if (name->second.empty()) listed.path = snapshot_path(listed.step);
    if (name->second.empty() || step_of_part(file_name)) listed.bytes += *bytes;
    if (name->second == ".pin") listed.pinned = true;
  }
  std::vector<SnapshotListing> found;
  for (auto& [step, listed] : by_step) {
    if (!listed.path.empty()) found.push_back(std::move(listed));
  }
  return found;
}

void require_named_for(const Path& file, int64_t step) {
  if (file.filename() != snapshot_name(step)) {
    throw Damage("{} is misnamed: it holds state {}", file.string(), step);
  }
}

RunInfo read_run_info(const Path& path) {
  RunInfo info;
  read_container(InputFile(path), kInfoFile, [&](capnp::MessageReader& message) {
    info = from_message(message.getRoot<schema::RunInfo>());
  });
  return info;
}

void write_run_info(const Path& path, const RunInfo& info) {
  capnp::MallocMessageBuilder message;
  to_message(info, message.initRoot<schema::RunInfo>());
  ContainerWriter(path, kInfoFile).commit(message);
}

RecordedFailure read_failure(const Path& path) {
  RecordedFailure recorded;
  read_container(InputFile(path), kFailureFile, [&](capnp::MessageReader& message) {
    recorded = from_message(message.getRoot<schema::Failure>());
  });
  return recorded;
}

void write_failure(const Path& path, const RecordedFailure& recorded) {
  capnp::MallocMessageBuilder message;
  to_message(recorded, message.initRoot<schema::Failure>());
  ContainerWriter(path, kFailureFile).commit(message);
}

}  // namespace trainback::internal
