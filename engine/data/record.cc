#include "engine/data/record.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "engine/config/encoding.h"

namespace trainback {
namespace {

constexpr size_t kExcerptBytes = 60;
constexpr size_t kFieldsListed = 12;

// Those of NumberTypes. A bundle, or a user's stage, may bring any other.
bool is_computed_with(DType dtype) {
  return (dtype >= DType::kUInt8 && dtype <= DType::kInt64) || dtype == DType::kFloat32 ||
         dtype == DType::kFloat64;
}

bool lies_in(Bytes part, const Buffer& buffer) {
  return !part.empty() && std::less_equal()(buffer.data(), part.data()) &&
         std::less()(part.data(), buffer.data() + buffer.size());
}

}  // namespace

BadRecord::BadRecord(FailureKind kind, std::string_view problem, std::string expected,
                     std::string actual)
    : std::runtime_error(fmt::format("{}: expected {}, got {}", problem, expected, actual)),
      kind_(kind),
      expected_(std::move(expected)),
      actual_(std::move(actual)) {}

Failure BadRecord::failure(std::string where) const {
  return {.kind = kind_,
          .where = std::move(where),
          .message = what(),
          .expected = expected_,
          .actual = actual_};
}

void refuse_record(std::string_view problem, std::string expected, std::string actual) {
  throw BadRecord(FailureKind::kData, problem, std::move(expected), std::move(actual));
}

void require_record_size(uint64_t bytes) {
  if (bytes <= kMaxRecordBytes) return;
  refuse_record("the record is too large", fmt::format("at most {} bytes", kMaxRecordBytes),
                fmt::format("{} bytes", bytes));
}

void require_whole(std::string_view what, uint64_t expected_bytes, uint64_t actual_bytes) {
  if (actual_bytes >= expected_bytes) return;
  refuse_record(fmt::format("the file ends within {}", what),
                fmt::format("{} bytes", expected_bytes), fmt::format("{} bytes", actual_bytes));
}

std::string excerpt(std::string_view text) {
  std::string start(text.substr(0, kExcerptBytes));
  std::ranges::replace(start, '\0', '?');  // It would end an exception's message.
  return fmt::format("\"{}{}\"", start, text.size() > kExcerptBytes ? "..." : "");
}

std::string_view encoding_hint(std::string_view text) {
  if (!is_utf8(text))
    return R"( (that is not UTF-8; for CSV, name the file's encoding, as in encoding = "windows-1252"))";
  // The lead byte of U+0300 to U+033F.
  if (text.find('\xCC') != std::string_view::npos)
    return " (its accents are separate characters; normalize the text to NFC)";
  return "";
}

std::span<std::byte> Field::rewrite(DType new_dtype, size_t count) {
  const size_t size = count * size_of(new_dtype);
  // Keeps clear of the buffer that `bytes` is in, and otherwise stays with the one in the cache.
  if (lies_in(bytes, storage_)) storage_.swap(spare_);
  if (storage_.size() < size) storage_.resize(size);
  const std::span<std::byte> fresh(storage_.data(), size);
  dtype = new_dtype;
  bytes = fresh;
  strings.reset();
  return fresh;
}

void Field::require_numbers() const {
  if (!strings && is_computed_with(dtype)) return;
  if (!strings) {
    refuse_record(fmt::format("{} has a type that no stage reads", name),
                  "integers, float32 or float64", std::string(name_of(dtype)));
  }
  if (has_utf16_mark(text_of(bytes)))
    refuse_record(fmt::format("{} has not been decoded", name), "numbers", "bytes, or UTF-16 text");
  if (strings == 1 && bytes.empty())
    refuse_record(fmt::format("{} has no value", name), "a number", "an empty cell or string");
  if (const auto cause = why_no_number != nullptr ? why_no_number(text_of(bytes)) : "";
      !cause.empty()) {
    refuse_record(fmt::format("{} cannot be read", name), "a number",
                  fmt::format("{} ({})", excerpt(text_of(bytes)), cause));
  }
  throw BadRecord(FailureKind::kData, fmt::format("{} has not been decoded", name), "numbers",
                  fmt::format("{} (decode_raw, decode_image and lookup turn bytes into numbers)",
                              bytes.size() > kExcerptBytes ? "bytes" : excerpt(text_of(bytes))));
}

void Field::require_one_string() const {
  if (strings == 1) return;
  refuse_record(fmt::format("cannot decode {}", name), "one byte string",
                strings ? fmt::format("{} byte strings", *strings) : describe(dtype, shape));
}

void Field::set_string(Bytes string) {
  dtype = DType::kUInt8;
  shape.clear();
  bytes = string;
  strings = 1;
}

void Field::set_integer(int64_t value) {
  rewrite<int64_t>(1)[0] = value;
  shape.clear();
}

Field& Record::add(std::string_view name) {
  const std::span<Field> present = fields();
  const size_t position = std::ranges::find(present, name, &Field::name) - present.begin();
  if (position == kMaxFields) {
    throw BadRecord(FailureKind::kData, "the record has too many fields",
                    fmt::format("at most {}", kMaxFields), "more");
  }
  if (position == fields_.size()) fields_.emplace_back();
  used_ = std::max(used_, position + 1);
  Field& field = fields_[position];
  field.name = name;
  field.dtype = DType::kUInt8;
  field.shape.clear();
  field.bytes = {};
  field.strings.reset();
  field.padding = 0;
  field.why_no_number = nullptr;
  return field;
}

Field& Record::at(std::string_view name) {
  for (Field& field : fields()) {
    if (field.name == name) return field;
  }
  std::string present;
  for (const Field& field : fields().first(std::min(used_, kFieldsListed))) {
    present += (present.empty() ? "only " : ", ") + field.name;
  }
  if (used_ > kFieldsListed) present += fmt::format(" and {} more", used_ - kFieldsListed);
  throw BadRecord(FailureKind::kData, "a field is missing", fmt::format("a field \"{}\"", name),
                  present.empty() ? "no fields" : present + std::string(encoding_hint(present)));
}

}  // namespace trainback
