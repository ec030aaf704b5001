#include "debug/open.h"

#include "base/text.h"

namespace trainback::debug {
namespace {

void refuse_likely_mistakes(const Path& path) {
  refuse_url(path);
  if (!path_exists(path)) throw Error("{}: there is no such folder or file", path.string());
  if (path.extension() == ".toml" && !is_folder(path)) {
    throw Error("{} is a run file, and this command takes the folder that `{}` records",
                path.string(), command_line("train", path, "--out DIR"));
  }
}

}  // namespace

RunFolder open_run(const Path& path) {
  refuse_likely_mistakes(path);
  if (!is_folder(path)) {
    throw Error("{} is a file, and this command takes a run's folder; `{}` shows what it holds",
                path.string(), command_line("inspect", path));
  }
  return RunFolder(path);
}

Recording open_recording(const Path& path) {
  refuse_likely_mistakes(path);
  return Recording::open(path);
}

SnapshotOrRecording open_any(const Path& path) {
  refuse_likely_mistakes(path);
  if (is_plain_snapshot(path)) return read_snapshot(path);
  return Recording::open(path);
}

int64_t last_saved_step(const RunFolder& run) {
  const std::vector<SnapshotListing> snapshots = run.snapshots();
  return snapshots.empty() ? 0 : snapshots.back().step;
}

}  // namespace trainback::debug
