// Lets a kernel for contiguous arrays work on views, a piece at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "engine/kernels/compute.h"
#include "engine/ops/view.h"

namespace trainback::ops {

inline constexpr int64_t kPieceLength = 1024;

// One task's access to a view whose axes have been joined. A piece is the view's own memory where
// that is contiguous, and else a copy.
template <class T>
class Pieces {
 public:
  Pieces() {}  // Leaves the room as it is: clearing it would cost more than a small operator.

  void open(const Kernels& kernels, const View& view) {
    kernels_ = &kernels;
    view_ = &view;
    is_direct_ = view.rank() == 1 && view.strides[0] == 1;
    is_constant_ = view.rank() == 1 && view.strides[0] == 0;
  }

  // No piece may be longer than the first.
  T* read(int64_t first, int64_t count) {
    if (!is_direct_ && !is_filled_) {
      for_each_run(first, count, [&](const T* from, T* to, int64_t n) { gather(from, to, n); });
      is_filled_ = is_constant_;
    }
    return place(first);
  }

  T* place(int64_t first) { return is_direct_ ? view_->as<T>() + first : room_.data(); }

  void write_back(int64_t first, int64_t count) {
    if (is_direct_) return;
    for_each_run(first, count, [stride = view_->strides.back()](T* to, const T* from, int64_t n) {
      for (int64_t i = 0; i < n; ++i) to[i * stride] = from[i];
    });
  }

 private:
  // Calls body(in the view, in the room, length) for each stretch along the last axis.
  template <class Body>
  void for_each_run(int64_t first, int64_t count, const Body& body) {
    const int64_t width = view_->sizes.back();
    int64_t column = first % width;
    for (int64_t line = first / width, done = 0; done < count; ++line, column = 0) {
      const int64_t length = std::min(width - column, count - done);
      const int64_t at =
          offset_of(*view_, line, view_->rank() - 1) + column * view_->strides.back();
      body(view_->as<T>() + at, room_.data() + done, length);
      done += length;
    }
  }

  void gather(const T* from, T* to, int64_t n) const {
    const int64_t stride = view_->strides.back();
    if (stride == 1) return void(std::memcpy(to, from, n * sizeof(T)));
    if constexpr (std::is_same_v<T, float>) {
      if (stride == 0) return kernels_->fill(*from, to, n);
    }
    for (int64_t i = 0; i < n; ++i) to[i] = from[i * stride];
  }

  const Kernels* kernels_ = nullptr;
  const View* view_ = nullptr;
  bool is_direct_ = false;
  bool is_constant_ = false;
  bool is_filled_ = false;
  alignas(64) std::array<T, kPieceLength> room_;
};

// Broadcasts the views to the sizes of the first, puts their axes in the order of its memory, and
// calls body(pieces, first element, count) on all the elements.
template <class T, size_t Most, class Body>
void for_each_piece(Compute& compute, std::vector<View> views, int64_t grain, const Body& body) {
  const Dims sizes = views.front().sizes;
  const std::vector<int> order = views.front().memory_order();
  for (View& view : views) {
    view = view.broadcast_to(sizes).permuted(order);
    join_axes({&view});
  }
  compute.pool().split(product_of(sizes), grain, [&](int64_t begin, int64_t end, int) {
    std::array<Pieces<T>, Most> pieces;
    for (size_t i = 0; i < views.size(); ++i) pieces[i].open(compute.kernels(), views[i]);
    for (int64_t first = begin; first < end; first += kPieceLength) {
      body(pieces, first, std::min(kPieceLength, end - first));
    }
  });
}

}  // namespace trainback::ops
