#include "engine/ops/view.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace trainback::ops {
namespace {

Error misfit(const Dims& sizes, const Dims& wanted) {
  return Error("an array of [{}] does not fit [{}]", fmt::join(sizes, ", "),
               fmt::join(wanted, ", "));
}

}  // namespace

int64_t product_of(const Dims& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

Dims broadcast(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Dims both = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& size = both[a.size() - b.size() + axis];
    if (size == 1) size = b[axis];
    if (size != b[axis] && b[axis] != 1) throw misfit(a, b);
  }
  return both;
}

View View::row_major(void* data, Dims sizes, Type type) {
  Dims strides(sizes.size());
  std::exclusive_scan(sizes.rbegin(), sizes.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return {data, type, std::move(sizes), std::move(strides)};
}

int64_t View::size(int axis) const {
  if (axis >= rank() || axis < -rank())
    throw Error("an array of {} axes has no axis {}", rank(), axis);
  return sizes[axis < 0 ? axis + rank() : axis];
}

bool View::is_row_major() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; expected *= sizes[axis--]) {
    if (sizes[axis] > 1 && strides[axis] != expected) return count() == 0;
  }
  return true;
}

View View::broadcast_to(const Dims& wanted) const {
  if (sizes.size() > wanted.size()) throw misfit(sizes, wanted);
  View result{data, type, wanted, Dims(wanted.size())};
  const size_t added = wanted.size() - sizes.size();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    if (sizes[axis] != wanted[added + axis]) throw misfit(sizes, wanted);
    result.strides[added + axis] = strides[axis];
  }
  return result;
}

View View::permuted(const std::vector<int>& axes) const {
  View result = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    result.sizes[axis] = sizes[axes[axis]];
    result.strides[axis] = strides[axes[axis]];
  }
  return result;
}

std::vector<int> View::memory_order() const {
  std::vector<int> axes(rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::sort(axes.begin(), axes.end(), [&](int a, int b) { return strides[a] > strides[b]; });
  return axes;
}

const View& View::require(const Dims& wanted, Type wanted_type) const {
  if (type != wanted_type) {
    throw Error("it has no kernel for {} here", type == Type::kFloat32 ? "float32" : "float64");
  }
  if (sizes != wanted) throw misfit(sizes, wanted);
  return *this;
}

const View& View::require_row_major(const Dims& wanted, Type wanted_type) const {
  if (!is_row_major()) throw Error("an array is not contiguous");
  return require(wanted, wanted_type);
}

void join_axes(std::initializer_list<View*> views) {
  const int rank = (*views.begin())->rank();
  int kept = 0;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t size = (*views.begin())->sizes[axis];
    if (size == 1) continue;
    const bool joins = kept > 0 && std::ranges::all_of(views, [&](const View* view) {
                         return view->strides[kept - 1] == size * view->strides[axis];
                       });
    if (!joins) ++kept;
    for (View* view : views) {
      view->sizes[kept - 1] = joins ? view->sizes[kept - 1] * size : size;
      view->strides[kept - 1] = view->strides[axis];
    }
  }
  for (View* view : views) {
    view->sizes.resize(kept);
    view->strides.resize(kept);
    if (kept == 0) view->sizes = view->strides = {1};
  }
}

}  // namespace trainback::ops
