#include "engine/data/sources/csv_row.h"

#include <fast_float/fast_float.h>
#include <fmt/core.h>

#include "engine/data/record.h"

namespace trainback {

bool CsvRow::take(char letter, char delimiter) {
  if (within_ == Within::kQuotes) {
    if (letter == '"') {
      within_ = Within::kAfterQuote;
    } else {
      text_ += letter;
    }
  } else if (letter == '"' && within_ != Within::kPlain) {
    if (within_ == Within::kAfterQuote) text_ += letter;
    within_ = Within::kQuotes;
  } else if (letter == delimiter) {
    ends_.push_back(text_.size());
    within_ = Within::kCellStart;
  } else if (letter == '\n' || letter == '\r') {
    return false;
  } else if (letter != ' ' || within_ != Within::kCellStart) {
    text_ += letter;
    within_ = Within::kPlain;
  }
  return true;
}

uint64_t CsvRow::read(ByteStream& stream, uint64_t offset, char delimiter) {
  text_.clear();
  ends_.clear();
  within_ = Within::kCellStart;
  uint64_t at = offset;
  for (std::string_view part; !(part = text_of(stream.peek(at, 1))).empty();) {
    for (const char letter : part) {
      ++at;
      if (at - offset > kMaxBytes || ends_.size() == kMaxCells) {
        refuse_record("the row is too long, or a quote is never closed",
                      fmt::format("at most {} bytes and {} cells", kMaxBytes, kMaxCells), "more");
      }
      if (take(letter, delimiter)) continue;
      ends_.push_back(text_.size());
      return letter == '\r' && text_of(stream.peek(at, 1)).starts_with('\n') ? at + 1 : at;
    }
  }
  if (within_ == Within::kQuotes)
    refuse_record("the file ends within quotes", "a closing quote", "none");
  ends_.push_back(text_.size());
  return at;
}

size_t CsvRow::width() const {
  size_t width = size();
  while (width > 0 && (*this)[width - 1].empty()) --width;
  return width;
}

std::string_view CsvRow::operator[](size_t column) const {
  if (column >= size()) return {};
  const size_t start = column == 0 ? 0 : ends_[column - 1];
  std::string_view cell = std::string_view(text_).substr(start, ends_[column] - start);
  // With the no-break space of spreadsheets, and the end-of-file mark of DOS.
  for (size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view space : {" ", "\t", "\xC2\xA0", "\x1A"}) {
      if (cell.starts_with(space)) cell.remove_prefix(space.size());
      if (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  return cell;
}

std::optional<double> parse_number(std::string_view cell, char mark) {
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  double value = 0;
  const char* end = cell.data() + cell.size();
  const auto [stop, problem] = fast_float::from_chars_advanced(
      cell.data(), end, value, fast_float::parse_options(fast_float::chars_format::general, mark));
  if (problem == std::errc::invalid_argument || stop != end) return std::nullopt;
  return value;
}

bool could_be_thousands(std::string_view cell, char mark) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  const size_t at = cell.find_first_not_of("0123456789");
  return at >= 1 && at <= 3 && cell[at] == mark && cell[0] != '0' && cell.size() == at + 4 &&
         cell.find_first_not_of("0123456789", at + 1) == std::string_view::npos;
}

}  // namespace trainback
