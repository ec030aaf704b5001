// The headers of a tar file: ustar, GNU and pax. Libraries read an archive from its start; a cursor
// has to enter it at any member.
#pragma once

#include "engine/data/io/byte_stream.h"

namespace trainback {

inline constexpr size_t kTarBlockBytes = 512;

struct TarMember {
  std::string name;
  bool regular = false;
  uint64_t start = 0;  // Of its content.
  uint64_t size = 0;
  uint64_t end = 0;  // Where the next header is.
};

bool starts_tar(Bytes bytes);

// Gives nothing at the end of the archive. Throws BadRecord.
std::optional<TarMember> read_tar_member(ByteStream& stream, uint64_t offset);

}  // namespace trainback
