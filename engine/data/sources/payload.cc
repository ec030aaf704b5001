#include "engine/data/sources/payload.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "engine/data/sources/example.h"
#include "engine/data/sources/protobuf.h"

namespace trainback {
namespace {

using protobuf::Wire;

constexpr std::array<std::string_view, 3> kNames{"example", "datum", "bytes"};
constexpr int kSampledRecords = 9;

// Caffe's record of an image and its label.
struct Datum {
  std::array<int64_t, 3> sizes{};  // Channels, height, width.
  Bytes data;
  int64_t label = 0;
  std::vector<float> floats;
  bool encoded = false;
  bool has_other_fields = false;
};

Datum read_datum(Bytes bytes) try {
  Datum datum;
  for (protobuf::Reader reader(text_of(bytes)); reader.next();) {
    const uint32_t number = reader.number();
    const bool is_integer = reader.wire() == Wire::kVarint;
    const bool is_bytes = reader.wire() == Wire::kBytes;
    if (number <= 3 && is_integer) {
      datum.sizes[number - 1] = static_cast<int32_t>(reader.varint());
    } else if (number == 4 && is_bytes) {
      datum.data = bytes_of(reader.bytes());
    } else if (number == 5 && is_integer) {
      datum.label = static_cast<int32_t>(reader.varint());
    } else if (number == 6 && reader.wire() == Wire::kFixed32) {
      datum.floats.push_back(reader.float32());
    } else if (number == 6 && is_bytes) {
      for (protobuf::Reader packed(reader.bytes()); !packed.empty();)
        datum.floats.push_back(packed.float32());
    } else if (number == 7 && is_integer) {
      datum.encoded = reader.varint() != 0;
    } else {
      datum.has_other_fields = true;
      reader.skip();
    }
  }
  return datum;
} catch (const protobuf::Malformed& error) {
  refuse_record("the record cannot be parsed", "a Caffe Datum",
                fmt::format("malformed protobuf ({})", error.what()));
}

// Caffe keeps the channels first, and we keep them last.
void put_pixels(const Datum& datum, Field& image) {
  const bool floats = datum.data.empty();
  const Bytes from = floats ? std::as_bytes(std::span(datum.floats)) : datum.data;
  const size_t size = floats ? sizeof(float) : 1;
  const auto count = static_cast<int64_t>(from.size() / size);
  const auto [channels, height, width] = datum.sizes;
  const int64_t pixels = height * width;
  if (std::min({channels, height, width}) < 1 || count % channels != 0 ||
      count / channels != pixels) {
    throw BadRecord(FailureKind::kShape, "the Datum's values do not fill its sizes",
                    describe(datum.sizes), fmt::format("{} values", count));
  }
  std::byte* to = image.rewrite(floats ? DType::kFloat32 : DType::kUInt8, count).data();
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (int64_t channel = 0; channel < channels; ++channel, to += size)
      std::memcpy(to, &from[(channel * pixels + pixel) * size], size);
  }
  image.shape = {height, width, channels};
}

void parse_datum(Bytes bytes, Record& record) {
  const Datum datum = read_datum(bytes);
  record.add("label").set_integer(datum.label);
  Field& image = record.add("image");
  datum.encoded ? image.set_string(datum.data) : put_pixels(datum, image);
}

bool is_plain_datum(Bytes bytes) {
  const Datum datum = read_datum(bytes);
  return !datum.has_other_fields && !(datum.data.empty() && datum.floats.empty());
}

// Protobuf passes over what it does not know, so parsing alone proves little.
Payload guess_payload(Bytes bytes, Edition edition) {
  for (const Payload payload : {Payload::kExample, Payload::kDatum}) {
    try {
      Record record;
      parse_payload(payload, bytes, record);
      const std::span<Field> fields = record.fields();
      if (fields.empty() || std::ranges::any_of(fields, &std::string::empty, &Field::name))
        continue;
      if (edition == Edition::kFirst ||
          (payload == Payload::kExample ? is_plain_example(bytes) : is_plain_datum(bytes)))
        return payload;
    } catch (const BadRecord&) {
      continue;
    }
  }
  return Payload::kBytes;
}

}  // namespace

Payload choose_payload(const Settings& data, const Source& source,
                       const std::function<Bytes(Bytes)>& unwrap) {
  if (data.has("payload")) return static_cast<Payload>(data.choice("payload", kNames));
  std::array<int, kNames.size()> votes{};
  int sampled = 0;
  for (size_t file = 0; file < source.names().size() && sampled < kSampledRecords; ++file) {
    try {
      const auto reader = source.open(file, {.in_order = false});
      RecordPlace place;
      int64_t next = 0;
      for (Buffer bytes; sampled < kSampledRecords && reader->read(place, next, bytes);
           bytes.clear()) {
        ++sampled;
        if (const Bytes payload = unwrap(bytes); !payload.empty())
          ++votes.at(static_cast<size_t>(guess_payload(payload, data.edition())));
        place = {0, place.index + 1, next};
      }
    } catch (const BadRecord&) {
      ++sampled;  // The step that consumes it will say so.
    }
  }
  return static_cast<Payload>(std::ranges::max_element(votes) - votes.begin());
}

void parse_payload(Payload payload, Bytes bytes, Record& record) {
  if (payload == Payload::kExample) {
    parse_example(bytes, record);
  } else if (payload == Payload::kDatum) {
    parse_datum(bytes, record);
  } else {
    record.add("value").set_string(bytes);
  }
}

}  // namespace trainback
