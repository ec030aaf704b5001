#include "engine/data/sources/example.h"

#include <algorithm>

#include "base/text.h"
#include "engine/data/sources/protobuf.h"

namespace trainback {
namespace {

using protobuf::bytes_field;
using protobuf::Wire;

// Field numbers. Example.features, Features.feature and each list's values are all the first.
constexpr uint32_t kFirst = 1;
constexpr uint32_t kFeatureLists = 2;  // Of a SequenceExample, whose context is the first.
constexpr uint32_t kEntryValue = 2;
constexpr uint32_t kBytesList = 1;
constexpr uint32_t kFloatList = 2;
constexpr uint32_t kInt64List = 3;

template <class Visit>
void for_each_part(std::string_view message, uint32_t number, const Visit& visit) {
  for (protobuf::Reader reader(message); reader.next(number);) {
    reader.wire() == Wire::kBytes ? visit(reader.bytes()) : reader.skip();
  }
}

// Numbers may be packed, one by one, or both.
template <class T, class Visit>
void for_each_number(std::string_view list, const Visit& visit) {
  constexpr bool kFloat = std::is_same_v<T, float>;
  const auto take = [&](protobuf::Reader& reader) {
    if constexpr (kFloat) {
      visit(reader.float32());
    } else {
      visit(static_cast<int64_t>(reader.varint()));
    }
  };
  for (protobuf::Reader reader(list); reader.next(kFirst);) {
    if (reader.wire() == Wire::kBytes) {
      for (protobuf::Reader packed(reader.bytes()); !packed.empty();) take(packed);
    } else {
      reader.wire() == (kFloat ? Wire::kFixed32 : Wire::kVarint) ? take(reader) : reader.skip();
    }
  }
}

// A feature may come in several parts, which merge: lists of one kind add up, and one of another
// kind starts over.
class FeatureReader {
 public:
  FeatureReader(Field& field, size_t encoded_bytes)
      : field_(field), encoded_bytes_(encoded_bytes) {}

  void read(std::string_view feature) {
    for (protobuf::Reader reader(feature); reader.next();) {
      const uint32_t kind = reader.number();
      if (kind > kInt64List || reader.wire() != Wire::kBytes) {
        reader.skip();
        continue;
      }
      if (kind != kind_) start(kind);
      if (kind == kInt64List) {
        add_numbers<int64_t>(reader.bytes());
      } else if (kind == kFloatList) {
        add_numbers<float>(reader.bytes());
      } else {
        add_strings(reader.bytes());
      }
    }
  }

  // One step of a SequenceExample's list. Steps of one length become the rows of a matrix.
  void read_step(std::string_view feature) {
    const int64_t before = count_;
    in_sequence_ = true;
    read(feature);
    if (steps_++ == 0) step_length_ = count_;
    ragged_ = ragged_ || count_ - before != step_length_;
  }

  void finish_sequence() {
    finish();
    if (kind_ == kBytesList) return;
    field_.shape.assign(1, ragged_ ? count_ : steps_);
    if (!ragged_ && steps_ > 0 && step_length_ != 1) field_.shape.push_back(step_length_);
  }

  void finish() {
    if (kind_ == 0) start(kFloatList);
    if (kind_ == kBytesList) {
      field_.strings = count_;
      return;
    }
    field_.bytes = field_.bytes.first(count_ * size_of(field_.dtype));
    if (count_ != 1) field_.shape.push_back(count_);
  }

 private:
  // With room for as many numbers as the encoding could hold.
  void start(uint32_t kind) {
    if (in_sequence_ && kind_ != 0) {
      refuse_record("the sequence " + excerpt(field_.name) + " changes its type",
                    "one type in all steps", "several");
    }
    kind_ = kind;
    count_ = 0;
    numbers_ = kind == kInt64List ? field_.rewrite(DType::kInt64, encoded_bytes_)
               : kind == kFloatList
                   ? field_.rewrite(DType::kFloat32, encoded_bytes_ / sizeof(float))
                   : field_.rewrite(DType::kUInt8, 0);
  }

  template <class T>
  void add_numbers(std::string_view list) {
    for_each_number<T>(
        list, [&](T value) { std::memcpy(&numbers_[count_++ * sizeof(T)], &value, sizeof(T)); });
  }

