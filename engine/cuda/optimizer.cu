// The optimizer's passes over the weights. Only a few bytes for each piece go to the host.
#include "base/hash.h"
#include "engine/cuda/lanes.h"
#include "engine/cuda/piece_hash.h"

namespace trainback::cuda {
namespace {

constexpr int kLinesInBlock = kBlockThreads / kSumLanes;
constexpr int64_t kLineFloats = kPieceFloats / kLinesInBlock;

// How many of `size` values are among the `most` from `start`.
constexpr int64_t part_of(int64_t size, int64_t start, int64_t most) {
  return size <= start ? 0 : size - start < most ? size - start : most;
}

__device__ __forceinline__ bool update_line(const Update& update, const UpdateArrays& arrays,
                                            int64_t at) {
  const int64_t n = part_of(arrays.size, at, kLineFloats);
  if (n == 0) return true;
  const float* gradient = arrays.gradient + at;
  float* weight = arrays.weight + at;
  float* first = arrays.first != nullptr ? arrays.first + at : nullptr;
  const bool finite = arrays.second != nullptr
                          ? lanes::adam(update, gradient, weight, first, arrays.second + at, n)
                          : lanes::sgd(update, gradient, weight, first, n);
  if (arrays.average != nullptr) lanes::blend(weight, arrays.average_share, arrays.average + at, n);
  return finite;
}

// One block for each piece.
__global__ void __launch_bounds__(kBlockThreads)
    update_pieces(Update update, UpdateArrays arrays, HashKeys keys, WeightPiece* pieces) {
  __shared__ SharedArray<bool, kLinesInBlock> finite;
  const int64_t start = blockIdx.x * kPieceFloats;
  const int thread = static_cast<int>(threadIdx.y * kSumLanes + threadIdx.x);
  const bool line_finite = update_line(update, arrays, start + threadIdx.y * kLineFloats);
  if (threadIdx.x == 0) finite[threadIdx.y] = line_finite;
  __syncthreads();  // Also lets each thread see the new weights.
  WeightPiece piece;
  if (start + kPieceFloats <= arrays.size)
    piece.hash = hash_piece(keys, arrays.weight + start, thread);
  if (thread != 0) return;
  for (int line = 0; line < kLinesInBlock; ++line) piece.finite = piece.finite && finite[line];
  pieces[blockIdx.x] = piece;
}

}  // namespace

void Gpu::measure_gradient(std::span<const float> gradient, std::span<WeightPiece> pieces) {
  const float* values = gradient.data();
  const int64_t size = std::ssize(gradient);
  WeightPiece* results = scratch<WeightPiece>(std::ssize(pieces));
  for_each_line(*this, std::ssize(pieces), [=] __device__(int64_t piece) {
    const int64_t at = piece * kPieceFloats;
    const float squares = lanes::dot(values + at, values + at, part_of(size, at, kPieceFloats));
    if (lanes::lane() == 0) results[piece] = {0, squares, true};
  });
  download(results, pieces.data(), pieces.size_bytes());
}

void Gpu::update(const Update& update, const UpdateArrays& arrays, std::span<WeightPiece> pieces) {
  WeightPiece* results = scratch<WeightPiece>(std::ssize(pieces));
  launch(*this, update_pieces, dim3(grid_size(std::ssize(pieces))), dim3(kSumLanes, kLinesInBlock),
         update, arrays, hash_keys(), results);
  download(results, pieces.data(), pieces.size_bytes());
  // XXH3 has other ways with other lengths, so the host hashes a last piece that is short.
  const int64_t rest = arrays.size % kPieceFloats;
  if (rest == 0) return;
  std::array<std::byte, kPieceFloats * sizeof(float)> last;
  download(arrays.weight + arrays.size - rest, last.data(), rest * sizeof(float));
  pieces.back().hash = hash64(Bytes(last.data(), rest * sizeof(float)));
}

}  // namespace trainback::cuda
