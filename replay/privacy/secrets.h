// Finds credentials and arguments in texts that go to other people: in a failure's message, and in
// a script's state. Unlike a command line, such a text is needed, so only what is recognized goes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "snapshot/state/failure.h"

namespace trainback {

class Secrets {
 public:
  // Also knows the credentials in this process's environment variables.
  explicit Secrets(const std::vector<std::string>& command);

  // Whether a text that is stored under `name` is a credential, or holds one.
  bool is_in(std::string_view name, std::string_view text) const;

  // The credentials, and the values of masked arguments, that the failure's texts quote.
  std::vector<std::string> quoted_by(const Failure& failure) const;

  // Masks those, and `more`, which quoted_by() gave in the process that failed.
  void mask(Failure& failure, std::vector<std::string> more) const;

 private:
  std::vector<std::string> credentials_;
  std::vector<std::string> arguments_;
};

}  // namespace trainback
