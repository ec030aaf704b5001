#include "replay/client/cadence.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <string>

#include "base/error.h"

namespace trainback {

uint64_t parse_byte_count(std::string_view text) {
  std::string plain;
  for (const unsigned char letter : text) {
    if (letter != ' ') plain += static_cast<char>(std::tolower(letter));
  }
  double bytes = 0;
  const char* end = plain.data() + plain.size();
  std::string_view unit(std::from_chars(plain.data(), end, bytes).ptr, end);
  if (unit.ends_with('b')) unit.remove_suffix(1);
  const bool binary = unit.size() == 2 && unit.ends_with('i');
  if (binary) unit.remove_suffix(1);
  const size_t power = unit.size() == 1 ? std::string_view("kmgt").find(unit) + 1 : 0;
  bytes *= std::pow(binary ? 1024 : 1000, power);
  if ((power == 0 && !unit.empty()) || std::isnan(bytes) || bytes < 1 || bytes > 1e18) {
    throw Error(R"(expected a size such as "500 MB" or "2 GiB", not "{}")", text);
  }
  return static_cast<uint64_t>(bytes);
}

}  // namespace trainback
