// One row of delimited text, and the numbers in it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/data/io/byte_stream.h"

namespace trainback {

class CsvRow {
 public:
  static constexpr uint64_t kMaxBytes = uint64_t{64} << 20;
  static constexpr size_t kMaxCells = size_t{1} << 20;

  // Reads the row at `offset`, and returns where the next starts: `offset` itself at the end of the
  // file. Throws BadRecord if it finds no end.
  uint64_t read(ByteStream& stream, uint64_t offset, char delimiter);

  size_t size() const { return ends_.size(); }
  size_t width() const;                              // Up to the last cell that is not empty.
  std::string_view operator[](size_t column) const;  // Without quotes, and spaces around it.

 private:
  enum class Within : uint8_t { kCellStart, kPlain, kQuotes, kAfterQuote };

  bool take(char letter, char delimiter);  // Returns whether the row goes on.

  std::string text_;
  std::vector<size_t> ends_;
  Within within_ = Within::kCellStart;
};

// `mark` is the decimal mark. Follows no locale.
std::optional<double> parse_number(std::string_view cell, char mark);

// Whether the mark could as well separate thousands, as in 1,234.
bool could_be_thousands(std::string_view cell, char mark);

}  // namespace trainback
