#include "engine/data/io/byte_stream.h"

#include <fmt/core.h>
#include <isa-l/crc.h>

#include <algorithm>

#include "engine/data/record.h"

namespace trainback {
namespace {

constexpr size_t kBlockBytes = size_t{64} << 10;
constexpr size_t kLeastRead = 1024;
constexpr size_t kLookBack = 8192;  // Readers may step back this far without inflating anew.

}  // namespace

ByteStream::ByteStream(const Path& path, const ReadOptions& options)
    : file_(path), options_(options), size_(file_.size()) {}

void ByteStream::inflate_if_gzip() {
  if (text_of(peek(0, 3)).starts_with("\x1f\x8b\x08")) inflate({.end = file_.size()});
}

void ByteStream::inflate(const Deflated& stream) {
  inflater_ = std::make_unique<Inflater>(file_, stream, options_.index);
  start_ = filled_ = 0;
}

void ByteStream::narrow(uint64_t begin, uint64_t end, uint32_t crc) {
  crc_ = Crc{crc};
  begin_ = begin;
  size_ = end - begin;
  start_ = filled_ = 0;
}

size_t ByteStream::read_plain(uint64_t offset, std::span<std::byte> into) {
  const size_t count = file_.read_at(begin_ + offset, into);
  if (crc_ && offset <= crc_->covered && crc_->covered < offset + count) {
    const Bytes fresh = into.first(count).subspan(crc_->covered - offset);
    crc_->found = crc32_gzip_refl(crc_->found, reinterpret_cast<const unsigned char*>(fresh.data()),
                                  fresh.size());
    crc_->covered += fresh.size();
  }
  return count;
}

void ByteStream::reach_end(uint64_t end) {
  peek(end, 1);  // An inflater checks as it runs out.
  if (!crc_) return;
  while (!refill(crc_->covered, kBlockBytes).empty() && crc_->covered < size_) continue;
  if (crc_->found == crc_->expected) return;
  refuse_record("the array is corrupt, in this row or an earlier one",
                fmt::format("CRC {:08x}", crc_->expected), fmt::format("CRC {:08x}", crc_->found));
}

Bytes ByteStream::refill(uint64_t offset, size_t count) {
  if (inflater_) {
    inflate_up_to(offset, count);
  } else if (offset < size_) {
    const size_t wanted = std::min<uint64_t>(
        std::max(count, options_.in_order ? kBlockBytes : kLeastRead), size_ - offset);
    if (block_.size() < wanted) block_.resize(wanted);
    start_ = offset;
    filled_ = read_plain(offset, std::span(block_).first(wanted));
  }
  if (offset < start_ || offset >= start_ + filled_) return {};
  return Bytes(block_).subspan(offset - start_, filled_ - (offset - start_));
}

void ByteStream::inflate_up_to(uint64_t offset, size_t count) {
  if (offset < start_ || offset > start_ + filled_) {
    inflater_->approach(offset);
    if (inflater_->position() != start_ + filled_) {
      start_ = inflater_->position();
      filled_ = 0;
    }
  }
  block_.resize(std::max(block_.size(), kLookBack + count + kBlockBytes));
  while (start_ + filled_ < offset + count) {
    const uint64_t needed = std::max<uint64_t>(offset, kLookBack) - kLookBack;
    const uint64_t dropped = std::clamp(needed, start_, start_ + filled_) - start_;
    std::memmove(block_.data(), block_.data() + dropped, filled_ - dropped);
    start_ += dropped;
    filled_ -= dropped;
    const size_t added = inflater_->read(std::span(block_).subspan(filled_));
    filled_ += added;
    if (added > 0) continue;
    if (inflater_->damage().empty()) return;
    refuse_record("the file cannot be decompressed from here on", "a whole compressed stream",
                  inflater_->damage());
  }
}

Bytes ByteStream::require(uint64_t offset, size_t count, std::string_view what) {
  const Bytes bytes = peek(offset, count);
  require_whole(what, count, bytes.size());
  return bytes.first(count);
}

uint64_t ByteStream::append_to(Buffer& to, uint64_t offset, uint64_t count) {
  const size_t before = to.size();
  if (!inflater_ && count > kBlockBytes && offset < size_) {
    to.resize(before + std::min(count, size_ - offset));
    to.resize(before + read_plain(offset, std::span(to).subspan(before)));
    return to.size() - before;
  }
  uint64_t done = 0;
  while (done < count) {
    const Bytes part = peek(offset + done, std::min<uint64_t>(count - done, kBlockBytes));
    if (part.empty()) break;
    const size_t taken = std::min<uint64_t>(part.size(), count - done);
    to.insert(to.end(), part.data(), part.data() + taken);
    done += taken;
  }
  return done;
}

}  // namespace trainback
