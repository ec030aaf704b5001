#include "engine/data/sources/tar.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "engine/data/record.h"

namespace trainback {
namespace {

constexpr uint64_t kMaxExtensionBytes = uint64_t{1} << 20;
constexpr int kMaxExtensions = 16;
constexpr uint64_t kMaxSize = uint64_t{1} << 60;

[[noreturn]] void refuse_tar_header(std::string expected, std::string_view found) {
  refuse_record("a header is corrupt, or this is no tar file", std::move(expected), excerpt(found));
}

std::string_view up_to_zero(std::string_view text) { return text.substr(0, text.find('\0')); }

// Octal, or base 256 after a first byte of 0x80. Beyond kMaxSize if it is neither.
uint64_t number_in(std::string_view field) {
  if (field[0] == '\x80') return __builtin_bswap64(load<uint64_t>(bytes_of(field).last(8).data()));
  field.remove_prefix(std::min(field.find_first_not_of(' '), field.size()));
  uint64_t value = up_to_zero(field).empty() ? 0 : kMaxSize + 1;
  std::from_chars(field.data(), field.data() + field.size(), value, 8);
  return value;
}

// Lines of "LENGTH KEY=VALUE".
void read_pax(std::string_view text, std::string& name, std::optional<uint64_t>& size) {
  while (!up_to_zero(text).empty()) {
    size_t length = 0;
    const size_t digits =
        std::from_chars(text.data(), text.data() + text.size(), length).ptr - text.data();
    if (length < digits + 2 || length > text.size()) refuse_tar_header("a pax line", text);
    const std::string_view line = text.substr(digits + 1, length - digits - 2);
    if (line.starts_with("path=")) name = line.substr(5);
    if (line.starts_with("size="))
      std::from_chars(line.data() + 5, line.data() + line.size(), size.emplace());
    text.remove_prefix(length);
  }
}

std::string name_in(std::string_view header) {
  const std::string_view name = up_to_zero(header.substr(0, 100));
  const std::string_view prefix = up_to_zero(header.substr(345, 155));
  const bool ustar = up_to_zero(header.substr(257, 6)) == "ustar";
  return ustar && !prefix.empty() ? fmt::format("{}/{}", prefix, name) : std::string(name);
}

}  // namespace

bool starts_tar(Bytes bytes) {
  if (bytes.size() < kTarBlockBytes) return false;
  uint64_t sum = 0;
  for (size_t i = 0; i < kTarBlockBytes; ++i)
    sum += i >= 148 && i < 156 ? ' ' : std::to_integer<uint64_t>(bytes[i]);
  return sum == number_in(text_of(bytes.subspan(148, 8)));
}

std::optional<TarMember> read_tar_member(ByteStream& stream, uint64_t offset) {
  std::string long_name;
  std::optional<uint64_t> long_size;
  for (int extensions = 0; extensions <= kMaxExtensions; ++extensions) {
    if (offset == 0 && stream.peek(0, 1).empty()) return std::nullopt;
    const std::string_view header = text_of(stream.require(offset, kTarBlockBytes, "the archive"));
    if (header.find_first_not_of('\0') == std::string_view::npos) return std::nullopt;
    if (!starts_tar(bytes_of(header))) refuse_tar_header("its checksum", up_to_zero(header));
    const char type = header[156];
    const bool extension = std::string_view("xgLK").find(type) != std::string_view::npos;
    TarMember member{
        .name = long_name.empty() ? name_in(header) : long_name,
        .regular = type == '0' || type == '\0' || type == '7',
        .start = offset + kTarBlockBytes,
        .size = long_size && !extension ? *long_size : number_in(header.substr(124, 12))};
    if (type >= '1' && type <= '6') member.size = 0;  // No content follows a folder or a link.
    if (member.size > (extension ? kMaxExtensionBytes : kMaxSize))
      refuse_tar_header("a smaller size", member.name);
    offset = member.end =
        member.start + (member.size + kTarBlockBytes - 1) / kTarBlockBytes * kTarBlockBytes;
    if (!extension) return member;
    const std::string_view body = text_of(stream.require(member.start, member.size, "the archive"));
    if (type == 'L') long_name = up_to_zero(body);
    if (type == 'x') read_pax(body, long_name, long_size);
  }
  refuse_tar_header(fmt::format("at most {} extension headers", kMaxExtensions), long_name);
}

}  // namespace trainback
