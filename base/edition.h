// Which rules turn a run file and its data into batches. A run keeps the edition that it began
// with, so better reading never changes what a stored run sees. docs/run-file.md lists the changes.
#pragma once

#include <cstdint>

namespace trainback {

enum class Edition : uint8_t { kFirst = 1, kSecond = 2, kLatest = kSecond };

}  // namespace trainback
