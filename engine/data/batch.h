#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/memory.h"
#include "engine/data/record.h"
#include "snapshot/state/journal_entry.h"

namespace trainback {

// What every record must have, once it is through the stages.
struct FieldSpec {
  std::string name;
  DType dtype = DType::kUInt8;
  Shape shape;

  bool operator==(const FieldSpec&) const = default;
  size_t bytes() const { return element_count(shape) * size_of(dtype); }
};

struct Batch {
  // The records' values of one field, one after the other.
  struct Column {
    FieldSpec spec;
    Allocation<std::byte> data;

    const float* floats() const { return reinterpret_cast<const float*>(data.get()); }
  };

  std::vector<Column> columns;  // In the order in which the fields were asked for.
  std::vector<RecordPlace> places;
  std::vector<int64_t> padding;  // For each row, Field::padding of the last column: the target.
  BatchHash data_hash;
  uint64_t cursor_hash = 0;
  std::optional<Failure> failure;  // With one, the columns are incomplete.

  int64_t rows() const { return std::ssize(places); }
};

}  // namespace trainback
