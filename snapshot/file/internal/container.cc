#include "snapshot/file/internal/container.h"

#include <array>

#include "base/error.h"
#include "snapshot/file/snapshot_file.h"

namespace trainback::internal {
namespace {

constexpr uint64_t kTrailerBytes = 24;
constexpr uint64_t kMaxMessageBytes = uint64_t{1} << 30;

Buffer header_of(FileKind kind, uint32_t version) {
  Buffer header;
  append(header, bytes_of(kind.magic));
  append(header, version);
  append(header, ~version);  // Tells a newer version from a damaged one.
  return header;
}

void check_header(const InputFile& file, FileKind kind) {
  const std::string name = file.path().string();
  std::array<std::byte, kHeaderBytes> header{};
  file.read_at(0, header);
  if (!text_of(header).starts_with(kind.magic)) {
    throw Damage("{} is not a trainback {}, or its start is damaged", name, kind.name);
  }
  const auto version = load<uint32_t>(&header[8]);
  if (version == 0 || load<uint32_t>(&header[12]) != ~version) {
    throw Damage("{} is damaged: its header is wrong", name);
  }
  if (version > kFormatVersion) {
    throw Error("{} has format version {}, and this trainback reads up to {}: upgrade trainback",
                name, version, kFormatVersion);
  }
}

}  // namespace

ContainerWriter::ContainerWriter(const Path& path, FileKind kind, uint32_t version) : file_(path) {
  file_.write(header_of(kind, version));
}

void ContainerWriter::commit(capnp::MessageBuilder& message) {
  Buffer tail = serialize(message);
  if (tail.size() > kMaxMessageBytes) {
    throw Error("cannot write {}: its table of contents has {} bytes, and readers take {}",
                file_.partial_path().string(), tail.size(), kMaxMessageBytes);
  }
  const Hash128 hash = hash128(tail);
  append(tail, uint64_t{tail.size()});
  append(tail, hash);
  file_.write(tail);
  file_.commit();
}

uint64_t read_container(const InputFile& file, FileKind kind,
                        const std::function<void(capnp::MessageReader&)>& read) {
  check_header(file, kind);
  try {
    if (file.size() < kHeaderBytes + kTrailerBytes) throw Damage("it is cut short");
    std::array<std::byte, kTrailerBytes> trailer{};
    const uint64_t message_end = file.size() - kTrailerBytes;
    file.read_at(message_end, trailer);
    const auto size = load<uint64_t>(trailer.data());
    if (size > message_end - kHeaderBytes || size > kMaxMessageBytes) {
      throw Damage("it is cut short, or its end is overwritten");
    }
    Buffer message(size);
    file.read_at(message_end - size, message);
    if (hash128(message) != Hash128{load<uint64_t>(&trailer[8]), load<uint64_t>(&trailer[16])}) {
      throw Damage("its checksum is wrong");
    }
    parse(message, read);
    return message_end - size;
  } catch (const Damage& damage) {
    throw Damage("{} is damaged: {}", file.path().string(), damage.what());
  }
}

}  // namespace trainback::internal
