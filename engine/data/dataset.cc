#include "engine/data/dataset.h"

#include <glob.h>

#include <algorithm>

#include "snapshot/error.h"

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
    for (const std::string path : std::span(found.gl_pathv, found.gl_pathc)) {
      if (!is_folder(path)) names.push_back(path.substr(prefix.size()));
    }
  }
  ::globfree(&found);
  std::ranges::sort(names);  // glob's own order follows the locale.
  return names;
}

}  // namespace

Dataset::Dataset(const Settings& data, const Settings& listing, Path folder)
    : source_(make_source(data)), format_(data.text("format")), folder_(std::move(folder)) {
  for (const std::string& pattern : listing.texts("files")) {
    const std::vector<std::string> matched = match(folder_, pattern);
    if (matched.empty()) {
      const bool wild = pattern.find_first_of("*?[") != std::string::npos;
      listing.fail("files", fmt::format("{} \"{}\" in {} (--data DIR looks elsewhere)",
                                        wild ? "no file matches" : "there is no file", pattern,
                                        folder_.string()));
    }
    names_.insert(names_.end(), matched.begin(), matched.end());
  }
  if (names_.empty()) listing.fail("files", "the list is empty");
  for (const std::string& name : names_) total_bytes_ += InputFile(folder_ / name).size();
}

std::unique_ptr<RecordReader> Dataset::open(uint32_t file, bool in_order) const {
  return source_->open(folder_ / names_[file], in_order);
}

void Dataset::fetch(RecordRef& record) const {
  int64_t offset = record.place.offset;
  if (record.bytes.empty()) open(record.place.file, false)->read(offset, record.bytes);
}

int64_t Dataset::count_records() const {
  int64_t count = 0;
  Buffer bytes;
  for (uint32_t file = 0; file < names_.size(); ++file) {
    const auto reader = open(file, true);
    for (int64_t offset = 0; reader->read(offset, bytes);) ++count;
  }
  return count;
}

}  // namespace trainback
