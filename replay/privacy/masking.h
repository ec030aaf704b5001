// Takes the values out of command lines and facts that go to other people. No list of secret names
// is ever complete, so a value is masked unless it is known to be harmless.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "snapshot/run/run_info.h"

namespace trainback {

inline constexpr const char* kMasked = "***";

// In lower case: "wandb.apiKey" has wandb, api and key.
std::vector<std::string> words_in_name(std::string_view name);

// Whether `value` is a number or a boolean, and `name` is not like that of a secret.
bool is_harmless(std::string_view name, std::string_view value);

// As many words as were given. Kept are the names of the interpreter and the script without their
// folders, `-m MODULE`, the names of options, and harmless values. Masking again changes nothing.
std::vector<std::string> masked_words(const std::vector<std::string>& words);

// The same for a line that is quoted as by Python's shlex.join.
std::string masked_command(std::string_view line);

// Masks the command, and the values of environment variables.
Environment masked(Environment environment);
// Masks the parent's path, and the values of the changes.
std::optional<ForkOrigin> masked(std::optional<ForkOrigin> fork);

}  // namespace trainback
