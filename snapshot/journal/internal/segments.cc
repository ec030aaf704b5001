#include "snapshot/journal/internal/segments.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace trainback::internal {
namespace {

constexpr size_t kDigits = 12;

Path folder_of(const Path& journal) { return Path(journal).replace_extension(); }

int64_t number_at(std::string_view name, size_t at) {
  int64_t number = -1;
  const std::string_view digits = name.substr(std::min(at, name.size()), kDigits);
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

}  // namespace

Path segment_path(const Path& journal, int64_t number, int64_t first) {
  return folder_of(journal) / fmt::format("{:0{}}-{:0{}}.mdb", number, kDigits, first, kDigits);
}

std::vector<Segment> list_segments(const Path& journal) {
  std::vector<Segment> segments;
  for (const std::string& name : list_folder(folder_of(journal))) {
    const int64_t number = number_at(name, 0);
    const int64_t first = number_at(name, kDigits + 1);
    if (number < 1 || first < 0) continue;
    Path file = segment_path(journal, number, first);
    if (file.filename() == name) segments.push_back({std::move(file), number, first});
  }
  // Looked for last, since a writer makes this file before it removes the segments.
  if (path_exists(journal)) segments.insert(segments.begin(), {journal});
  int64_t end = kEndless;
  for (auto segment = segments.rbegin(); segment != segments.rend(); ++segment) {
    segment->end = std::max(segment->first, end);
    end = std::min(segment->first, end);
  }
  return segments;
}

}  // namespace trainback::internal
