// The floating-point mode of a thread. Loading a library that was linked with -ffast-math is enough
// to change it, and with it the bits.
#pragma once

#include <cstdint>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace trainback {

// Sets this thread's mode, and puts the old one back.
class FloatMode {
 public:
#if defined(__x86_64__)
  static constexpr uint64_t kStandard = 0x1F80;
  static constexpr uint64_t kFlushAndRoundUp = 0xDFC0;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
  static constexpr uint64_t kStandard = 0;
  static constexpr uint64_t kFlushAndRoundUp = 0x1400000;
  static uint64_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "trainback runs on x86-64 and AArch64"
#endif

  explicit FloatMode(uint64_t mode) : saved_(read()) { write(mode); }
  FloatMode(const FloatMode&) = delete;
  ~FloatMode() { write(saved_); }

 private:
  uint64_t saved_;
};

// Rounds to nearest, keeps subnormals, and traps on nothing.
class StandardFloatMode : public FloatMode {
 public:
  StandardFloatMode() : FloatMode(kStandard) {}
};

}  // namespace trainback
