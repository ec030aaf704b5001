// The seam at which tests inject faults. The test program defines the C library's calls that change
// files, so it sees LMDB's as well as our own. While a Disk lives, those under its folder come
// here.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/files.h"

namespace trainback::testing {

enum class DiskCall { kCreate, kWrite, kSync, kClose, kRename, kRemove };

struct DiskFault {
  int error = 0;             // An errno value. After a failed sync, what it was to save is lost.
  bool short_write = false;  // Only half is written.
  bool done_anyway =
      false;  // With an error: the call has its effect, as on NFS after a lost reply.
};

using FolderImage = std::map<Path, std::string>;  // Files, by their relative paths.

// What comes through a power cut of that which was not synced.
enum class Unsynced { kLost, kKept, kSome };

class Disk {
 public:
  // Called before each operation, one at a time. No sync reaches the real disk.
  using Hook = std::function<DiskFault(DiskCall call, Disk& disk)>;

  explicit Disk(const Path& folder, Hook hook = {});
  Disk(const Disk&) = delete;
  ~Disk();

  // The folder, which must have started empty, were the power to fail now.
  FolderImage after_power_cut(Unsynced names, Unsynced contents);
};

FolderImage image_of(const Path& folder);
void replace_folder(const Path& folder, const FolderImage& image);

}  // namespace trainback::testing
