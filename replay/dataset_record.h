// Notices that a dataset's files are not the ones a run was recorded with, before any step has to.
// It reads a bounded amount however large they are; the journal covers the bytes that it skips.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "snapshot/run_folder.h"

namespace trainback {

std::vector<DataFile> fingerprint_files(const Path& folder, std::span<const std::string> names);

// One line for each file that was added, removed or changed. Only `names` are read, never a path
// that `recorded` brings.
std::vector<std::string> describe_changes(std::span<const DataFile> recorded, const Path& folder,
                                          std::span<const std::string> names);

}  // namespace trainback