  void add_strings(std::string_view list) {
    for_each_part(list, kFirst, [&](std::string_view value) {
      field_.bytes = bytes_of(value);
      ++count_;
    });
  }

  Field& field_;
  size_t encoded_bytes_;
  uint32_t kind_ = 0;
  int64_t count_ = 0;
  std::span<std::byte> numbers_;
  bool in_sequence_ = false;
  bool ragged_ = false;
  int64_t steps_ = 0;
  int64_t step_length_ = 0;
};

void read_entry(std::string_view entry, bool sequence, Record& record) {
  std::string_view key;  // It may come after the value.
  for_each_part(entry, kFirst, [&](std::string_view part) { key = part; });
  FeatureReader feature(record.add(key), entry.size());
  if (sequence) {
    for_each_part(entry, kEntryValue, [&](std::string_view list) {
      for_each_part(list, kFirst, [&](std::string_view step) { feature.read_step(step); });
    });
    feature.finish_sequence();
    return;
  }
  for_each_part(entry, kEntryValue, [&](std::string_view part) { feature.read(part); });
  feature.finish();
}

// Whether the message has only parts of these numbers, each of which passes test(number, part).
template <class Test>
bool has_only(std::string_view message, uint32_t last_number, const Test& test) {
  for (protobuf::Reader reader(message); reader.next();) {
    const uint32_t number = reader.number();
    if (number > last_number || reader.wire() != Wire::kBytes || !test(number, reader.bytes()))
      return false;
  }
  return true;
}

bool is_plain_list(uint32_t kind, std::string_view list) {
  const Wire single = kind == kFloatList ? Wire::kFixed32 : Wire::kVarint;
  for (protobuf::Reader reader(list); reader.next(); reader.skip()) {
    const Wire wire = reader.wire();
    if (reader.number() != kFirst ||
        (wire != Wire::kBytes && (kind == kBytesList || wire != single)))
      return false;
  }
  return true;
}

std::string serialize(const Feature& feature) {
  if (const auto* text = std::get_if<std::string>(&feature))
    return bytes_field(kBytesList, bytes_field(kFirst, *text));
  const auto list = [](std::string_view packed) {
    return packed.empty() ? "" : bytes_field(kFirst, packed);
  };
  if (const auto* floats = std::get_if<std::vector<float>>(&feature))
    return bytes_field(kFloatList, list(text_of(std::as_bytes(std::span(*floats)))));
  std::string packed;
  for (const int64_t value : std::get<std::vector<int64_t>>(feature))
    packed += protobuf::varint(value);
  return bytes_field(kInt64List, list(packed));
}

}  // namespace

void parse_example(Bytes message, Record& record) {
  try {
    for (protobuf::Reader reader(text_of(message)); reader.next();) {
      const uint32_t part = reader.number();
      if (part > kFeatureLists || reader.wire() != Wire::kBytes) {
        reader.skip();
        continue;
      }
      for_each_part(reader.bytes(), kFirst, [&](std::string_view entry) {
        read_entry(entry, part == kFeatureLists, record);
      });
    }
  } catch (const protobuf::Malformed& error) {
    throw BadRecord(FailureKind::kData, "the record cannot be parsed", "a tf.train.Example",
                    std::string("malformed protobuf (") + error.what() + ")");
  }
}

bool is_plain_example(Bytes message) try {
  bool has_list = false;
  const auto is_feature = [&](uint32_t, std::string_view feature) {
    has_list = has_list || !feature.empty();
    return has_only(feature, kInt64List, is_plain_list);
  };
  const auto is_map = [&](uint32_t map, std::string_view entries) {
    return has_only(entries, kFirst, [&](uint32_t, std::string_view entry) {
      return has_only(entry, kEntryValue, [&](uint32_t number, std::string_view part) {
        if (number == kFirst) return printable(part).size() == part.size();
        return map == kFeatureLists ? has_only(part, kFirst, is_feature) : is_feature(number, part);
      });
    });
  };
  return has_only(text_of(message), kFeatureLists, is_map) && has_list;
} catch (const protobuf::Malformed&) {
  return false;
}

std::string serialize_example(const std::map<std::string, Feature>& features) {
  std::string entries;
  for (const auto& [name, feature] : features) {
    entries += bytes_field(
        kFirst, bytes_field(kFirst, name) + bytes_field(kEntryValue, serialize(feature)));
  }
  return bytes_field(kFirst, entries);
}

}  // namespace trainback
