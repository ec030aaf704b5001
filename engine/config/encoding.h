// From the bytes of a text file to UTF-8, by iconv. No encoding is guessed.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace trainback {

inline constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

class Utf8Converter {
 public:
  explicit Utf8Converter(const std::string& encoding);  // Throws Error if iconv does not know it.

  // Adds to `text`, up to a character that is invalid or cut off. Returns how many bytes it used.
  size_t convert(std::string_view bytes, std::string& text);

 private:
  std::unique_ptr<void, int (*)(void*)> iconv_;
};

bool is_utf8(std::string_view bytes);

// For messages that name the cause.
inline bool has_utf16_mark(std::string_view bytes) {
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
}

// What a small text file says: without its byte-order mark, and the spaces and line ends around it.
std::string_view bare_text(std::string_view text);

}  // namespace trainback
