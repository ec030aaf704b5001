#include "engine/data/sources/array_rows.h"

#include <fmt/core.h>

#include <Eigen/Core>
#include <algorithm>

#include "engine/data/packed_fields.h"

namespace trainback {
namespace {

constexpr uint64_t kTransposedBytes = uint64_t{16} << 20;

class Rows {
 public:
  explicit Rows(NamedArray array)
      : array_(std::move(array)),
        count_(array_.layout.shape.front()),
        shape_(array_.layout.shape.begin() + 1, array_.layout.shape.end()),
        item_(size_of(array_.layout.dtype)),
        bytes_(item_) {
    for (const int64_t size : shape_) bytes_ *= size;
    require_record_size(bytes_);
    if (bytes_ == 0 && count_ > 0) {
      throw UnusableFile(array_.field + " has empty rows", "some values",
                         describe(array_.layout.shape));
    }
  }

  int64_t count() const { return count_; }
  bool seeks_slowly() const { return array_.stream->compressed() || transposed(); }

  int64_t offset_of(int64_t row) const {
    return static_cast<int64_t>(array_.layout.start + row * (transposed() ? item_ : bytes_));
  }

  void append_row(int64_t row, Buffer& to) {
    const bool half = array_.layout.dtype == DType::kFloat16;
    pack_numbers(to, array_.field, half ? DType::kFloat32 : array_.layout.dtype, shape_);
    const size_t start = to.size();
    if (transposed()) {
      gather(row, to);
    } else {
      require_whole("the record", bytes_, array_.stream->append_to(to, offset_of(row), bytes_));
    }
    if (array_.layout.big_endian && item_ > 1) {
      for (size_t at = start; at < to.size(); at += item_) std::reverse(&to[at], &to[at] + item_);
    }
    if (half) widen_halves(to, start);
  }

  void reach_end() const { array_.stream->reach_end(array_.layout.start + count_ * bytes_); }

 private:
  bool transposed() const { return array_.layout.column_major && bytes_ > item_; }

  void widen_halves(Buffer& to, size_t start) const {
    to.resize(start + 2 * bytes_);
    for (size_t i = bytes_ / 2; i-- > 0;) {
      const float value = Eigen::numext::bit_cast<Eigen::half>(load<uint16_t>(&to[start + 2 * i]));
      std::memcpy(&to[start + 4 * i], &value, sizeof value);
    }
  }

  // In Fortran's order a row's values lie far apart, so many rows are read at once.
  void load_block(int64_t first, int64_t rows) {
    block_.clear();
    block_rows_ = 0;
    for (uint64_t column = 0; column < bytes_ / item_; ++column) {
      const uint64_t offset = offset_of(first) + column * count_ * item_;
      require_whole("the array", rows * item_,
                    array_.stream->append_to(block_, offset, rows * item_));
    }
    block_first_ = first;
    block_rows_ = rows;
  }

  void gather(int64_t row, Buffer& to) {
    const auto most = static_cast<int64_t>(std::max<uint64_t>(1, kTransposedBytes / bytes_));
    const int64_t first = row / most * most;
    if (block_rows_ == 0 || first != block_first_)
      load_block(first, std::min(most, count_ - first));
    const size_t start = to.size();
    to.resize(start + bytes_);
    for (uint64_t column = 0; column < bytes_ / item_; ++column) {
      uint64_t place = 0;
      uint64_t rest = column;
      for (const int64_t size : shape_) {
        place = place * size + rest % size;
        rest /= size;
      }
      std::memcpy(&to[start + place * item_], &block_[(column * block_rows_ + row - first) * item_],
                  item_);
    }
  }

  NamedArray array_;
  int64_t count_;
  Shape shape_;
  uint64_t item_;
  uint64_t bytes_;  // Of a row.
  Buffer block_;
  int64_t block_first_ = 0;
  int64_t block_rows_ = 0;
};

class RowReader : public RecordReader {
 public:
  explicit RowReader(std::vector<NamedArray> arrays) {
    for (NamedArray& array : arrays) arrays_.emplace_back(std::move(array));
  }

  bool read(RecordPlace& place, int64_t& next, Buffer& bytes) override {
    if (arrays_.empty() || place.index >= arrays_.front().count()) return false;
    place.offset = arrays_.front().offset_of(place.index);
    for (Rows& rows : arrays_) {
      rows.append_row(place.index, bytes);
      require_record_size(bytes.size());
      if (place.index + 1 == rows.count()) rows.reach_end();
    }
    next = arrays_.front().offset_of(place.index + 1);
    return true;
  }

  bool seeks_slowly() const override { return std::ranges::any_of(arrays_, &Rows::seeks_slowly); }

 private:
  std::vector<Rows> arrays_;
};

}  // namespace

std::unique_ptr<RecordReader> read_rows(std::vector<NamedArray> arrays) {
  std::string listed;
  bool alike = true;
  for (const NamedArray& array : arrays) {
    const Shape& shape = array.layout.shape;
    if (shape.empty()) throw UnusableFile(array.field + " has no rows", "an array", "one number");
    alike = alike && shape.front() == arrays.front().layout.shape.front();
    listed += fmt::format("{}{} {}", listed.empty() ? "" : ", ", array.field, describe(shape));
  }
  if (!alike) {
    throw UnusableFile("the arrays differ in length (in an NPZ file, `fields` chooses among them)",
                       "as many rows in each", listed);
  }
  return std::make_unique<RowReader>(std::move(arrays));
}

}  // namespace trainback
