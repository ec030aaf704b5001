#include "engine/data/sources/example.h"

#include "engine/data/sources/tfrecord.h"
#include "engine/rng/stream.h"
#include "tests/support/check.h"

namespace trainback::testing {
namespace {

using namespace std::string_literals;

// A length-delimited field of under 128 bytes.
std::string part(int number, const std::string& body) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(body.size())} + body;
}

std::string example(const std::string& key, const std::string& feature) {
  return part(1, part(1, part(1, key) + part(2, feature)));
}

template <class T>
std::vector<T> values_of(const std::string& message) {
  Record record;
  parse_example(bytes_of(message), record);
  const Field& field = record.at("x");
  REQUIRE(field.dtype == dtype_of<T>());
  std::vector<T> values;
  for (size_t at = 0; at < field.bytes.size(); at += sizeof(T))
    values.push_back(load<T>(&field.bytes[at]));
  return values;
}

TEST_CASE("records are framed as TensorFlow frames them") {
  Buffer file;
  append_tfrecord(file, {});
  CHECK(std::string(text_of(file)) == "\0\0\0\0\0\0\0\0\x29\x03\x98\x07\xd8\xea\x82\xa2"s);
  append_tfrecord(file, bytes_of("123456789"));
  CHECK(text_of(file).ends_with("\xe5\xb0\x8a\xc7"));
}

TEST_CASE("numbers may be packed, one by one, or both") {
  const std::string minus_one = "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
  CHECK(values_of<int64_t>(example("x", part(3, part(1, "\x01\xac\x02") + "\x08" + minus_one))) ==
        std::vector<int64_t>{1, 300, -1});
  CHECK(values_of<float>(example("x", part(2, "\x0d\0\0\x80\x3f"s + part(1, "\0\0\0\xc0"s)))) ==
        std::vector{1.0F, -2.0F});
}

TEST_CASE("an Example is read by protobuf's rules") {
  const std::string seven = part(3, "\x08\x07");
  const std::string eight = part(3, "\x08\x08");
  CHECK(values_of<int64_t>(example("x", seven) + example("x", eight)) == std::vector<int64_t>{8});
  CHECK(values_of<int64_t>(example("x", seven + eight)) == std::vector<int64_t>{7, 8});
  CHECK(values_of<int64_t>(example("x", seven + part(1, part(1, "text")) + eight)) ==
        std::vector<int64_t>{8});
  CHECK(values_of<int64_t>(part(1, "\x28\x05" + part(1, part(2, seven) + part(1, "x")))) ==
        std::vector<int64_t>{7});
  CHECK(values_of<float>(example("x", "")).empty());
}

TEST_CASE("what is not protobuf is refused, even in a field that an Example lacks") {
  const auto parse = [](const std::string& message) {
    Record record;
    parse_example(bytes_of(message), record);
  };
  parse(
      "\x19"
      "12345678"
      "\x1d"
      "1234"
      "\x18" +
      std::string(9, '\xff') + "\x01");
  for (const std::string& message :
       {"\x00\x00"s, "\x1b"s, "\x1f"s, "\xc0\xa3\x09\x00"s, "\x1a\x02x"s,
        "\x1d"
        "123"s,
        "\x18" + std::string(10, '\xff') + "\x01", example("x", part(2, part(1, "12345")))}) {
    CHECK_THROWS_AS(parse(message), BadRecord);
  }
}

TEST_CASE("a mangled Example is parsed or refused, and never read out of bounds") {
  const std::string whole = serialize_example(
      {{"a", "bytes"}, {"b", std::vector{1.0F, 2.0F}}, {"c", std::vector<int64_t>{-1, 5}}});
  Stream random(5, "mangle");
  Record record;
  int refused = 0;
  for (int round = 0; round < 20000; ++round) {
    Buffer mangled;
    append(mangled,
           bytes_of(whole).first(whole.size() - random.below(2) * random.below(whole.size())));
    for (int i = 0; i < 2; ++i)
      mangled[random.below(mangled.size())] = static_cast<std::byte>(random.word());
    try {
      record.clear();
      parse_example(mangled, record);
      for (const Field& field : record.fields()) REQUIRE(field.count() <= mangled.size());
    } catch (const BadRecord&) {
      ++refused;
    }
  }
  CHECK(refused > 5000);
}

}  // namespace
}  // namespace trainback::testing
