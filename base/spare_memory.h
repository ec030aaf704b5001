// How much more memory this process can take before it is killed, or an allocation fails.
#pragma once

#include <cstdint>
#include <filesystem>

namespace trainback {

// The least that the machine, the process's control groups (v1 or v2) and its resource limits
// leave. It is less what the process has given back since its peak, as it may need that again.
// /proc and /sys are looked for under `root`.
uint64_t spare_memory(const std::filesystem::path& root = "/");

// Whether a copy that trainback could do without may be made. It may take half of what is spare.
bool has_room_for_copy(uint64_t bytes);

// Whether memory counts against a limit even while the kernel is free to take its pages back.
bool limits_address_space();

}  // namespace trainback
