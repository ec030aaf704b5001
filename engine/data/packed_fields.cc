#include "engine/data/packed_fields.h"

namespace trainback {
namespace {

// A field is its name's length, its name, a type, a rank, the sizes, and the values. Byte strings
// have a type of their own, and their "sizes" are their number and the length of the last.
constexpr uint8_t kStrings = 0xFF;

void pack_header(Buffer& to, std::string_view name, uint8_t type, std::span<const int64_t> sizes) {
  append(to, static_cast<uint32_t>(name.size()));
  append(to, bytes_of(name));
  append(to, type);
  append(to, static_cast<uint32_t>(sizes.size()));
  append(to, std::as_bytes(sizes));
}

void require_packed(bool sound) {
  if (!sound) refuse_record("the stored record is corrupt", "whole fields", "other bytes");
}

Bytes take(Bytes& bytes, uint64_t count) {
  require_packed(count <= bytes.size());
  const Bytes taken = bytes.first(count);
  bytes = bytes.subspan(count);
  return taken;
}

template <class T>
T take(Bytes& bytes) {
  return load<T>(take(bytes, sizeof(T)).data());
}

}  // namespace

void pack_numbers(Buffer& to, std::string_view name, DType dtype, std::span<const int64_t> shape) {
  pack_header(to, name, static_cast<uint8_t>(dtype), shape);
}

void pack_string(Buffer& to, std::string_view name, uint64_t size, int64_t strings) {
  const int64_t sizes[] = {strings, static_cast<int64_t>(size)};
  pack_header(to, name, kStrings, sizes);
}

void pack_field(Buffer& to, const Field& field) {
  if (field.strings) {
    pack_string(to, field.name, field.bytes.size(), *field.strings);
  } else {
    pack_numbers(to, field.name, field.dtype, field.shape);
  }
  append(to, field.bytes);
}

void unpack_fields(Bytes bytes, Record& record) {
  while (!bytes.empty()) {
    Field& field = record.add(text_of(take(bytes, take<uint32_t>(bytes))));
    const auto type = take<uint8_t>(bytes);
    const auto rank = take<uint32_t>(bytes);
    if (type == kStrings) {
      field.strings = take<int64_t>(bytes);
      field.bytes = take(bytes, take<uint64_t>(bytes));
      continue;
    }
    require_packed(dtype_from_code(type).has_value());
    field.dtype = static_cast<DType>(type);
    uint64_t size = size_of(field.dtype);
    for (uint32_t axis = 0; axis < rank; ++axis) {
      const int64_t length = field.shape.emplace_back(take<int64_t>(bytes));
      require_packed(length >= 0 && !__builtin_mul_overflow(size, length, &size));
    }
    field.bytes = take(bytes, size);
  }
}

}  // namespace trainback
