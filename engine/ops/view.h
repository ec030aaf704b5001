// An array that an operator reads or writes, in memory that its caller owns.
#pragma once

#include <cstdint>
#include <vector>

namespace trainback::ops {

enum class Type : uint8_t { kFloat32, kFloat64 };

using Dims = std::vector<int64_t>;

int64_t product_of(const Dims& sizes);
Dims broadcast(const Dims& a, const Dims& b);  // By NumPy's rule. Throws if they do not fit.

struct View {
  void* data = nullptr;
  Type type = Type::kFloat32;
  Dims sizes;
  Dims strides;  // In elements. None is negative.

  static View row_major(void* data, Dims sizes, Type type = Type::kFloat32);

  template <class T = float>
  T* as() const {
    return static_cast<T*>(data);
  }
  int rank() const { return static_cast<int>(sizes.size()); }
  int64_t count() const { return product_of(sizes); }
  int64_t size(int axis) const;  // Throws if there is no such axis. -1 is the last.
  bool is_row_major() const;

  View broadcast_to(const Dims& wanted) const;
  View permuted(const std::vector<int>& axes) const;
  // The axes from the largest stride to the smallest.
  std::vector<int> memory_order() const;

  // These throw unless the view is so. An operator calls them before it touches any memory.
  const View& require(const Dims& wanted, Type wanted_type = Type::kFloat32) const;
  const View& require_row_major(const Dims& wanted, Type wanted_type = Type::kFloat32) const;
};

// Calls body with a zero of the C++ type.
template <class Body>
void with_type(Type type, const Body& body) {
  type == Type::kFloat32 ? body(0.0F) : body(0.0);
}

// Joins neighbouring axes wherever all the views, which have the same sizes, allow it. The
// elements keep their row-major order, and at least one axis is left.
void join_axes(std::initializer_list<View*> views);

// Where the element of that row-major number is, counting only the first `axes` axes.
inline int64_t offset_of(const View& view, int64_t number, int axes) {
  int64_t offset = 0;
  for (int axis = axes - 1; axis > 0; --axis) {
    offset += number % view.sizes[axis] * view.strides[axis];
    number /= view.sizes[axis];
  }
  return axes > 0 ? offset + number * view.strides[0] : 0;
}

}  // namespace trainback::ops
