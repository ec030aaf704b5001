#include "tests/emulator/fiber.h"

#include <sys/mman.h>

#include <new>

// These are null unless the sanitizer is linked in.
extern "C" {
__attribute__((weak)) void __sanitizer_start_switch_fiber(void**, const void*, size_t);
__attribute__((weak)) void __sanitizer_finish_switch_fiber(void*, const void**, size_t*);
__attribute__((weak)) void* __tsan_get_current_fiber();
__attribute__((weak)) void* __tsan_create_fiber(unsigned);
__attribute__((weak)) void __tsan_switch_to_fiber(void*, unsigned);
}

#ifdef __x86_64__
// swapcontext() makes a system call, which would be most of a kernel's time.
extern "C" void trainback_switch_stacks(void** from, void* to);
asm(R"(
  .pushsection .text
trainback_switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#endif

namespace trainback::emulator {

Fiber::Context Fiber::scheduler_;
Fiber* Fiber::running_ = nullptr;

Fiber::Fiber(void (*body)(), int number) : body_(body) {
  constexpr size_t kGuardBytes = size_t{64} << 10;
  constexpr size_t kStackBytes = size_t{256} << 10;
  void* memory = ::mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED || ::mprotect(memory, kGuardBytes, PROT_NONE) != 0)
    throw std::bad_alloc();
  char* stack = static_cast<char*>(memory) + kGuardBytes;
  const size_t used = kStackBytes - number % 64 * 448;
  context_.stack = stack;
  context_.stack_bytes = kStackBytes;
  if (__tsan_create_fiber != nullptr) context_.for_sanitizer = __tsan_create_fiber(0);
#ifdef __x86_64__
  // Six registers, where to go, and a null address for that to return to.
  void** frame = reinterpret_cast<void**>(stack + used) - 8;
  frame[6] = reinterpret_cast<void*>(start);
  context_.stack_pointer = frame;
#else
  ::getcontext(&context_.registers);
  context_.registers.uc_stack = {.ss_sp = stack, .ss_size = used};
  ::makecontext(&context_.registers, start, 0);
#endif
}

void Fiber::resume() {
  running_ = this;
  if (__tsan_get_current_fiber != nullptr) scheduler_.for_sanitizer = __tsan_get_current_fiber();
  go(scheduler_, context_);
}

void Fiber::yield() { go(running_->context_, scheduler_); }

void Fiber::start() {
  arrive(running_->context_);
  running_->body_();
}

void Fiber::go(Context& from, Context& to) {
  if (__sanitizer_start_switch_fiber != nullptr)
    __sanitizer_start_switch_fiber(&from.for_sanitizer, to.stack, to.stack_bytes);
  if (__tsan_switch_to_fiber != nullptr) __tsan_switch_to_fiber(to.for_sanitizer, 0);
#ifdef __x86_64__
  trainback_switch_stacks(&from.stack_pointer, to.stack_pointer);
#else
  ::swapcontext(&from.registers, &to.registers);
#endif
  arrive(from);
}

void Fiber::arrive(Context& at) {
  if (__sanitizer_finish_switch_fiber == nullptr) return;
  const bool from_scheduler = &at != &scheduler_;
  __sanitizer_finish_switch_fiber(at.for_sanitizer, from_scheduler ? &scheduler_.stack : nullptr,
                                  from_scheduler ? &scheduler_.stack_bytes : nullptr);
}

}  // namespace trainback::emulator
