// The directory of a zip file. Libraries hand out members as streams; we need where they are, to
// read any row of one.
#pragma once

#include "engine/data/io/byte_stream.h"

namespace trainback {

struct ZipMember {
  std::string name;
  uint64_t header = 0;  // Where its local header is.
  uint64_t stored_bytes = 0;
  uint32_t crc = 0;
  uint16_t method = 0;
};

bool starts_zip(Bytes bytes);

// These throw BadRecord.
std::vector<ZipMember> list_zip(ByteStream& file);
void enter_member(ByteStream& file, const ZipMember& member);  // The stream becomes its content.

}  // namespace trainback
