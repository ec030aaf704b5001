#include "engine/data/sources/csv_row.h"

#include <fast_float/fast_float.h>
#include <fmt/core.h>

#include <algorithm>

#include "engine/data/io/file_list.h"
#include "engine/data/record.h"

namespace trainback {

namespace {

std::vector<std::string_view> split_at(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find_first_of(separators);
    parts.push_back(text.substr(0, end));
  }
  return parts;
}

}  // namespace

bool CsvRow::take(char letter, char delimiter, Quotes quotes) {
  if (within_ == Within::kQuotes) {
    if (letter == '"') {
      within_ = Within::kAfterQuote;
    } else {
      text_ += letter;
      has_line_break_ |= letter == '\n' || letter == '\r';
    }
  } else if (letter == '"' && within_ != Within::kPlain && quotes != Quotes::kNone) {
    if (within_ == Within::kAfterQuote) text_ += letter;
    within_ = Within::kQuotes;
  } else if (letter == delimiter) {
    ends_.push_back(text_.size());
    within_ = Within::kCellStart;
  } else if (letter == '\n' || letter == '\r') {
    return false;
  } else if (letter != ' ' || within_ != Within::kCellStart) {
    // Text goes on after the quote, so that was meant to open a cell of a later row.
    if (within_ == Within::kAfterQuote && letter != ' ') has_stray_quote_ |= has_line_break_;
    text_ += letter;
    within_ = Within::kPlain;
  }
  return true;
}

uint64_t CsvRow::scan(TextStream& stream, uint64_t offset, char delimiter, Quotes quotes) {
  text_.clear();
  ends_.clear();
  within_ = Within::kCellStart;
  has_line_break_ = has_stray_quote_ = false;
  uint64_t at = offset;
  for (std::string_view part; !(part = stream.peek(at)).empty();) {
    for (const char letter : part) {
      ++at;
      if (at - offset > kMaxBytes || ends_.size() == kMaxCells) {
        if (quotes == Quotes::kChecked && within_ == Within::kQuotes) return at;
        refuse_record("the row is too long, or a quote is never closed",
                      fmt::format("at most {} bytes and {} cells", kMaxBytes, kMaxCells), "more");
      }
      if (take(letter, delimiter, quotes)) continue;
      ends_.push_back(text_.size());
      return letter == '\r' && stream.peek(at).starts_with('\n') ? at + 1 : at;
    }
  }
  if (within_ == Within::kQuotes && quotes == Quotes::kTrusted)
    refuse_record("the file ends within quotes", "a closing quote", "none");
  ends_.push_back(text_.size());
  return at;
}

// Two stray quotes make a cell that is valid CSV. Its lines give it away: each has as many cells as
// the others, and a column is all numbers, or there are too many for chance.
bool CsvRow::holds_whole_rows(char delimiter) const {
  std::string whole;
  for (size_t i = 0; i < size(); ++i) (i == 0 ? whole : whole += delimiter) += (*this)[i];
  std::vector<bool> all_numbers;
  size_t lines = 0;
  for (const std::string_view line : split_at(whole, "\r\n")) {
    if (line.empty()) continue;
    const std::vector<std::string_view> cells = split_at(line, {&delimiter, 1});
    if (lines++ == 0) all_numbers.assign(cells.size(), true);
    if (cells.size() == 1 || cells.size() != all_numbers.size()) return false;
    for (size_t i = 0; i < cells.size(); ++i) {
      const std::string_view cell = bare_text(cells[i]);
      if (!parse_number(cell, '.') && !parse_number(cell, ',')) all_numbers[i] = false;
    }
  }
  return lines > 3 || (lines > 1 && std::ranges::count(all_numbers, true) > 0);
}

uint64_t CsvRow::read(TextStream& stream, uint64_t offset, char delimiter, Quotes quotes) {
  uint64_t end = scan(stream, offset, delimiter, quotes);
  const bool stray =
      quotes == Quotes::kChecked && (has_stray_quote_ || within_ == Within::kQuotes ||
                                     (has_line_break_ && holds_whole_rows(delimiter)));
  if (stray) end = scan(stream, offset, delimiter, Quotes::kNone);
  has_stray_quote_ = stray;
  return end;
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

std::optional<double> parse_truth(std::string_view cell) {
  if (cell.size() == 4 && lower_case(cell) == "true") return 1;
  if (cell.size() == 5 && lower_case(cell) == "false") return 0;
  return std::nullopt;
}

bool could_be_thousands(std::string_view cell, char mark) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  const size_t at = cell.find_first_not_of("0123456789");
  return at >= 1 && at <= 3 && cell[at] == mark && cell[0] != '0' && cell.size() == at + 4 &&
         cell.find_first_not_of("0123456789", at + 1) == std::string_view::npos;
}

}  // namespace trainback
