// Text for people. Names and messages may come from a stranger's files, and must stay inert.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace trainback {

// Writes control characters and broken UTF-8 as \xNN.
std::string printable(std::string_view text);

// Quotes `text` as one word of a shell command.
std::string shell_word(std::string_view text);

// "trainback COMMAND PATH OPTIONS -- PROGRAM", for a message that says what to type next.
std::string command_line(std::string_view command, const std::filesystem::path& path,
                         std::string_view options = "",
                         const std::vector<std::string>& program = {});

std::string count_in_words(int64_t count, std::string_view thing);  // "2 records"
std::string number_text(double value);  // A whole number in full, or four significant digits.

}  // namespace trainback
