// Sums down the columns of many lines, in an order that does not depend on the threads: each block
// of lines is summed by one task, and the blocks are then added in order.
#pragma once

#include <algorithm>

#include "engine/kernels/compute.h"

namespace trainback {

inline int64_t column_sum_floats(int64_t lines, int64_t width) {
  return divide_up(lines, kColumnSumBlock) * width;
}

// sum_block(first_line, count, sums, thread) fills `width` sums. The totals end up at the start of
// `memory`.
template <class SumBlock>
void sum_columns(Compute& compute, int64_t lines, int64_t width, float* memory,
                 const SumBlock& sum_block) {
  const int64_t blocks = divide_up(lines, kColumnSumBlock);
  compute.for_each(blocks, kColumnSumBlock * width, [&](int64_t block, int thread) {
    const int64_t first = block * kColumnSumBlock;
    sum_block(first, std::min(kColumnSumBlock, lines - first), memory + block * width, thread);
  });
  for (int64_t block = 1; block < blocks; ++block) {
    compute.kernels().add(memory, memory + block * width, memory, width);
  }
}

}  // namespace trainback
