#include "engine/data/io/inflater.h"

#include <zlib.h>

#include <algorithm>

#include "snapshot/hash.h"

namespace trainback {
namespace {

using Wrapper = Deflated::Wrapper;

constexpr size_t kBlockBytes = size_t{32} << 10;
constexpr int kGzipHeader = 16;
// In z_stream::data_type.
constexpr int kSpareBits = 7;
constexpr int kInLastBlock = 64;
constexpr int kAtBlockEnd = 128;

Bytef* for_zlib(std::byte* bytes) { return reinterpret_cast<Bytef*>(bytes); }

}  // namespace

Inflater::Inflater(const InputFile& file, const Deflated& stream, const RestartIndex* index)
    : file_(file),
      stream_(stream),
      index_(index),
      zlib_(std::make_unique<z_stream>()),
      block_(kBlockBytes) {
  if (inflateInit(zlib_.get()) != Z_OK) throw std::bad_alloc();
  start_member(stream_.begin);
}

Inflater::~Inflater() { inflateEnd(zlib_.get()); }

uint64_t Inflater::unread() const { return input_ - zlib_->avail_in; }

void Inflater::start_member(uint64_t input) {
  const bool raw = stream_.wrapper == Wrapper::kZip;
  const int header = stream_.wrapper == Wrapper::kGzip ? kGzipHeader : 0;
  inflateReset2(zlib_.get(), raw ? -MAX_WBITS : MAX_WBITS + header);
  zlib_->avail_in = 0;
  input_ = input;
  check_ = raw ? std::optional<uint32_t>(0) : std::nullopt;
  ended_ = false;
  damage_.clear();
}

void Inflater::resume(const RestartPoint& point) {
  start_member(point.input);
  inflateReset2(zlib_.get(), -MAX_WBITS);
  std::byte shared{};
  file_.read_at(point.input - 1, {&shared, 1});
  const auto bits = static_cast<int>(point.bits);
  inflatePrime(zlib_.get(), bits, std::to_integer<int>(shared) >> (8 - bits));
  inflateSetDictionary(zlib_.get(), reinterpret_cast<const Bytef*>(point.window.data()),
                       point.window_bytes);
  check_ = point.check;
  output_ = point.output;
  noted_slot_ = output_ / RestartIndex::kSpacing;
}

void Inflater::approach(uint64_t offset) {
  if (offset < output_) {
    start_member(stream_.begin);
    output_ = noted_slot_ = 0;
  }
  if (index_ == nullptr || offset / RestartIndex::kSpacing == output_ / RestartIndex::kSpacing)
    return;
  const auto point = index_->find(name(), output_, offset);
  if (point && point->input <= stream_.end) resume(*point);
}

size_t Inflater::read(std::span<std::byte> into) {
  zlib_->next_out = for_zlib(into.data());
  zlib_->avail_out = into.size();
  while (zlib_->avail_out > 0 && !ended_) {
    if (zlib_->avail_in == 0) {
      const size_t wanted = std::min<uint64_t>(block_.size(), stream_.end - input_);
      zlib_->next_in = for_zlib(block_.data());
      zlib_->avail_in = file_.read_at(input_, std::span(block_).first(wanted));
      input_ += zlib_->avail_in;
    }
    const Bytef* start = zlib_->next_out;
    const int code = inflate(zlib_.get(), Z_BLOCK);
    const auto made = static_cast<uInt>(zlib_->next_out - start);
    output_ += made;
    if (check_)
      check_ = (stream_.wrapper == Wrapper::kZlib ? adler32 : crc32)(*check_, start, made);
    if (code == Z_OK) {
      note_restart_point();
    } else if (code == Z_STREAM_END) {
      finish_member();
    } else if (code == Z_MEM_ERROR) {
      throw std::bad_alloc();
    } else {
      stop(zlib_->msg != nullptr ? zlib_->msg : "a file that is cut short");
    }
  }
  return into.size() - zlib_->avail_out;
}

// It must end the same way, and say the same, whether or not it began at a restart point.
void Inflater::finish_member() {
  uint64_t next = unread();
  std::array<std::byte, 8> trailer{};
  if (check_) {
    uint32_t stored = stream_.crc;
    if (stream_.wrapper != Wrapper::kZip) {
      const bool gzip = stream_.wrapper == Wrapper::kGzip;
      const size_t size = gzip ? 8 : 4;
      if (file_.read_at(next, trailer) < size) return stop("a file that is cut short");
      stored = load<uint32_t>(trailer.data());
      if (!gzip) stored = __builtin_bswap32(stored);
      next += size;
    }
    if (stored != *check_) return stop("incorrect data check");
  }
  // Streams may be joined end to end, or padded with zeros.
  const bool more = stream_.wrapper != Wrapper::kZip && next < stream_.end &&
                    file_.read_at(next, trailer) > 0 && trailer[0] != std::byte{0};
  more ? start_member(next) : stop("");
}

void Inflater::note_restart_point() {
  const uint64_t slot = output_ / RestartIndex::kSpacing;
  const bool between_blocks = (zlib_->data_type & (kAtBlockEnd | kInLastBlock)) == kAtBlockEnd;
  if (index_ == nullptr || slot == noted_slot_ || !between_blocks) return;
  noted_slot_ = slot;
  RestartPoint point{output_, unread(), static_cast<uint32_t>(zlib_->data_type & kSpareBits),
                     check_.value_or(zlib_->adler)};
  uInt size = 0;
  inflateGetDictionary(zlib_.get(), for_zlib(point.window.data()), &size);
  point.window_bytes = size;
  index_->add(name(), point);
}

void Inflater::stop(std::string damage) {
  ended_ = true;
  damage_ = std::move(damage);
}

// The last bytes hold the checksum of the content.
const std::string& Inflater::name() {
  if (!name_.empty()) return name_;
  const size_t size = std::min<uint64_t>(kBlockBytes, stream_.end - stream_.begin);
  Buffer ends(2 * size);
  file_.read_at(stream_.begin, std::span(ends).first(size));
  file_.read_at(stream_.end - size, std::span(ends).last(size));
  for (const uint64_t number : {stream_.begin, stream_.end, uint64_t{stream_.crc}})
    append(ends, number);
  return name_ = hash128(ends).hex();
}

}  // namespace trainback
