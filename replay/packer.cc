#include "replay/packer.h"

#include <utility>

#include "snapshot/error.h"

namespace trainback {

Bytes Unpacker::next(uint64_t count) {
  if (count > rest_.size()) throw Damage("{}", complaint_);
  return std::exchange(rest_, rest_.subspan(count)).first(count);
}

void Unpacker::take_into(std::span<std::byte> values) {
  const Bytes bytes = take_bytes();
  if (bytes.size() != values.size()) throw Damage("{}", complaint_);
  copy_bytes(bytes, values.data());
}

}  // namespace trainback
