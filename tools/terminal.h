// Text for people. Names and messages come from strangers' files, and must stay text.
#pragma once

#include <string>
#include <string_view>

namespace trainback {

// With control characters and broken UTF-8 written as \xNN.
std::string printable(std::string_view text);

// As one word of a shell command.
std::string shell_word(std::string_view text);

// One line on standard error.
void note(const std::string& message);

bool progress_is_on_terminal();

}  // namespace trainback
