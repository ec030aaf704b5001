#include "engine/data/sources/example.h"

#include <algorithm>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "base/text.h"

namespace trainback {
namespace {

using protozero::data_view;
using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

// Field numbers. Example.features, Features.feature and each list's values are all the first.
constexpr uint32_t kFirst = 1;
constexpr uint32_t kFeatureLists = 2;  // Of a SequenceExample, whose context is the first.
constexpr uint32_t kEntryValue = 2;
constexpr uint32_t kBytesList = 1;
constexpr uint32_t kFloatList = 2;
constexpr uint32_t kInt64List = 3;

template <class Visit>
void for_each_part(data_view message, uint32_t number, const Visit& visit) {
  for (pbf_reader reader(message); reader.next(number, Wire::length_delimited);) {
    visit(reader.get_view());
  }
}

// Numbers may be packed, one by one, or both.
template <class T, class Visit>
void for_each_number(data_view list, const Visit& visit) {
  constexpr bool kFloat = std::is_same_v<T, float>;
  for (pbf_reader reader(list); reader.next(kFirst);) {
    const bool packed = reader.wire_type() == Wire::length_delimited;
    if (!packed && reader.wire_type() != (kFloat ? Wire::fixed32 : Wire::varint)) {
      reader.skip();
    } else if constexpr (kFloat) {
      if (packed) {
        for (const float value : reader.get_packed_float()) visit(value);
      } else {
        visit(reader.get_float());
      }
    } else if (packed) {
      for (const int64_t value : reader.get_packed_int64()) visit(value);
    } else {
      visit(reader.get_int64());
    }
  }
}

// A feature may come in several parts, which merge: lists of one kind add up, and one of another
// kind starts over.
class FeatureReader {
 public:
  FeatureReader(Field& field, size_t encoded_bytes)
      : field_(field), encoded_bytes_(encoded_bytes) {}

  void read(data_view feature) {
    for (pbf_reader reader(feature); reader.next();) {
      const uint32_t kind = reader.tag();
      if (kind > kInt64List || reader.wire_type() != Wire::length_delimited) {
        reader.skip();
        continue;
      }
      if (kind != kind_) start(kind);
      if (kind == kInt64List) {
        add_numbers<int64_t>(reader.get_view());
      } else if (kind == kFloatList) {
        add_numbers<float>(reader.get_view());
      } else {
        add_strings(reader.get_view());
      }
    }
  }

  // One step of a SequenceExample's list. Steps of one length become the rows of a matrix.
  void read_step(data_view feature) {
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
  void add_numbers(data_view list) {
    for_each_number<T>(
        list, [&](T value) { std::memcpy(&numbers_[count_++ * sizeof(T)], &value, sizeof(T)); });
  }

  void add_strings(data_view list) {
    for_each_part(list, kFirst, [&](data_view value) {
      field_.bytes = bytes_of({value.data(), value.size()});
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

void read_entry(data_view entry, bool sequence, Record& record) {
  data_view key("");  // It may come after the value.
  for_each_part(entry, kFirst, [&](data_view part) { key = part; });
  FeatureReader feature(record.add({key.data(), key.size()}), entry.size());
  if (sequence) {
    for_each_part(entry, kEntryValue, [&](data_view list) {
      for_each_part(list, kFirst, [&](data_view step) { feature.read_step(step); });
    });
    feature.finish_sequence();
    return;
  }
  for_each_part(entry, kEntryValue, [&](data_view part) { feature.read(part); });
  feature.finish();
}

// Whether the message has only parts of these numbers, each of which passes test(number, part).
template <class Test>
bool has_only(data_view message, uint32_t last_number, const Test& test) {
  for (pbf_reader reader(message); reader.next();) {
    const uint32_t number = reader.tag();
    if (number > last_number || reader.wire_type() != Wire::length_delimited ||
        !test(number, reader.get_view()))
      return false;
  }
  return true;
}

bool is_plain_list(uint32_t kind, data_view list) {
  const Wire single = kind == kFloatList ? Wire::fixed32 : Wire::varint;
  for (pbf_reader reader(list); reader.next(); reader.skip()) {
    const Wire wire = reader.wire_type();
    if (reader.tag() != kFirst ||
        (wire != Wire::length_delimited && (kind == kBytesList || wire != single)))
      return false;
  }
  return true;
}

std::string wrap(uint32_t number, const std::string& part) {
  std::string message;
  protozero::pbf_writer(message).add_bytes(number, part);
  return message;
}

std::string serialize(const Feature& feature) {
  if (const auto* text = std::get_if<std::string>(&feature))
    return wrap(kBytesList, wrap(kFirst, *text));
  std::string list;
  if (const auto* floats = std::get_if<std::vector<float>>(&feature)) {
    protozero::pbf_writer(list).add_packed_float(kFirst, floats->begin(), floats->end());
    return wrap(kFloatList, list);
  }
  const auto& integers = std::get<std::vector<int64_t>>(feature);
  protozero::pbf_writer(list).add_packed_int64(kFirst, integers.begin(), integers.end());
  return wrap(kInt64List, list);
}

}  // namespace

void parse_example(Bytes message, Record& record) {
  try {
    for (pbf_reader reader(text_of(message).data(), message.size()); reader.next();) {
      const uint32_t part = reader.tag();
      if (part > kFeatureLists || reader.wire_type() != Wire::length_delimited) {
        reader.skip();
        continue;
      }
      for_each_part(reader.get_view(), kFirst,
                    [&](data_view entry) { read_entry(entry, part == kFeatureLists, record); });
    }
  } catch (const protozero::exception& error) {
    throw BadRecord(FailureKind::kData, "the record cannot be parsed", "a tf.train.Example",
                    std::string("malformed protobuf (") + error.what() + ")");
  }
}

bool is_plain_example(Bytes message) try {
  bool has_list = false;
  const auto is_feature = [&](uint32_t, data_view feature) {
    has_list = has_list || !feature.empty();
    return has_only(feature, kInt64List, is_plain_list);
  };
  const auto is_map = [&](uint32_t map, data_view entries) {
    return has_only(entries, kFirst, [&](uint32_t, data_view entry) {
      return has_only(entry, kEntryValue, [&](uint32_t number, data_view part) {
        if (number == kFirst) return printable({part.data(), part.size()}).size() == part.size();
        return map == kFeatureLists ? has_only(part, kFirst, is_feature) : is_feature(number, part);
      });
    });
  };
  return has_only({text_of(message).data(), message.size()}, kFeatureLists, is_map) && has_list;
} catch (const protozero::exception&) {
  return false;
}

std::string serialize_example(const std::map<std::string, Feature>& features) {
  std::string entries;
  for (const auto& [name, feature] : features) {
    entries += wrap(kFirst, wrap(kFirst, name) + wrap(kEntryValue, serialize(feature)));
  }
  return wrap(kFirst, entries);
}

}  // namespace trainback
