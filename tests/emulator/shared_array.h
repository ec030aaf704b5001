// Shared memory that remembers who has touched each element since the last barrier.
#pragma once

#include "tests/emulator/emulator.h"

namespace trainback::emulator {

template <class T>
class SharedElement {
 public:
  operator T() {
    if (written_ < position.first_phase) [[unlikely]]
      fault("shared memory is read before it is written");
    if (written_ == position.phase && writer_ != position.number) [[unlikely]]
      fault("shared memory is read with no barrier since another thread wrote it");
    reader_ = read_ == position.phase && reader_ != position.number ? kSeveral : position.number;
    read_ = position.phase;
    return value_;
  }

  void operator=(T value) {
    if ((read_ == position.phase && reader_ != position.number) ||
        (written_ == position.phase && writer_ != position.number)) [[unlikely]]
      fault("shared memory is written with no barrier since another thread used it");
    writer_ = position.number;
    written_ = position.phase;
    value_ = value;
  }

  void operator=(const SharedElement&) = delete;

 private:
  static constexpr int kSeveral = -1;

  uint64_t written_ = 0;
  uint64_t read_ = 0;
  int writer_ = 0;
  int reader_ = 0;
  T value_{};
};

template <class T, int N>
class SharedArray {
 public:
  SharedElement<T>& operator[](size_t i) {
    if (i < N) [[likely]]
      return elements_[i];
    fault("shared memory is used out of bounds");
    return elements_[0];
  }

 private:
  SharedElement<T> elements_[N];
};

}  // namespace trainback::emulator
