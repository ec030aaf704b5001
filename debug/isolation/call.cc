#include "debug/isolation/call.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>

#include "debug/isolation/view.h"

namespace trainback::isolation {
namespace {

using Registers = user_regs_struct;

constexpr int kArguments = 6;
constexpr long kNoCall = -1;
constexpr uint64_t kRedZone = 128;  // Bytes below the stack pointer that a function may use.
constexpr uint64_t kSmallestPage = 4096;

// A thread whose registers cannot be set must not go on to make the call that it meant to.
void transfer(decltype(PTRACE_GETREGSET) request, pid_t thread, long set, iovec data) {
  if (::ptrace(request, thread, set, &data) != 0 && errno != ESRCH) ::kill(thread, SIGKILL);
}

#if defined(__x86_64__)

auto& argument_in(auto& registers, int index) {
  return *std::array{&registers.rdi, &registers.rsi, &registers.rdx,
                     &registers.r10, &registers.r8,  &registers.r9}[index];
}
auto& result_in(Registers& registers) { return registers.rax; }
uint64_t stack_in(const Registers& registers) { return registers.rsp; }
long number_in(const Registers& registers) { return static_cast<long>(registers.orig_rax); }
void set_number(pid_t /*thread*/, Registers& registers, long number) {
  registers.orig_rax = number;
}

#elif defined(__aarch64__)

auto& argument_in(auto& registers, int index) { return registers.regs[index]; }
auto& result_in(Registers& registers) { return registers.regs[0]; }
uint64_t stack_in(const Registers& registers) { return registers.sp; }
long number_in(const Registers& registers) { return static_cast<long>(registers.regs[8]); }
void set_number(pid_t thread, Registers& /*registers*/, long number) {
  int value = static_cast<int>(number);
  transfer(PTRACE_SETREGSET, thread, NT_ARM_SYSTEM_CALL, {&value, sizeof value});
}

#else
#error "trainback runs on x86-64 and AArch64"
#endif

}  // namespace

Call::Call(pid_t thread) : thread_(thread) {
  transfer(PTRACE_GETREGSET, thread_, NT_PRSTATUS, {&original_, sizeof original_});
  registers_ = original_;
}

long Call::number() const { return number_in(original_); }

uint64_t Call::argument(int index) const { return argument_in(original_, index); }

void Call::read(uint64_t address, void* to, size_t bytes) const {
  const iovec here{to, bytes};
  const iovec there{reinterpret_cast<void*>(address), bytes};
  if (::process_vm_readv(thread_, &here, 1, &there, 1, 0) != static_cast<ssize_t>(bytes)) {
    throw CallError{errno == EPERM ? EPERM : EFAULT};
  }
}

void Call::write(uint64_t address, const void* from, size_t bytes) const {
  const iovec here{const_cast<void*>(from), bytes};
  const iovec there{reinterpret_cast<void*>(address), bytes};
  if (::process_vm_writev(thread_, &here, 1, &there, 1, 0) != static_cast<ssize_t>(bytes)) {
    throw CallError{EFAULT};
  }
}

std::string Call::text_at(uint64_t address) const {
  std::string text;
  std::array<char, kSmallestPage> page;
  while (text.size() < PATH_MAX) {
    // The next page may not be mapped.
    const size_t bytes = kSmallestPage - (address + text.size()) % kSmallestPage;
    read(address + text.size(), page.data(), bytes);
    const size_t length = ::strnlen(page.data(), bytes);
    text.append(page.data(), length);
    if (length < bytes) return text;
  }
  throw CallError{ENAMETOOLONG};
}

// Word by word, since ptrace grows a stack where process_vm_writev does not.
uint64_t Call::push(const void* from, size_t bytes) {
  pushed_ += (bytes + sizeof(long) - 1) / sizeof(long) * sizeof(long);
  const uint64_t address = stack_in(original_) - kRedZone - pushed_;
  for (size_t done = 0; done < bytes; done += sizeof(long)) {
    long word = 0;
    std::memcpy(&word, static_cast<const char*>(from) + done, std::min(sizeof word, bytes - done));
    if (::ptrace(PTRACE_POKEDATA, thread_, address + done, word) != 0) throw CallError{EFAULT};
  }
  return address;
}

void Call::set_argument(int index, uint64_t value) {
  argument_in(registers_, index) = value;
  changed_ = true;
}

void Call::replace(long number, std::initializer_list<uint64_t> arguments) {
  new_number_ = number;
  for (int index = 0; const uint64_t value : arguments) set_argument(index++, value);
}

void Call::answer(long result) { answer_ = result; }

bool Call::enter() {
  if (answer_) {
    registers_ = original_;
    result_in(registers_) = *answer_;
    new_number_ = kNoCall;
  }
  if (new_number_) set_number(thread_, registers_, *new_number_);
  if (answer_ || changed_) {
    transfer(PTRACE_SETREGSET, thread_, NT_PRSTATUS, {&registers_, sizeof registers_});
  }
  return !answer_ && (changed_ || edit_);
}

void Call::leave() {
  transfer(PTRACE_GETREGSET, thread_, NT_PRSTATUS, {&registers_, sizeof registers_});
  auto result = static_cast<long>(result_in(registers_));
  try {
    if (edit_) result = edit_(result);
  } catch (const CallError& error) {
    result = -error.code;
  }
  for (int index = 0; index < kArguments; ++index) argument_in(registers_, index) = argument(index);
  if (new_number_) set_number(thread_, registers_, number());
  result_in(registers_) = result;
  transfer(PTRACE_SETREGSET, thread_, NT_PRSTATUS, {&registers_, sizeof registers_});
}

}  // namespace trainback::isolation
