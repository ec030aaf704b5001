// How a CSV file was saved, found from its first rows.
#pragma once

#include "base/edition.h"
#include "engine/data/sources/csv_row.h"

namespace trainback {

// What the run file says, and so need not be found.
struct CsvHints {
  std::optional<char> delimiter;
  std::optional<char> decimal;
  std::optional<bool> header;
  std::optional<std::string> encoding;
  Quotes quotes = Quotes::kChecked;
  Edition edition = Edition::kLatest;
};

struct CsvLayout {
  char delimiter = ',';
  std::optional<char> decimal;  // Nothing if the first rows do not tell.
  bool has_header = false;
  std::vector<std::string> columns;  // Numbers from "0" where they have no name.
  uint64_t start = 0;                // Of the first record.
  bool is_empty = false;
  // For each column, within the first rows.
  std::vector<bool> counts_rows;  // Up by one, from 0 or 1.
  std::vector<bool> has_values;
};

// Also sets the stream's encoding. Throws BadRecord.
CsvLayout find_csv_layout(TextStream& stream, const CsvHints& given);

}  // namespace trainback
