// How a CSV file was saved, found from its first rows.
#pragma once

#include "engine/data/sources/csv_row.h"

namespace trainback {

// What the run file says, and so need not be found.
struct CsvHints {
  std::optional<char> delimiter;
  std::optional<char> decimal;
  std::optional<bool> header;
};

struct CsvLayout {
  char delimiter = ',';
  std::optional<char> decimal;  // Nothing if the first rows do not tell.
  bool has_header = false;
  std::vector<std::string> columns;  // Numbers from "0" where they have no name.
  uint64_t start = 0;                // Of the first record.
};

CsvLayout find_csv_layout(ByteStream& stream, const CsvHints& hints);  // Throws BadRecord.

}  // namespace trainback
