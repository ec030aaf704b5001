// A system call at which a traced thread is stopped. The only file that knows its registers.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>

namespace trainback::isolation {

// What reads or writes the thread's memory throws CallError if it cannot.
class Call {
 public:
  explicit Call(pid_t thread);

  pid_t thread() const { return thread_; }
  long number() const;
  uint64_t argument(int index) const;
  std::string text_at(uint64_t address) const;
  void read(uint64_t address, void* to, size_t bytes) const;
  void write(uint64_t address, const void* from, size_t bytes) const;

  // Copies to the unused part of the thread's stack, and returns the address.
  uint64_t push(const void* from, size_t bytes);
  uint64_t push(const std::string& text) { return push(text.c_str(), text.size() + 1); }

  void set_argument(int index, uint64_t value);
  void replace(long number, std::initializer_list<uint64_t> arguments);
  // The kernel does nothing, and the thread gets this result: minus errno for a failure.
  void answer(long result);
  // `edit` takes the result of the kernel's call, and returns the one that the thread gets.
  void edit_result(std::function<long(long)> edit) { edit_ = std::move(edit); }

  // Hands the changes to the kernel. If it returns true, call leave() when the call has ended.
  bool enter();
  // Puts the arguments back, since compiled code expects its registers to survive a system call.
  void leave();

 private:
  pid_t thread_;
  user_regs_struct original_{};
  user_regs_struct registers_{};
  uint64_t pushed_ = 0;
  bool changed_ = false;
  std::optional<long> new_number_;
  std::optional<long> answer_;
  std::function<long(long)> edit_;
};

}  // namespace trainback::isolation
