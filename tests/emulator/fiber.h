// A stack of its own for each thread of a block, so that it can stop at a barrier.
#pragma once

#include <ucontext.h>

#include <cstddef>

namespace trainback::emulator {

class Fiber {
 public:
  // `body` never returns. `number` staggers the stacks, which would otherwise share cache sets.
  Fiber(void (*body)(), int number);
  Fiber(const Fiber&) = delete;

  void resume();        // Until it yields.
  static void yield();  // From the fiber that is running.

 private:
  struct Context {
    void* stack_pointer = nullptr;
    const void* stack = nullptr;
    size_t stack_bytes = 0;
    void* for_sanitizer = nullptr;
#ifndef __x86_64__
    ucontext_t registers;
#endif
  };

  static void start();
  static void go(Context& from, Context& to);
  static void arrive(Context& at);

  static Context scheduler_;
  static Fiber* running_;
  void (*body_)();
  Context context_;
};

}  // namespace trainback::emulator
