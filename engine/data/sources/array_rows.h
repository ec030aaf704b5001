// Arrays side by side as records: row i of each is a field of record i.
#pragma once

#include "engine/data/source.h"
#include "engine/data/sources/array_headers.h"

namespace trainback {

struct NamedArray {
  std::string field;
  std::unique_ptr<ByteStream> stream;
  ArrayLayout layout;
};

// A record's offset is that of its row in the first array. Throws BadRecord.
std::unique_ptr<RecordReader> read_rows(std::vector<NamedArray> arrays);

}  // namespace trainback
