#include "engine/data/sources/tokens.h"

#include <fmt/core.h>

#include "engine/data/numbers.h"
#include "engine/data/sources/buffered_file.h"

namespace trainback {
namespace {

class TokenReader : public RecordReader {
 public:
  TokenReader(const Path& path, bool in_order, int64_t stride, size_t size)
      : file_(path, in_order), stride_(stride), size_(size) {}

  bool read(int64_t& offset, Buffer& bytes) override {
    bytes.clear();
    file_.append_to(bytes, offset, size_);
    if (bytes.size() < size_) return false;
    offset += stride_;
    return true;
  }

 private:
  BufferedFile file_;
  int64_t stride_;
  size_t size_;
};

class TokenSource : public Source {
 public:
  TokenSource(DType dtype, int64_t window)
      : dtype_(dtype),
        window_(window),
        stride_(window * size_of(dtype)),
        size_(stride_ + size_of(dtype)) {}

  std::unique_ptr<RecordReader> open(const Path& file, bool in_order) const override {
    return std::make_unique<TokenReader>(file, in_order, stride_, size_);
  }

  void parse(Bytes bytes, Record& record) const override {
    if (bytes.size() != size_) {
      throw BadRecord(FailureKind::kData, "the file ends within the window",
                      fmt::format("{} bytes", size_), fmt::format("{} bytes", bytes.size()));
    }
    fill(record.add("tokens"), bytes.first(stride_));
    fill(record.add("next"), bytes.last(stride_));
  }

 private:
  void fill(Field& field, Bytes bytes) const {
    field.dtype = dtype_;
    field.shape.push_back(window_);
    field.bytes = bytes;
  }

  DType dtype_;
  int64_t window_;
  size_t stride_;
  size_t size_;
};

}  // namespace

std::unique_ptr<Source> make_token_source(const Settings& data) {
  data.allow({"dtype", "window"});
  const DType dtype = number_dtype(data, "dtype");
  if (float_layout(dtype)) data.fail("dtype", "token ids are whole numbers");
  return std::make_unique<TokenSource>(dtype, data.integer("window", kSize));
}

}  // namespace trainback
