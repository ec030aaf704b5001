// A text file's content by offset, plain or gzip. Offsets count in its UTF-8 form.
#pragma once

#include "engine/config/encoding.h"
#include "engine/data/io/byte_stream.h"

namespace trainback {

class TextStream {
 public:
  TextStream(const Path& path, const ReadOptions& options);

  // Without this call, the bytes are passed on as they are.
  void convert_from(std::string encoding);

  // As ByteStream::peek(). Going far back in a converted file converts it again from its start.
  std::string_view peek(uint64_t offset, size_t count = 1) {
    return converter_ ? peek_converted(offset, count) : text_of(bytes_.peek(offset, count));
  }

 private:
  std::string_view peek_converted(uint64_t offset, size_t count);

  ByteStream bytes_;
  std::string encoding_;
  std::optional<Utf8Converter> converter_;
  uint64_t converted_bytes_ = 0;
  uint64_t start_ = 0;  // Of text_.
  std::string text_;
};

}  // namespace trainback
