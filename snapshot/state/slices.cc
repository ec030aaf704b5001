#include "snapshot/state/slices.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/memory.h"

namespace trainback {

bool Box::lies_within(const Shape& array) const {
  if (offset.size() != array.size() || shape.size() != array.size()) return false;
  for (size_t i = 0; i < array.size(); ++i) {
    if (offset[i] < 0 || shape[i] < 0 || offset[i] > array[i] - shape[i]) return false;
  }
  return true;
}

std::string describe(const Box& box) {
  std::vector<std::string> ranges;
  ranges.reserve(box.shape.size());
  for (size_t i = 0; i < box.shape.size(); ++i) {
    ranges.push_back(fmt::format("{}:{}", box.offset[i], box.offset[i] + box.shape[i]));
  }
  return fmt::format("[{}]", fmt::join(ranges, ", "));
}

Overlap::Overlap(const Box& first, const Box& second) {
  int64_t first_stride = 1;
  int64_t second_stride = 1;
  bool is_contiguous = true;
  for (size_t i = first.shape.size(); i-- > 0;) {
    const int64_t low = std::max(first.offset[i], second.offset[i]);
    const int64_t size =
        std::min(first.offset[i] + first.shape[i], second.offset[i] + second.shape[i]) - low;
    if (size <= 0) {
      runs_ = 0;
      return;
    }
    start_.in_first += (low - first.offset[i]) * first_stride;
    start_.in_second += (low - second.offset[i]) * second_stride;
    if (is_contiguous) {
      start_.length *= size;
    } else {
      axes_.push_back({size, first_stride, second_stride});
      runs_ *= size;
    }
    is_contiguous = is_contiguous && size == first.shape[i] && size == second.shape[i];
    first_stride *= first.shape[i];
    second_stride *= second.shape[i];
  }
}

Overlap::Run Overlap::run(int64_t number) const {
  Run found = start_;
  for (const Axis& axis : axes_) {
    found.in_first += number % axis.size * axis.first_stride;
    found.in_second += number % axis.size * axis.second_stride;
    number /= axis.size;
  }
  return found;
}

void Overlap::for_each_run(int64_t begin, int64_t end,
                           const std::function<void(const Run&)>& visit) const {
  int64_t number = 0;  // Of the first run that ends after `begin`.
  for (int64_t above = runs_; number < above;) {
    const int64_t middle = number + (above - number) / 2;
    if (run(middle).in_first + start_.length <= begin) {
      number = middle + 1;
    } else {
      above = middle;
    }
  }
  for (; number < runs_; ++number) {
    const Run whole = run(number);
    if (whole.in_first >= end) return;
    const int64_t from = std::max(whole.in_first, begin);
    visit({from, whole.in_second + (from - whole.in_first),
           std::min(whole.in_first + whole.length, end) - from});
  }
}

uint64_t size_in_bytes(const Entry& entry) {
  return entry.remote ? element_count(entry.shape) * size_of(entry.dtype) : entry.bytes.size();
}

bool has_remote_values(const State& state) {
  return std::ranges::any_of(state.entries(), [](const auto& item) {
    return item.second.remote && size_in_bytes(item.second) > 0;
  });
}

Entry read_block(const Entry& entry, const Box& box) {
  if (!box.lies_within(entry.shape)) {
    throw Error("a slice of shape {} at {} does not lie within {}", describe(box.shape),
                describe(box.offset), describe(entry.dtype, entry.shape));
  }
  const size_t width = size_of(entry.dtype);
  const size_t bytes = element_count(box.shape) * width;
  require_memory(bytes, describe(entry.dtype, box.shape));
  const std::shared_ptr<std::byte> memory = allocate_untouched<std::byte>(bytes);
  if (!entry.remote) {
    Overlap(Box::whole(entry.shape), box).for_each_run(0, INT64_MAX, [&](const Overlap::Run& run) {
      copy_bytes(entry.bytes.subspan(run.in_first * width, run.length * width),
                 memory.get() + run.in_second * width);
    });
  } else if (bytes > 0) {
    entry.remote->read(box, {memory.get(), bytes});
  }
  return {entry.dtype, box.shape, {memory.get(), bytes}, memory, entry.incidental};
}

Entry in_memory(const Entry& entry) {
  if (!entry.remote) return entry;
  Entry whole = read_block(entry, Box::whole(entry.shape));
  whole.sharded = entry.sharded;
  return whole;
}

}  // namespace trainback
