#include "engine/data/sources/tfrecord.h"

#include <fmt/core.h>
#include <isa-l/crc.h>

#include "engine/data/io/file_list.h"
#include "engine/data/sources/payload.h"

namespace trainback {
namespace {

// A record is a 64-bit length, its checksum, the payload, and the payload's checksum.
constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kChecksumBytes = 4;
constexpr uint64_t kHeaderBytes = kLengthBytes + kChecksumBytes;

uint32_t masked_crc(Bytes bytes) {
  // ISA-L only reads the buffer, though it does not say so.
  auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
  return std::rotr(~crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U), 15) + 0xA282EAD8U;
}

// `bytes` ends with the checksum of the rest.
void check_crc(Bytes bytes, std::string_view problem) {
  const size_t size = bytes.size() - kChecksumBytes;
  const auto stored = load<uint32_t>(&bytes[size]);
  const uint32_t found = masked_crc(bytes.first(size));
  if (found != stored)
    refuse_record(problem, fmt::format("CRC {:08x}", stored), fmt::format("CRC {:08x}", found));
}

// The reader has checked the header and the size. This part is left for the decoding threads.
Bytes checked_payload(Bytes record) {
  check_crc(record.subspan(kHeaderBytes), "the record is corrupt");
  return record.subspan(kHeaderBytes, record.size() - kHeaderBytes - kChecksumBytes);
}

class TfRecordReader : public RecordReader {
 public:
  TfRecordReader(const Path& path, const ReadOptions& options) : stream_(path, options) {
    uncover_tfrecords(stream_);
  }

  bool read(RecordPlace& place, int64_t& next, Buffer& bytes) override {
    if (stream_.peek(place.offset, 1).empty()) return false;
    const Bytes header = stream_.require(place.offset, kHeaderBytes, "the record");
    // Without a length that can be trusted, nothing says where the next record starts.
    check_crc(header, "the record's length is corrupt, or this is no TFRecord file");
    const auto length = load<uint64_t>(header.data());
    require_record_size(length);
    const uint64_t size = kHeaderBytes + length + kChecksumBytes;
    require_whole("the record", size, stream_.append_to(bytes, place.offset, size));
    next = place.offset + static_cast<int64_t>(size);
    return true;
  }

  bool seeks_slowly() const override { return stream_.compressed(); }

 private:
  ByteStream stream_;
};

class TfRecordSource final : public Source {
 public:
  explicit TfRecordSource(const SourceSettings& settings)
      : Source(settings.folder, match_files(settings.listing, "files", settings.folder)),
        payload_(choose_payload(settings.data, *this, checked_payload)) {}

  std::unique_ptr<RecordReader> open(size_t file, const ReadOptions& options) const override {
    return std::make_unique<TfRecordReader>(path_of(file), options);
  }

  void parse(Bytes bytes, Record& record) const override {
    parse_payload(payload_, checked_payload(bytes), record);
  }

 private:
  Payload payload_;
};

}  // namespace

bool starts_tfrecord(Bytes bytes) {
  return bytes.size() >= kHeaderBytes &&
         masked_crc(bytes.first(kLengthBytes)) == load<uint32_t>(&bytes[kLengthBytes]);
}

void uncover_tfrecords(ByteStream& stream) {
  const Bytes start = stream.peek(0, kHeaderBytes);
  // A plain record's length can begin as gzip's or zlib's header does.
  if (start.size() < 2 || starts_tfrecord(start)) return;
  const uint16_t header = __builtin_bswap16(load<uint16_t>(start.data()));
  if ((header & 0x8F20) == 0x0800 && header % 31 == 0) {
    stream.inflate({.wrapper = Deflated::Wrapper::kZlib, .end = stream.file_size()});
  } else {
    stream.inflate_if_gzip();
  }
}

std::unique_ptr<Source> make_tfrecord_source(const SourceSettings& settings) {
  settings.data.allow({"payload"});
  return std::make_unique<TfRecordSource>(settings);
}

void append_tfrecord(Buffer& file, Bytes payload) {
  append(file, uint64_t{payload.size()});
  append(file, masked_crc(Bytes(file).last(kLengthBytes)));
  append(file, payload);
  append(file, masked_crc(payload));
}

}  // namespace trainback
