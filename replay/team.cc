#include "replay/team.h"

#include <utility>

#include "snapshot/error.h"

namespace trainback {
namespace {

void require_in_step(bool alike) {
  if (!alike) throw Error("the processes do not understand each other; start one trainback on all");
}

}  // namespace

Bytes Unpacker::next(size_t count) {
  require_in_step(count <= rest_.size());
  return std::exchange(rest_, rest_.subspan(count)).first(count);
}

void Unpacker::take_into(std::span<std::byte> values) {
  const Bytes bytes = take_bytes();
  require_in_step(bytes.size() == values.size());
  copy_bytes(bytes, values.data());
}

}  // namespace trainback
