// Takes the project's own pages and lists apart.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/files.h"

namespace trainback::testing {

using WordSet = std::set<std::string>;

Path in_source(const Path& name);  // From the repository's root.

std::vector<std::string> lines_of(std::string_view text);

// The runs of letters, digits and `also`.
std::vector<std::string> words_of(std::string_view text, std::string_view also = "_");

// What stands between backticks in Markdown, outside its blocks of code.
std::vector<std::string> code_spans(std::string_view markdown);

// From the heading that starts with `start` to the next one. Empty if there is none.
std::string section_of(const std::string& markdown, const std::string& start);

}  // namespace trainback::testing
