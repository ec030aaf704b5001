// Searches the rows of a step's batch for those that a failure needs.
#pragma once

#include <functional>

#include "replay/verify/outcome.h"

namespace trainback::debug {

using Rows = std::vector<size_t>;
using RowTest = std::function<bool(const Rows& rows)>;

// Whether a replay with other rows has ended in that failure. Another tensor of the same operation
// may fail first, so messages are not compared.
bool fails_alike(const Outcome& tried, const Failure& wanted);

// The smallest set of rows found for which `fails` is true: no single row can be removed from it.
// `fails` must be true for all `count` rows together. `likely` is tried first.
Rows fewest_rows(size_t count, const Rows& likely, const RowTest& fails);

// The same, if exactly one half of the batch fails, and else no rows. A failure that has nothing to
// do with the batch thus costs two tests.
Rows fewest_rows_of_one_half(size_t count, const RowTest& fails);

// Those of `rows` that fail among the batch's other rows, or all of them if none does. A step may
// need some number of rows whatever they hold, as batch norm needs two.
Rows without_fillers(const Rows& rows, size_t count, const RowTest& fails);

}  // namespace trainback::debug
