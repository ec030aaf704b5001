#include "snapshot/codec.h"

#include <zstd.h>

#include <algorithm>
#include <bit>

#include "snapshot/error.h"

namespace trainback {
namespace {

constexpr int kLevel = 1;
constexpr size_t kMaxPlanes = 8;
using PlaneSize = uint32_t;

// Floats are rotated left by a bit, which moves the sign out of the exponent's byte.
struct Planes {
  size_t count;
  int rotation;
};

Planes planes_of(DType dtype) {
  const auto layout = float_layout(dtype);
  return layout ? Planes{static_cast<size_t>(layout->bytes), 1} : Planes{size_of(dtype), 0};
}

template <class Visit>
void with_word(size_t bytes, const Visit& visit) {
  if (bytes == 1) visit(uint8_t{});
  if (bytes == 2) visit(uint16_t{});
  if (bytes == 4) visit(uint32_t{});
  if (bytes == 8) visit(uint64_t{});
}

template <class Word>
void split(const std::byte* __restrict raw, size_t length, int rotation,
           std::byte* __restrict planes) {
  for (size_t i = 0; i < length; ++i) {
    const Word word = std::rotl(load<Word>(raw + i * sizeof(Word)), rotation);
#pragma GCC unroll 8
    for (size_t p = 0; p < sizeof(Word); ++p) {
      planes[p * length + i] = static_cast<std::byte>(word >> (8 * p));
    }
  }
}

template <class Word>
void join(const std::byte* __restrict planes, size_t length, int rotation,
          std::byte* __restrict raw) {
  for (size_t i = 0; i < length; ++i) {
    Word word = 0;
#pragma GCC unroll 8
    for (size_t p = 0; p < sizeof(Word); ++p) {
      word |= static_cast<Word>(static_cast<Word>(planes[p * length + i]) << (8 * p));
    }
    word = std::rotr(word, rotation);
    std::memcpy(raw + i * sizeof(Word), &word, sizeof(Word));
  }
}

}  // namespace

struct Codec::Zstd {
  std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> encoder{ZSTD_createCCtx(), ZSTD_freeCCtx};
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> decoder{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

Codec::Codec() : zstd_(std::make_unique<Zstd>()) {
  if (!zstd_->encoder || !zstd_->decoder) throw std::bad_alloc();
}

Codec::~Codec() = default;

size_t Codec::max_encoded_size(size_t raw_size) {
  return raw_size + kMaxPlanes * sizeof(PlaneSize);
}

Bytes Codec::encode(DType dtype, Bytes raw) {
  const Planes planes = planes_of(dtype);
  const size_t length = raw.size() / planes.count;
  planes_.resize(raw.size());
  encoded_.resize(max_encoded_size(raw.size()));
  with_word(planes.count, [&]<class Word>(Word) {
    split<Word>(raw.data(), length, planes.rotation, planes_.data());
  });

  std::byte* out = encoded_.data();
  for (size_t p = 0; p < planes.count; ++p) {
    const std::byte* plane = planes_.data() + p * length;
    std::byte* body = out + sizeof(PlaneSize);
    size_t size = ZSTD_compressCCtx(zstd_->encoder.get(), body, length, plane, length, kLevel);
    if (ZSTD_isError(size) != 0 || size >= length) {  // It does not shrink: keep it as it is.
      size = length;
      std::copy_n(plane, length, body);
    }
    const auto prefix = static_cast<PlaneSize>(size);
    std::memcpy(out, &prefix, sizeof prefix);
    out = body + size;
  }
  return {encoded_.data(), out};
}

void Codec::decode(DType dtype, Bytes stored, std::span<std::byte> raw) {
  const Planes planes = planes_of(dtype);
  const size_t length = raw.size() / planes.count;
  planes_.resize(raw.size());
  for (size_t p = 0; p < planes.count; ++p) {
    if (stored.size() < sizeof(PlaneSize)) throw Damage("a chunk is cut short");
    const size_t size = load<PlaneSize>(stored.data());
    stored = stored.subspan(sizeof(PlaneSize));
    if (size > stored.size()) throw Damage("a chunk is cut short");
    std::byte* plane = planes_.data() + p * length;
    if (size == length) {
      std::copy_n(stored.data(), length, plane);
    } else if (ZSTD_decompressDCtx(zstd_->decoder.get(), plane, length, stored.data(), size) !=
               length) {
      throw Damage("a chunk does not decompress");
    }
    stored = stored.subspan(size);
  }
  if (!stored.empty()) throw Damage("a chunk has bytes left over");
  with_word(planes.count, [&]<class Word>(Word) {
    join<Word>(planes_.data(), length, planes.rotation, raw.data());
  });
}

}  // namespace trainback
