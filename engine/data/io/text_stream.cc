#include "engine/data/io/text_stream.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/data/record.h"

namespace trainback {
namespace {

constexpr size_t kLongestCharacter = 16;  // With an escape sequence before it.
constexpr uint64_t kTextKeptBehind = uint64_t{64} << 10;

}  // namespace

TextStream::TextStream(const Path& path, const ReadOptions& options) : bytes_(path, options) {
  bytes_.inflate_if_gzip();
}

void TextStream::convert_from(std::string encoding) {
  encoding_ = std::move(encoding);
  converter_.emplace(encoding_);
  converted_bytes_ = start_ = 0;
  text_.clear();
}

std::string_view TextStream::peek_converted(uint64_t offset, size_t count) {
  if (offset < start_) convert_from(encoding_);
  while (start_ + text_.size() < offset + count) {
    const uint64_t kept_from = std::max(offset, kTextKeptBehind) - kTextKeptBehind;
    const uint64_t dropped = std::clamp(kept_from, start_, start_ + text_.size()) - start_;
    text_.erase(0, dropped);
    start_ += dropped;
    const std::string_view bytes = text_of(bytes_.peek(converted_bytes_, kLongestCharacter));
    if (bytes.empty()) break;
    const size_t used = converter_->convert(bytes, text_);
    if (used == 0) {
      refuse_record(fmt::format("the file cannot be read from its byte {} on", converted_bytes_),
                    "text in " + encoding_, excerpt(bytes.substr(0, 4)));
    }
    converted_bytes_ += used;
  }
  return std::string_view(text_).substr(std::min<uint64_t>(offset - start_, text_.size()));
}

}  // namespace trainback
