#include "replay/program/crash_frames.h"

#include <execinfo.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <mutex>

namespace trainback {
namespace {

constexpr int kMaxFrames = 128;
constexpr int kOwnFrames = 2;  // The handler, and the kernel's way back from it.

std::array<char, 4096> frames_file{};
pid_t watched_process = 0;
std::array<struct sigaction, NSIG> earlier_actions;
std::array<char, size_t{128} << 10> spare_stack;  // The fault may be that the usual one is full.

void write_frames(int file, std::span<void*> frames) {
  static std::array<char, 4096> text;
  for (const void* frame : frames) {
    char* end =
        std::to_chars(text.data(), &text.back(), reinterpret_cast<uintptr_t>(frame), 16).ptr;
    *end++ = ' ';
    if (::write(file, text.data(), end - text.data()) < 0) return;
  }
  const Descriptor maps(::open("/proc/self/maps", O_RDONLY));
  text[0] = '\n';
  for (ssize_t size = 1; size > 0; size = ::read(maps.get(), text.data(), text.size())) {
    if (::write(file, text.data(), size) < 0) return;
  }
}

void on_fault(int signal, siginfo_t* info, void* /*context*/) {
  // The first fault is the one of interest: a handler further on may raise another.
  const int file = ::getpid() == watched_process
                       ? ::open(frames_file.data(), O_WRONLY | O_CREAT | O_EXCL, 0600)
                       : -1;
  if (file >= 0) {
    std::array<void*, kMaxFrames> frames{};
    const int count = ::backtrace(frames.data(), kMaxFrames);
    write_frames(file, std::span(frames).first(count).subspan(std::min(count, kOwnFrames)));
    ::close(file);
  }
  ::sigaction(signal, &earlier_actions[signal], nullptr);
  // A fault from an instruction recurs when the instruction is retried, so only a sent signal is
  // raised again.
  if (info->si_code <= 0) ::raise(signal);
}

}  // namespace

void leave_frames_on_crash(const Path& file) {
  if (file.native().size() >= frames_file.size()) return;
  frames_file = {};
  file.native().copy(frames_file.data(), frames_file.size());
  watched_process = ::getpid();
  static std::once_flag installed;
  std::call_once(installed, [] {
    void* frame = nullptr;
    ::backtrace(&frame, 1);  // The first call loads a library, which a handler may not.
    stack_t stack{};
    if (::sigaltstack(nullptr, &stack) == 0 && (stack.ss_flags & SS_DISABLE) != 0) {
      stack = {.ss_sp = spare_stack.data(), .ss_size = spare_stack.size()};
      ::sigaltstack(&stack, nullptr);
    }
    struct sigaction action {};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) {
      ::sigaction(signal, &action, &earlier_actions[signal]);
    }
  });
}

}  // namespace trainback
