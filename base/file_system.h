// What a file system can do.
#pragma once

#include "base/files.h"

namespace trainback {

// The file names that examine_file_system() uses start with this.
inline constexpr std::string_view kProbePrefix = ".probe-";

struct FileSystem {
  bool has_flock = true;
};

// Tries in `folder` what AtomicFile and MappedFile need, and throws if that is not supported. So it
// does for a bucket that is mounted as a folder, where a rename is a copy and a lock holds nothing.
FileSystem examine_file_system(const Path& folder);

// Only the second of those checks. `folder` need not exist.
void refuse_mounted_bucket(const Path& folder);

bool means_no_locks(int error);  // For the errno of flock or fcntl.

}  // namespace trainback
