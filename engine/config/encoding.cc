#include "engine/config/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>

#include "base/error.h"

namespace trainback {

Utf8Converter::Utf8Converter(const std::string& encoding) : iconv_(nullptr, ::iconv_close) {
  // To iconv, an empty name means the locale's encoding.
  iconv_t opened = ::iconv_open("UTF-8", encoding.empty() ? "none" : encoding.c_str());
  if (reinterpret_cast<intptr_t>(opened) == -1)
    throw Error("\"{}\" is not among the encodings that `iconv -l` lists", encoding);
  iconv_.reset(opened);
}

size_t Utf8Converter::convert(std::string_view bytes, std::string& text) {
  char* from = const_cast<char*>(bytes.data());  // iconv only reads it.
  size_t left = bytes.size();
  std::array<char, 16384> block;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (bool full = left > 0; full;) {
    char* to = block.data();
    size_t room = block.size();
    full = ::iconv(iconv_.get(), &from, &left, &to, &room) == SIZE_MAX && errno == E2BIG;
    text.append(block.data(), to);
  }
  return bytes.size() - left;
}

bool is_utf8(std::string_view bytes) {
  std::string text;
  return Utf8Converter("UTF-8").convert(bytes, text) == bytes.size();
}

std::string_view bare_text(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  if (text.starts_with(kUtf8Mark)) text.remove_prefix(kUtf8Mark.size());
  text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
  return text.substr(std::min(text.find_first_not_of(kSpaces), text.size()));
}

}  // namespace trainback
