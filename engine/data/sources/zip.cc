#include "engine/data/sources/zip.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/data/record.h"

namespace trainback {
namespace {

constexpr size_t kEndBytes = 22;
constexpr size_t kLocatorBytes = 20;
constexpr size_t kMaxCommentBytes = 65535;
constexpr size_t kEntryBytes = 46;
constexpr size_t kLocalHeaderBytes = 30;
constexpr uint64_t kInZip64 = 0xFFFFFFFF;
constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;

[[noreturn]] void refuse_zip(std::string expected) {
  refuse_record("the zip file is corrupt or cut short", std::move(expected), "none");
}

Bytes read_part(ByteStream& file, uint64_t offset, size_t size, std::string_view signature) {
  if (offset > file.file_size()) refuse_zip("a part where its directory says");
  const Bytes part = file.require(offset, size, "the zip directory");
  if (!text_of(part).starts_with(signature))
    refuse_zip(fmt::format("a signature at byte {}", offset));
  return part;
}

// The number of entries, and where the first is.
std::pair<uint64_t, uint64_t> find_directory(ByteStream& file) {
  const size_t size =
      std::min<uint64_t>(file.file_size(), kLocatorBytes + kEndBytes + kMaxCommentBytes);
  const Bytes tail = file.require(file.file_size() - size, size, "the zip directory");
  const size_t end = text_of(tail).rfind("PK\5\6");
  if (end == std::string_view::npos || end + kEndBytes > size) refuse_zip("a directory at its end");
  if (end >= kLocatorBytes && text_of(tail.subspan(end - kLocatorBytes)).starts_with("PK\6\7")) {
    const Bytes end64 = read_part(file, load<uint64_t>(&tail[end - 12]), 56, "PK\6\6");
    return {load<uint64_t>(&end64[32]), load<uint64_t>(&end64[48])};
  }
  return {load<uint16_t>(&tail[end + 10]), load<uint32_t>(&tail[end + 16])};
}

// Each of the three numbers that did not fit into 32 bits is in an extra field, in this order.
void widen(Bytes extras, uint64_t size, ZipMember& member) {
  while (extras.size() >= 4) {
    Bytes body = extras.subspan(4, std::min<size_t>(load<uint16_t>(&extras[2]), extras.size() - 4));
    const bool zip64 = load<uint16_t>(extras.data()) == 1;
    extras = extras.subspan(4 + body.size());
    for (uint64_t* number : {&size, &member.stored_bytes, &member.header}) {
      if (!zip64 || *number != kInZip64 || body.size() < 8) continue;
      *number = load<uint64_t>(body.data());
      body = body.subspan(8);
    }
  }
}

}  // namespace

bool starts_zip(Bytes bytes) {
  return text_of(bytes).starts_with("PK\3\4") || text_of(bytes).starts_with("PK\5\6");
}

std::vector<ZipMember> list_zip(ByteStream& file) {
  auto [count, offset] = find_directory(file);
  if (count > kMaxFields) {
    refuse_record("the zip file has too many members", fmt::format("at most {}", kMaxFields),
                  std::to_string(count));
  }
  std::vector<ZipMember> members(count);
  for (ZipMember& member : members) {
    const Bytes entry = read_part(file, offset, kEntryBytes, "PK\1\2");
    member = {.header = load<uint32_t>(&entry[42]),
              .stored_bytes = load<uint32_t>(&entry[20]),
              .crc = load<uint32_t>(&entry[16]),
              .method = load<uint16_t>(&entry[10])};
    const uint64_t size = load<uint32_t>(&entry[24]);
    const size_t name = load<uint16_t>(&entry[28]);
    const size_t extras = load<uint16_t>(&entry[30]);
    const size_t comment = load<uint16_t>(&entry[32]);
    const Bytes rest = file.require(offset + kEntryBytes, name + extras, "the zip directory");
    member.name = text_of(rest.first(name));
    widen(rest.subspan(name), size, member);
    offset += kEntryBytes + name + extras + comment;
  }
  return members;
}

void enter_member(ByteStream& file, const ZipMember& member) {
  const Bytes header = read_part(file, member.header, kLocalHeaderBytes, "PK\3\4");
  const uint64_t begin =
      member.header + kLocalHeaderBytes + load<uint16_t>(&header[26]) + load<uint16_t>(&header[28]);
  if (begin > file.file_size() || member.stored_bytes > file.file_size() - begin)
    refuse_zip("room for " + excerpt(member.name));
  const uint64_t end = begin + member.stored_bytes;
  if (member.method == kStored) {
    file.narrow(begin, end, member.crc);
  } else if (member.method == kDeflated) {
    file.inflate({Deflated::Wrapper::kZip, begin, end, member.crc});
  } else {
    throw UnusableFile(excerpt(member.name) + " cannot be decompressed", "stored or deflated",
                       fmt::format("zip method {}", member.method));
  }
}

}  // namespace trainback
