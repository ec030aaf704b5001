#include "snapshot/file/codec.h"

#include <zstd.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "snapshot/file/internal/planes.h"

namespace trainback {
namespace {

using PlaneSize = uint32_t;

constexpr int kUsualLevel = 1;
// Floats hardly repeat, so the search for matches only costs time and spoils the entropy coding.
// This level all but skips it, and the parameter (ZSTD_c_literalCompressionMode) keeps Huffman on.
constexpr int kEntropyLevel = -200;
constexpr auto kLiteralMode = static_cast<ZSTD_cParameter>(1002);

constexpr size_t kSampleRuns = 64;
constexpr size_t kRunLength = 32;
constexpr size_t kSampleLength = kSampleRuns * kRunLength;
constexpr double kNoiseBits = 7.75;      // A sample of pure noise measures about 7.9.
constexpr double kShareWithBase = 0.96;  // A smaller gain does not pay for reading the base.

// Where a run of the sample starts among `length` elements. Odd steps avoid a matrix's columns.
size_t run_start(size_t run, size_t length) {
  return std::min(run * (length / kSampleRuns | 1U), length - kRunLength);
}

double bits_per_byte(Bytes plane) {
  std::array<uint16_t, 256> counts{};
  for (size_t run = 0; run < kSampleRuns; ++run) {
    for (const std::byte value : plane.subspan(run_start(run, plane.size()), kRunLength)) {
      ++counts[static_cast<uint8_t>(value)];
    }
  }
  float sum = 0;
  for (const uint16_t count : counts) {
    if (count > 1) sum += static_cast<float>(count) * std::log2(static_cast<float>(count));
  }
  return std::log2(kSampleLength) - sum / kSampleLength;
}

Buffer sample_of(Bytes raw, size_t width) {
  Buffer sample;
  for (size_t run = 0; run < kSampleRuns; ++run) {
    append(sample, raw.subspan(run_start(run, raw.size() / width) * width, kRunLength * width));
  }
  return sample;
}

void grow(Buffer& buffer, size_t size) {
  if (buffer.size() < size) buffer.resize(size);
}

}  // namespace

struct Codec::Zstd {
  std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> encoder{ZSTD_createCCtx(), ZSTD_freeCCtx};
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> decoder{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool has_literal_mode = false;  // It is experimental, so a later zstd may refuse it.
};

Codec::Codec() : zstd_(std::make_unique<Zstd>()) {
  if (!zstd_->encoder || !zstd_->decoder) throw std::bad_alloc();
  zstd_->has_literal_mode =
      ZSTD_isError(ZSTD_CCtx_setParameter(zstd_->encoder.get(), kLiteralMode, 1)) == 0;
}

Codec::~Codec() = default;

size_t Codec::max_encoded_size(size_t raw_size) {
  return raw_size + internal::kMaxPlanes * sizeof(PlaneSize);
}

// Returns the plane's own size if it does not shrink.
size_t Codec::compress(Bytes plane, bool entropy_only, std::byte* out) {
  if (entropy_only && plane.size() >= kSampleLength && bits_per_byte(plane) > kNoiseBits) {
    return plane.size();
  }
  ZSTD_CCtx* encoder = zstd_->encoder.get();
  ZSTD_CCtx_reset(encoder, ZSTD_reset_session_only);  // The last plane may not have fitted.
  ZSTD_CCtx_setParameter(encoder, ZSTD_c_compressionLevel,
                         entropy_only && zstd_->has_literal_mode ? kEntropyLevel : kUsualLevel);
  const size_t size = ZSTD_compress2(encoder, out, plane.size(), plane.data(), plane.size());
  return ZSTD_isError(size) != 0 ? plane.size() : size;
}

Bytes Codec::encode(DType dtype, Bytes raw, Bytes base) {
  const size_t length = raw.size() / scalar_size_of(dtype);
  grow(planes_, raw.size());
  grow(encoded_, max_encoded_size(raw.size()));
  internal::split_planes(dtype, raw, base, planes_.data());

  std::byte* out = encoded_.data();
  for (size_t p = 0; p < scalar_size_of(dtype); ++p) {
    const Bytes plane = Bytes(planes_).subspan(p * length, length);
    std::byte* body = out + sizeof(PlaneSize);
    const auto size =
        static_cast<PlaneSize>(compress(plane, float_layout(dtype).has_value(), body));
    if (size == length) copy_bytes(plane, body);
    std::memcpy(out, &size, sizeof size);
    out = body + size;
  }
  return {encoded_.data(), out};
}

void Codec::decode(DType dtype, Bytes stored, std::span<std::byte> raw, Bytes base) {
  const size_t length = raw.size() / scalar_size_of(dtype);
  grow(planes_, raw.size());
  for (size_t p = 0; p < scalar_size_of(dtype); ++p) {
    if (stored.size() < sizeof(PlaneSize)) throw Damage("a chunk is cut short");
    const size_t size = load<PlaneSize>(stored.data());
    stored = stored.subspan(sizeof(PlaneSize));
    if (size > stored.size()) throw Damage("a chunk is cut short");
    std::byte* plane = planes_.data() + p * length;
    if (size == length) {
      copy_bytes(stored.first(length), plane);
    } else if (ZSTD_decompressDCtx(zstd_->decoder.get(), plane, length, stored.data(), size) !=
               length) {
      throw Damage("a chunk does not decompress");
    }
    stored = stored.subspan(size);
  }
  if (!stored.empty()) throw Damage("a chunk has bytes left over");
  internal::join_planes(dtype, planes_.data(), base, raw);
}

bool Codec::gains_from(DType dtype, Bytes raw, Bytes base) {
  const size_t width = scalar_size_of(dtype);
  if (!float_layout(dtype) || raw.size() < kSampleLength * width) return false;
  const Buffer sample = sample_of(raw, width);
  grow(planes_, sample.size());
  const auto bits = [&](Bytes from) {
    internal::split_planes(dtype, sample, from, planes_.data());
    double sum = 0;
    for (size_t p = 0; p < width; ++p) {
      sum += bits_per_byte(Bytes(planes_).subspan(p * kSampleLength, kSampleLength));
    }
    return sum;
  };
  return bits(sample_of(base, width)) < kShareWithBase * bits({});
}

}  // namespace trainback
