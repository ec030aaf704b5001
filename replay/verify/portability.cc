#include "replay/verify/portability.h"

#include <fmt/core.h>

#include "replay/verify/launches.h"

namespace trainback {
namespace {

// A library whose version only one launch has noted may well have had that version in both. Every
// version of trainback gives the same bits.
Environment without_idle_versions(Environment own, const Environment& other) {
  own.facts.erase("trainback");
  std::erase_if(own.facts, [&](const auto& fact) {
    const auto& [name, value] = fact;
    const size_t digits = value.find_first_not_of("0123456789");
    const bool is_version = digits > 0 && digits < value.size() && value[digits] == '.';
    return is_version && name.find(' ') == std::string::npos && !other.facts.contains(name);
  });
  return own;
}

}  // namespace

std::optional<std::string> other_portable_mode(const Environment& recorded,
                                               const Environment& here) {
  if (!is_portable(recorded)) {
    if (!is_portable(here)) return std::nullopt;
    return "the run was recorded with PyTorch's own arithmetic, and this process is portable "
           "(leave out trainback.portable() or --portable)";
  }
  if (!is_portable(here)) {
    return "the run is portable, and this process is not (call trainback.portable() first)";
  }
  const std::string& was = recorded.facts.at(kPortableFact);
  const std::string& now = here.facts.at(kPortableFact);
  if (was == now) return std::nullopt;
  const auto release = recorded.facts.find("trainback");
  return fmt::format(
      "the run follows version {} of the portable rules, and this trainback has version {} (use "
      "trainback {})",
      was, now, release != recorded.facts.end() ? release->second : "as it was recorded");
}

std::vector<std::string> excuses_for_other_bits(const Environment& a, const Environment& b,
                                                std::string_view wording) {
  if (!is_portable(a) || other_portable_mode(a, b)) {
    return differing_environments(without_idle_versions(a, b), without_idle_versions(b, a),
                                  wording);
  }
  return differing_environments({.processes = a.processes}, {.processes = b.processes}, wording);
}

}  // namespace trainback
