#include "engine/data/io/inflater.h"

#include <zlib.h>

#include <algorithm>

#include "base/hash.h"

namespace trainback {
namespace {

using Wrapper = Deflated::Wrapper;

constexpr size_t kInputBytes = size_t{32} << 10;
constexpr int kGzipHeader = 16;
constexpr const char* kCutShort = "a file that is cut short";
// In z_stream::data_type.
constexpr int kSpareBits = 7;
constexpr int kInLastBlock = 64;
constexpr int kAtBlockEnd = 128;

Bytef* for_zlib(std::byte* bytes) { return reinterpret_cast<Bytef*>(bytes); }

bool has_only_zeros(const InputFile& file, uint64_t offset) {
  std::array<std::byte, 512> block{};
  for (size_t size = 0; (size = file.read_at(offset, block)) > 0; offset += size) {
    if (text_of(block).find_first_not_of('\0') < size) return false;
  }
  return true;
}

}  // namespace

Inflater::Inflater(const InputFile& file, const Deflated& stream, const RestartIndex* index)
    : file_(file),
      stream_(stream),
      index_(index),
      zlib_(std::make_unique<z_stream>()),
      block_(kInputBytes) {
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
  member_start_ = output_;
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
  member_start_ = output_ - point.length;
  noted_slot_ = output_ / RestartIndex::kSpacing;
}

void Inflater::approach(uint64_t offset) {
  if (offset < output_) {
    output_ = noted_slot_ = 0;
    start_member(stream_.begin);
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
      stop(zlib_->msg != nullptr ? zlib_->msg : kCutShort);
    }
  }
  return into.size() - zlib_->avail_out;
}

// It must end the same way, and say the same, whether or not it began at a restart point.
void Inflater::finish_member() {
  constexpr const char* kWrongContent = "incorrect data check";
  if (stream_.wrapper == Wrapper::kZip) return stop(check_ == stream_.crc ? "" : kWrongContent);
  uint64_t next = unread();
  if (check_) {
    const bool gzip = stream_.wrapper == Wrapper::kGzip;
    std::vector<std::pair<uint32_t, const char*>> trailer{
        {gzip ? *check_ : __builtin_bswap32(*check_), kWrongContent}};
    if (gzip) trailer.emplace_back(output_ - member_start_, "incorrect length check");
    for (const auto& [expected, problem] : trailer) {
      std::array<std::byte, sizeof(uint32_t)> stored{};
      if (file_.read_at(next, stored) < stored.size()) return stop(kCutShort);
      if (load<uint32_t>(stored.data()) != expected) return stop(problem);
      next += stored.size();
    }
  }
  // Streams may be joined end to end, and the last padded. Zeros before more data are a hole.
  has_only_zeros(file_, next) ? stop("") : start_member(next);
}

void Inflater::note_restart_point() {
  const uint64_t slot = output_ / RestartIndex::kSpacing;
  const bool between_blocks = (zlib_->data_type & (kAtBlockEnd | kInLastBlock)) == kAtBlockEnd;
  if (index_ == nullptr || slot == noted_slot_ || !between_blocks) return;
  noted_slot_ = slot;
  RestartPoint point{output_, unread(), static_cast<uint32_t>(zlib_->data_type & kSpareBits),
                     check_.value_or(zlib_->adler), static_cast<uint32_t>(output_ - member_start_)};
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
  const size_t size = std::min<uint64_t>(kInputBytes, stream_.end - stream_.begin);
  Buffer ends(2 * size);
  file_.read_at(stream_.begin, std::span(ends).first(size));
  file_.read_at(stream_.end - size, std::span(ends).last(size));
  for (const uint64_t number : {stream_.begin, stream_.end, uint64_t{stream_.crc}})
    append(ends, number);
  return name_ = hash128(ends).hex();
}

}  // namespace trainback
