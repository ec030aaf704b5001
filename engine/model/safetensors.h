// The safetensors format, to and from a State whose paths are the tensors' names.
#pragma once

#include <map>

#include "base/files.h"
#include "snapshot/state/state.h"

namespace trainback {

State read_safetensors(const Path& path);

void write_safetensors(const Path& path, const State& tensors,
                       const std::map<std::string, std::string>& metadata);

}  // namespace trainback
