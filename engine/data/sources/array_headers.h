// The headers of the files that hold one array. Both readers throw BadRecord.
#pragma once

#include "engine/data/io/byte_stream.h"
#include "snapshot/state/dtype.h"

namespace trainback {

struct ArrayLayout {
  DType dtype = DType::kUInt8;
  Shape shape;
  uint64_t start = 0;  // Of the values.
  bool big_endian = false;
  bool column_major = false;
};

bool starts_idx(Bytes bytes);
ArrayLayout read_idx_header(ByteStream& stream);

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
ArrayLayout read_npy_header(ByteStream& stream);

}  // namespace trainback
