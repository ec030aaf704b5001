// From the patterns of a run file to names. Nothing depends on the locale or on a folder's order.
#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "engine/config/settings.h"

namespace trainback {

enum class Wanted : uint8_t { kFiles, kFolders, kEither };

// In the order of the patterns, and within a pattern in the order of their bytes. Fails on `key` if
// a pattern matches nothing.
std::vector<std::string> match_files(const Settings& settings, std::string_view key,
                                     const Path& folder, Wanted wanted = Wanted::kFiles);

std::string lower_case(std::string_view text);  // Of ASCII letters.

}  // namespace trainback
