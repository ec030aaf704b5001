#include "engine/data/sources/tfrecord.h"

#include <fmt/core.h>
#include <isa-l/crc.h>

#include "engine/data/sources/buffered_file.h"
#include "engine/data/sources/example.h"

namespace trainback {
namespace {

// A record is a 64-bit length, its checksum, the payload, and the payload's checksum.
constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kChecksumBytes = 4;
constexpr uint64_t kHeaderBytes = kLengthBytes + kChecksumBytes;
constexpr uint64_t kMaxPayloadBytes = uint64_t{1} << 30;

uint32_t masked_crc(Bytes bytes) {
  // ISA-L only reads the buffer, though it does not say so.
  auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
  return std::rotr(~crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U), 15) + 0xA282EAD8U;
}

// `bytes` ends with the checksum of the rest.
bool has_right_crc(Bytes bytes) {
  const size_t size = bytes.size() - kChecksumBytes;
  return masked_crc(bytes.first(size)) == load<uint32_t>(&bytes[size]);
}

void check_crc(Bytes bytes, std::string_view problem) {
  if (has_right_crc(bytes)) return;
  const size_t size = bytes.size() - kChecksumBytes;
  throw BadRecord(FailureKind::kData, problem,
                  fmt::format("CRC {:08x}", load<uint32_t>(&bytes[size])),
                  fmt::format("CRC {:08x}", masked_crc(bytes.first(size))));
}

bool looks_compressed(Bytes bytes) {
  return text_of(bytes).starts_with("\x1f\x8b\x08") || text_of(bytes).starts_with("\x78\x9c");
}

class TfRecordReader : public RecordReader {
 public:
  TfRecordReader(const Path& path, bool in_order) : file_(path, in_order) {}

  bool read(int64_t& offset, Buffer& bytes) override {
    const auto start = static_cast<uint64_t>(offset);
    bytes.clear();
    file_.append_to(bytes, start, kHeaderBytes);
    if (bytes.empty()) return false;
    // Without a length that can be trusted, nothing says where the next record starts.
    offset = static_cast<int64_t>(file_.size());
    if (bytes.size() < kHeaderBytes || !has_right_crc(bytes)) return true;
    const auto length = load<uint64_t>(bytes.data());
    if (length > kMaxPayloadBytes) return true;
    file_.append_to(bytes, start + kHeaderBytes, length + kChecksumBytes);
    offset = static_cast<int64_t>(start + bytes.size());
    return true;
  }

 private:
  BufferedFile file_;
};

class TfRecordSource : public Source {
 public:
  std::unique_ptr<RecordReader> open(const Path& file, bool in_order) const override {
    return std::make_unique<TfRecordReader>(file, in_order);
  }

  void parse(Bytes bytes, Record& record) const override {
    require_size(bytes, kHeaderBytes);
    check_crc(bytes.first(kHeaderBytes),
              looks_compressed(bytes)
                  ? "the file looks compressed, and must be decompressed first"
                  : "the record's length is corrupt, or this is no TFRecord file");
    const auto length = load<uint64_t>(bytes.data());
    if (length > kMaxPayloadBytes) {
      throw BadRecord(FailureKind::kData, "the record is too large",
                      fmt::format("at most {} bytes", kMaxPayloadBytes),
                      fmt::format("{} bytes", length));
    }
    require_size(bytes, kHeaderBytes + length + kChecksumBytes);
    check_crc(bytes.subspan(kHeaderBytes), "the record is corrupt");
    parse_example(bytes.subspan(kHeaderBytes, length), record);
  }

 private:
  static void require_size(Bytes bytes, uint64_t size) {
    if (bytes.size() >= size) return;
    throw BadRecord(FailureKind::kData, "the file ends within the record",
                    fmt::format("{} bytes", size), fmt::format("{} bytes", bytes.size()));
  }
};

}  // namespace

std::unique_ptr<Source> make_tfrecord_source(const Settings& data) {
  data.allow({});
  return std::make_unique<TfRecordSource>();
}

void append_tfrecord(Buffer& file, Bytes payload) {
  append(file, uint64_t{payload.size()});
  append(file, masked_crc(Bytes(file).last(kLengthBytes)));
  append(file, payload);
  append(file, masked_crc(payload));
}

}  // namespace trainback
