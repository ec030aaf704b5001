#include "engine/kernels/device.h"

#include <cstdlib>
#include <limits>

#include "base/error.h"

namespace trainback {

void Release::operator()(void* memory) const {
  if (device != nullptr) return device->release(memory);
  std::free(memory);
}

void WindowGrid::require_listable(int64_t rows) const {
  if (rows * image_size <= std::numeric_limits<uint32_t>::max()) return;
  throw Error("a convolution's input has more than 2^32 values; raise `shards` to split the batch");
}

}  // namespace trainback
