#include "base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <cmath>

namespace trainback {
namespace {

// The length of the character at the start of `text`, or 0 if it is not one to print.
size_t printable_length(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  if (byte(0) < 0x80) return byte(0) >= 0x20 && byte(0) != 0x7F ? 1 : 0;
  const size_t length = std::countl_one(byte(0));
  if (byte(0) < 0xC2 || length > std::min<size_t>(4, text.size())) return 0;
  for (size_t i = 1; i < length; ++i) {
    if (std::countl_one(byte(i)) != 1) return 0;
  }
  return byte(0) == 0xC2 && byte(1) < 0xA0 ? 0 : length;  // U+0080 to U+009F are controls too.
}

}  // namespace

std::string printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    safe += length > 0 ? std::string(text.substr(0, length))
                       : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return safe;
}

std::string shell_word(std::string_view text) {
  const auto plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("_-./=:+,@").find(letter) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  std::string quoted = "'";
  for (const char letter : printable(text))
    quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

std::string count_in_words(int64_t count, std::string_view thing) {
  return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
}

std::string command_line(std::string_view command, const std::filesystem::path& path,
                         std::string_view options, const std::vector<std::string>& program) {
  std::string text =
      fmt::format("trainback {} {}{}{}", command,
                  shell_word((path.native().starts_with('-') ? "./" : "") + path.string()),
                  options.empty() ? "" : " ", options);
  if (!program.empty()) text += " --";
  for (const std::string& word : program) text += " " + shell_word(word);
  return text;
}

std::string number_text(double value) {
  if (std::isnan(value)) return "nan";
  const bool whole = std::abs(value) < 1e9 && value == std::floor(value);
  return whole ? fmt::format("{:.0f}", value) : fmt::format("{:.4g}", value);
}

}  // namespace trainback
