#include "tests/support/text.h"

#include <cctype>
#include <sstream>

namespace trainback::testing {

Path in_source(const Path& name) { return SOURCE_FOLDER / name; }

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines;
  std::istringstream stream{std::string(text)};
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

std::vector<std::string> words_of(std::string_view text, std::string_view also) {
  std::vector<std::string> words;
  bool within = false;
  for (const char letter : text) {
    const bool belongs = std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
                         also.find(letter) != std::string_view::npos;
    if (belongs && !within) words.emplace_back();
    if (belongs) words.back() += letter;
    within = belongs;
  }
  return words;
}

std::vector<std::string> code_spans(std::string_view markdown) {
  std::vector<std::string> spans;
  bool in_block = false;
  bool in_span = false;
  for (const std::string& line : lines_of(markdown)) {
    if (line.starts_with("```")) in_block = !in_block;
    if (in_block || line.starts_with("```")) continue;
    for (const char letter : line + " ") {
      if (letter == '`' && !in_span) spans.emplace_back();
      if (letter == '`') in_span = !in_span;
      if (letter != '`' && in_span) spans.back() += letter;
    }
  }
  return spans;
}

std::string section_of(const std::string& markdown, const std::string& start) {
  const size_t first = markdown.find("\n" + start);
  if (first == std::string::npos) return "";
  return markdown.substr(first, markdown.find("\n##", first + 1) - first);
}

}  // namespace trainback::testing
