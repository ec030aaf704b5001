// Reads the input as a file of FUZZED_FORMAT. Nothing but BadRecord may come of it, and each record
// must be the same when it is fetched by its place, as it is after a restore.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "engine/data/packed_fields.h"
#include "engine/data/source.h"
#include "engine/data/sources/payload.h"

#ifndef FUZZED_FORMAT  // The linter has no command line for this file.
#define FUZZED_FORMAT "payload"
#endif

namespace trainback {
namespace {

constexpr int64_t kRecordsRead = 64;
constexpr int64_t kRecordsFetched = 4;

Setting text_setting(const std::string& key, const std::string& text) {
  return {.value = text, .key = key};
}

void touch(Record& record) {
  for (const Field& field : record.fields()) {
    const Buffer copy(field.bytes.begin(), field.bytes.end());
    if (!field.strings &&
        std::cmp_not_equal(element_count(field.shape) * size_of(field.dtype), copy.size()))
      std::abort();
  }
}

void read_records(const Source& source) {
  const auto reader = source.open(0, {});
  Record record;
  for (RecordPlace place; place.index < kRecordsRead && place.offset != kEndOfFile;) {
    int64_t next = kEndOfFile;
    try {
      Buffer bytes;
      if (!reader->read(place, next, bytes)) return;
      if (place.index < kRecordsFetched) {
        Buffer again;
        int64_t ignored = 0;
        source.open(0, {.in_order = false})->read(place, ignored, again);
        if (again != bytes) std::abort();
      }
      record.clear();
      source.parse(bytes, record);
      touch(record);
    } catch (const BadRecord&) {
      record.clear();
    }
    place = {0, place.index + 1, next};
  }
}

// Checksums would keep the fuzzer from these parsers, if they came in a file.
void read_payload(Bytes input) {
  Record record;
  if (input.empty()) return;
  const auto kind = std::to_integer<int>(input[0]) % 3;
  if (kind == 2) {
    unpack_fields(input.subspan(1), record);
  } else {
    parse_payload(static_cast<Payload>(kind), input.subspan(1), record);
  }
  touch(record);
}

void read_file(Bytes input) {
  static const Descriptor file(::memfd_create("input", 0));
  if (::ftruncate(file.get(), 0) != 0 || ::pwrite(file.get(), input.data(), input.size(), 0) < 0)
    std::abort();
  const Setting data{.children = {text_setting("format", FUZZED_FORMAT),
                                  text_setting("files", std::to_string(file.get()))}};
  read_records(*make_source({Settings(data), Settings(data), "/proc/self/fd"}));
}

}  // namespace
}  // namespace trainback

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  const trainback::Bytes input = std::as_bytes(std::span(data, size));
  std::string_view(FUZZED_FORMAT) == "payload" ? trainback::read_payload(input)
                                               : trainback::read_file(input);
  return 0;
} catch (const trainback::BadRecord&) {
  return 0;
} catch (const trainback::Error&) {
  return 0;
}
