#include "engine/data/sources/example.h"

#include <algorithm>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace trainback {
namespace {

using protozero::data_view;
using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

// Field numbers. Example.features, Features.feature and each list's values are all the first.
constexpr uint32_t kFirst = 1;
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

// A message may come in several parts, which merge: lists of one kind add up, and one of another
// kind starts over. Visits the lists that count, and returns their kind, or 0 if there is none.
template <class Visit>
uint32_t for_each_list(data_view entry, const Visit& visit) {
  const auto each = [&](const auto& on_list) {
    for_each_part(entry, kEntryValue, [&](data_view feature) {
      for (pbf_reader reader(feature); reader.next();) {
        const uint32_t kind = reader.tag();
        if (kind <= kInt64List && reader.wire_type() == Wire::length_delimited) {
          on_list(kind, reader.get_view());
        } else {
          reader.skip();
        }
      }
    });
  };
  uint32_t last_kind = 0;
  const char* start = nullptr;
  each([&](uint32_t kind, data_view list) {
    if (kind != last_kind) start = list.data();
    last_kind = kind;
  });
  each([&](uint32_t kind, data_view list) {
    if (list.data() >= start) visit(kind, list);
  });
  return last_kind;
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

template <class T>
void read_numbers(data_view entry, Field& field) {
  const auto each = [&](const auto& visit) {
    for_each_list(entry, [&](uint32_t, data_view list) { for_each_number<T>(list, visit); });
  };
  int64_t count = 0;
  each([&](T) { ++count; });
  T* next = field.rewrite<T>(count).data();
  each([&](T value) { *next++ = value; });
  if (count != 1) field.shape.push_back(count);
}

void read_entry(data_view entry, Record& record) {
  data_view key("");
  for_each_part(entry, kFirst, [&](data_view part) { key = part; });
  Field& field = record.add({key.data(), key.size()});
  int64_t strings = 0;
  const uint32_t kind = for_each_list(entry, [&](uint32_t list_kind, data_view list) {
    if (list_kind != kBytesList) return;
    for_each_part(list, kFirst, [&](data_view value) {
      field.bytes = bytes_of({value.data(), value.size()});
      ++strings;
    });
  });
  if (kind == kBytesList) {
    field.strings = strings;
  } else if (kind == kInt64List) {
    read_numbers<int64_t>(entry, field);
  } else {
    read_numbers<float>(entry, field);
  }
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
    for_each_part({text_of(message).data(), message.size()}, kFirst, [&](data_view features) {
      for_each_part(features, kFirst, [&](data_view entry) { read_entry(entry, record); });
    });
  } catch (const protozero::exception& error) {
    throw BadRecord(FailureKind::kData, "the record cannot be parsed", "a tf.train.Example",
                    std::string("malformed protobuf (") + error.what() + ")");
  }
}

std::string serialize_example(const std::map<std::string, Feature>& features) {
  std::string entries;
  for (const auto& [name, feature] : features) {
    entries += wrap(kFirst, wrap(kFirst, name) + wrap(kEntryValue, serialize(feature)));
  }
  return wrap(kFirst, entries);
}

}  // namespace trainback
