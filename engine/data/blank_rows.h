// Packed rows are all that a cursor holds by value. A blank row has a hash in place of its values,
// and still names its records, so that it can be cut from them again. docs/format.md has the bytes.
#pragma once

#include "engine/data/decoder.h"

namespace trainback {

// The entries that hold rows with their values, in any cursor wherever it lies in the state.
std::vector<std::string> entries_with_rows(const State& state);

// Blanks those, and returns their paths. Throws Error if a cursor holds bytes that are no rows.
std::vector<std::string> blank_rows(State& state);

// Gives the blank ones among `rows` their values back. `stages` is how many come up to `pack`.
// Throws Error if the records no longer hold them.
void refill_rows(std::span<RecordRef* const> rows, const Dataset& dataset, Decoder& decoder,
                 size_t stages, ThreadPool& pool);

}  // namespace trainback
