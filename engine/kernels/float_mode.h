#pragma once

#include <cstdint>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace trainback {

// While it lives, this thread rounds to nearest, keeps subnormals and traps on nothing, whatever
// another library has set. Loading one that was linked with -ffast-math is enough to change that.
class StandardFloatMode {
 public:
  StandardFloatMode() : saved_(read()) { write(kStandard); }
  StandardFloatMode(const StandardFloatMode&) = delete;
  ~StandardFloatMode() { write(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kStandard = 0x1F80;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
  static constexpr uint64_t kStandard = 0;
  static uint64_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "trainback runs on x86-64 and AArch64"
#endif

  uint64_t saved_;
};

}  // namespace trainback
