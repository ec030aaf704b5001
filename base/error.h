// The one way that trainback reports a call or an input that it cannot use. A training step that
// fails is a result, not an error: see failure.h.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <utility>

namespace trainback {

class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Stored bytes are not what was written. A caller may fall back on something older.
class Damage : public Error {
 public:
  using Error::Error;
};

// A write found no room, or the user's quota is used up. It may succeed once files are removed.
class DiskFull : public Error {
 public:
  using Error::Error;
};

// Receives a message for the user about something that does not stop the work.
using Notify = std::function<void(const std::string&)>;

}  // namespace trainback
