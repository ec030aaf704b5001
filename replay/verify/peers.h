// The other processes of a client whose state lies in several, as the one with the session sees
// them. They hold the values of the remote entries that the client captures.
#pragma once

#include "base/error.h"
#include "replay/client/client.h"
#include "snapshot/file/slice_writer.h"

namespace trainback {

// A process has gone before its slices were durable. The run is as it was without that snapshot.
class SlicesLost : public Error {
 public:
  SlicesLost() : Error("a process has gone before it had written its slices") {}
};

class Peers {
 public:
  virtual ~Peers() = default;

  // Has them share check_remote_entries() of that snapshot. Throws Damage.
  virtual void check(const Path& snapshot) = 0;

  // Has each process, and this one too, write its slices of the state that capture_early() gave
  // last. Returns their receipts, or throws SlicesLost. Called on the thread that writes snapshots.
  virtual std::vector<Buffer> write_slices(const SliceOrder& order) = 0;

  // How the thread that trains has to wait for that one. It may throw what SlicesLost stood for.
  virtual void wait_until(const std::function<bool()>& is_done) = 0;
};

// With peers, a snapshot's slices stay on disk, and each process reads those that it needs.
inline SnapshotLoader loader_for(Peers* peers) {
  if (peers == nullptr) return read_snapshot;
  return [peers](const Path& path) {
    return open_snapshot(path, [peers](const Path& file) { peers->check(file); });
  };
}

inline SnapshotLoader loader_for(Client& client) {
  if (client.peers() != nullptr || !client.restores_from_disk()) return loader_for(client.peers());
  return [loaded = client.loaded_step()](const Path& file) {
    return open_large_snapshot(file, loaded);
  };
}

}  // namespace trainback
