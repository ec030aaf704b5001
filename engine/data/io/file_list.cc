#include "engine/data/io/file_list.h"

#include <fmt/core.h>
#include <glob.h>

#include <algorithm>
#include <charconv>

namespace trainback {
namespace {

std::string escape_for_glob(const std::string& literal) {
  std::string escaped;
  for (const char letter : literal) {
    if (std::string_view("*?[]\\").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::vector<std::string> match(const Path& folder, const std::string& pattern) {
  if (path_exists(folder / pattern)) return {pattern};  // A real name may hold brackets.
  const std::string prefix = Path(pattern).is_absolute() ? "" : (folder / "").string();
  glob_t found{};
  std::vector<std::string> names;
  if (::glob((escape_for_glob(prefix) + pattern).c_str(), GLOB_NOSORT, nullptr, &found) == 0) {
    for (const std::string path : std::span(found.gl_pathv, found.gl_pathc))
      names.push_back(path.substr(prefix.size()));
  }
  ::globfree(&found);
  std::ranges::sort(names);  // glob's own order follows the locale.
  return names;
}

// WebDataset's way to name shards: "train-{000..127}.tar".
std::vector<std::string> expand_range(const std::string& pattern) {
  constexpr uint32_t kMostShards = 1000000;
  const size_t open = pattern.find('{');
  if (open == std::string::npos) return {pattern};
  const char* start = pattern.data() + open + 1;
  const char* end = pattern.data() + pattern.size();
  uint32_t first = kMostShards;
  uint32_t last = kMostShards;
  const char* dots = std::from_chars(start, end, first).ptr;
  if (!std::string_view(dots, end).starts_with("..")) return {pattern};
  const char* close = std::from_chars(dots + 2, end, last).ptr;
  if (*close != '}' || first > last || last >= kMostShards) return {pattern};
  std::vector<std::string> patterns;
  for (uint32_t n = first; n <= last; ++n)
    patterns.push_back(
        fmt::format("{}{:0{}}{}", pattern.substr(0, open), n, dots - start, close + 1));
  return patterns;
}

std::string describe_absence(const std::string& pattern, const Path& folder, Wanted wanted) {
  if (wanted == Wanted::kFiles && is_folder(folder / pattern))
    return fmt::format(R"("{}" is a folder; for the files in it, write "{}")", pattern,
                       (Path(pattern) / "*").string());
  const bool wild = pattern.find_first_of("*?[") != std::string::npos;
  const char* kind = wanted == Wanted::kFolders ? "folder" : "file";
  return fmt::format(
      "{} \"{}\" in {} ({})",
      wild ? fmt::format("no {} matches", kind) : fmt::format("there is no {}", kind), pattern,
      folder.string(),
      pattern.find('\\') != std::string::npos ? "folders are separated by /"
                                              : "--data DIR looks elsewhere");
}

}  // namespace

std::vector<std::string> match_files(const Settings& settings, std::string_view key,
                                     const Path& folder, Wanted wanted) {
  std::vector<std::string> names;
  for (const std::string& given : settings.texts(key)) {
    for (const std::string& pattern :
         path_exists(folder / given) ? std::vector{given} : expand_range(given)) {
      std::vector<std::string> matched = match(folder, pattern);
      std::erase_if(matched, [&](const std::string& name) {
        return wanted == (is_folder(folder / name) ? Wanted::kFiles : Wanted::kFolders);
      });
      if (matched.empty()) settings.fail(key, describe_absence(pattern, folder, wanted));
      names.insert(names.end(), matched.begin(), matched.end());
    }
  }
  if (names.empty()) settings.fail(key, "the list is empty");
  return names;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

}  // namespace trainback
