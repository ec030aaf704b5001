#include "engine/data/sources/array_headers.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "engine/data/record.h"
#include "snapshot/state/state.h"

namespace trainback {
namespace {

constexpr uint32_t kMaxNpyHeaderBytes = 65536;

std::optional<DType> idx_dtype(std::byte code) {
  switch (std::to_integer<int>(code)) {
    case 0x08:
      return DType::kUInt8;
    case 0x09:
      return DType::kInt8;
    case 0x0B:
      return DType::kInt16;
    case 0x0C:
      return DType::kInt32;
    case 0x0D:
      return DType::kFloat32;
    case 0x0E:
      return DType::kFloat64;
    default:
      return std::nullopt;
  }
}

ArrayLayout checked(ArrayLayout layout) {
  int64_t bytes = 16;  // Leaves room for the size of an element, and for the header.
  const auto overflows = [&](int64_t size) {
    return __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes);
  };
  if (layout.shape.size() > kMaxRank || std::ranges::any_of(layout.shape, overflows) ||
      bytes > int64_t{1} << 61) {
    refuse_record("the array is too large",
                  fmt::format("at most {} axes and 2^57 values", kMaxRank),
                  excerpt(describe(layout.shape)));
  }
  return layout;
}

[[noreturn]] void refuse_header(std::string_view header) {
  refuse_record("the NPY header is corrupt", "descr, fortran_order and shape", excerpt(header));
}

// The header is a Python literal, and is only searched: from the value of `key` to the end.
std::string_view value_of(std::string_view header, std::string_view key) {
  size_t at =
      std::min(header.find(fmt::format("'{}'", key)), header.find(fmt::format("\"{}\"", key)));
  at = header.find_first_not_of(": ", header.find(':', at));
  if (at == std::string_view::npos) refuse_header(header);
  return header.substr(at);
}

void read_descr(std::string_view header, ArrayLayout& layout) {
  std::string_view descr = value_of(header, "descr");
  if (descr[0] == '[')
    throw UnusableFile("the array is structured", "an array of numbers", "one with named fields");
  descr = descr.substr(1, descr.find(descr[0], 1) - 1);
  layout.big_endian = descr.starts_with('>');
  const std::string_view type =
      descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  if (type.starts_with('O')) {
    throw UnusableFile("the array is pickled, and a pickle is never read, since it can run code",
                       "an array of numbers", "Python objects");
  }
  for (const auto& [letter, family] : {std::pair{'u', "uint"}, {'i', "int"}, {'f', "float"}}) {
    if (type.size() != 2 || type[0] != letter) continue;
    if (const auto dtype = dtype_named(fmt::format("{}{}", family, 8 * (type[1] - '0')))) {
      layout.dtype = *dtype;
      return;
    }
  }
  if (type != "b1")
    throw UnusableFile("the array's type is not supported", "integers, floats or bool",
                       excerpt(descr));
}

Shape read_shape(std::string_view header) {
  std::string_view text = value_of(header, "shape");
  if (text[0] != '(') refuse_header(header);
  Shape shape;
  for (text.remove_prefix(1); !text.starts_with(')');) {
    int64_t size = -1;
    const char* end = std::from_chars(text.data(), text.data() + text.size(), size).ptr;
    // Python 2 wrote an L after a long.
    const size_t next = text.find_first_not_of("L, ", end - text.data());
    if (size < 0 || next == std::string_view::npos) refuse_header(header);
    shape.push_back(size);
    text.remove_prefix(next);
  }
  return shape;
}

}  // namespace

bool starts_idx(Bytes bytes) {
  return bytes.size() >= 4 && load<uint16_t>(bytes.data()) == 0 && idx_dtype(bytes[2]) &&
         bytes[3] != std::byte{0};
}

ArrayLayout read_idx_header(ByteStream& stream) {
  const Bytes magic = stream.require(0, 4, "the header");
  if (!starts_idx(magic))
    throw UnusableFile("this is no IDX file", "two zeros, a type and a rank",
                       excerpt(text_of(magic)));
  const auto rank = std::to_integer<size_t>(magic[3]);
  ArrayLayout layout{.dtype = *idx_dtype(magic[2]), .start = 4 + 4 * rank, .big_endian = true};
  const Bytes sizes = stream.require(4, 4 * rank, "the header");
  for (size_t at = 0; at < sizes.size(); at += 4)
    layout.shape.push_back(__builtin_bswap32(load<uint32_t>(&sizes[at])));
  return checked(layout);
}

ArrayLayout read_npy_header(ByteStream& stream) {
  const Bytes start = stream.require(0, 12, "the header");
  if (!text_of(start).starts_with(kNpyMagic)) {
    throw UnusableFile(
        "this is no NPY file", "NumPy's signature",
        start[0] == std::byte{0x80} ? "a pickle, which is never read" : excerpt(text_of(start)));
  }
  const bool short_length = start[6] == std::byte{1};
  const uint32_t length = short_length ? load<uint16_t>(&start[8]) : load<uint32_t>(&start[8]);
  if (length > kMaxNpyHeaderBytes) {
    refuse_record("the NPY header is too large",
                  fmt::format("at most {} bytes", kMaxNpyHeaderBytes),
                  fmt::format("{} bytes", length));
  }
  const uint64_t prefix = short_length ? 10 : 12;
  const std::string_view header = text_of(stream.require(prefix, length, "the header"));
  ArrayLayout layout{.start = prefix + length};
  read_descr(header, layout);
  layout.shape = read_shape(header);
  layout.column_major = value_of(header, "fortran_order").starts_with("True");
  return checked(layout);
}

}  // namespace trainback
