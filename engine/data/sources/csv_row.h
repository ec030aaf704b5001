// One row of delimited text, and the numbers in it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/data/io/text_stream.h"

namespace trainback {

enum class Quotes : uint8_t {
  kChecked,  // A quote that swallows the rows after it is noticed.
  kTrusted,
  kNone,  // A quote is a character like any other.
};

class CsvRow {
 public:
  static constexpr uint64_t kMaxBytes = uint64_t{64} << 20;
  static constexpr size_t kMaxCells = size_t{1} << 20;

  // Reads the row at `offset`, and returns where the next starts: `offset` itself at the end of the
  // file. Throws BadRecord if it finds no end.
  uint64_t read(TextStream& stream, uint64_t offset, char delimiter, Quotes quotes);

  // Then the row is a single line, with its quotes left in.
  bool has_stray_quote() const { return has_stray_quote_; }
  bool ends_in_quotes() const { return within_ == Within::kAfterQuote; }

  size_t size() const { return ends_.size(); }
  size_t width() const;                              // Up to the last cell that is not empty.
  std::string_view operator[](size_t column) const;  // Without quotes, and spaces around it.

 private:
  enum class Within : uint8_t { kCellStart, kPlain, kQuotes, kAfterQuote };

  uint64_t scan(TextStream& stream, uint64_t offset, char delimiter, Quotes quotes);
  bool take(char letter, char delimiter, Quotes quotes);  // Returns whether the row goes on.
  bool holds_whole_rows(char delimiter) const;

  std::string text_;
  std::vector<size_t> ends_;
  Within within_ = Within::kCellStart;
  bool has_line_break_ = false;
  bool has_stray_quote_ = false;
};

// `mark` is the decimal mark. Follows no locale.
std::optional<double> parse_number(std::string_view cell, char mark);

// 1 for true and 0 for false, in any case.
std::optional<double> parse_truth(std::string_view cell);

// Whether the mark could as well separate thousands, as in 1,234.
bool could_be_thousands(std::string_view cell, char mark);

}  // namespace trainback
