// A flat file of token ids, cut into windows that do not overlap. A record has the fields "tokens"
// and "next", which is "tokens" moved on by one. What is left at the end of a file is not used.
#include "engine/data/io/file_list.h"
#include "engine/data/numbers.h"
#include "engine/data/source.h"

namespace trainback {
namespace {

class TokenReader : public RecordReader {
 public:
  TokenReader(const Path& path, const ReadOptions& options, int64_t stride, size_t size)
      : stream_(path, options), stride_(stride), size_(size) {}

  bool read(RecordPlace& place, int64_t& next, Buffer& bytes) override {
    next = place.offset + stride_;
    return stream_.append_to(bytes, place.offset, size_) == size_;
  }

 private:
  ByteStream stream_;
  int64_t stride_;
  size_t size_;
};

class TokenSource : public Source {
 public:
  TokenSource(const SourceSettings& settings, DType dtype, int64_t window)
      : Source(settings.folder, match_files(settings.listing, "files", settings.folder)),
        dtype_(dtype),
        window_(window),
        stride_(window * size_of(dtype)) {}

  std::unique_ptr<RecordReader> open(size_t file, const ReadOptions& options) const override {
    return std::make_unique<TokenReader>(path_of(file), options, stride_,
                                         stride_ + size_of(dtype_));
  }

  void parse(Bytes bytes, Record& record) const override {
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
};

}  // namespace

std::unique_ptr<Source> make_token_source(const SourceSettings& settings) {
  const Settings& data = settings.data;
  data.allow({"dtype", "window"});
  const DType dtype = number_dtype(data, "dtype");
  if (float_layout(dtype)) data.fail("dtype", "token ids are whole numbers");
  return std::make_unique<TokenSource>(settings, dtype, data.integer("window", kSize));
}

}  // namespace trainback
