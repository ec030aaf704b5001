#include "base/error.h"
#include "engine/cuda/cuda.h"

namespace trainback {

std::unique_ptr<Device> open_cuda() {
  throw Error(
      "--device cuda: this build has no CUDA back end; build from source with nvcc 12 or later on "
      "the PATH, or use --device cpu, which gives the same bits");
}

}  // namespace trainback
