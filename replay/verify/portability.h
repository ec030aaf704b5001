// A portable PyTorch run promises the same bits on every CPU. This says what follows from that.
#pragma once

#include "snapshot/run/run_info.h"

namespace trainback {

// Only a portable launch has this fact. Its value is the version of the rules.
inline constexpr const char* kPortableFact = "portable";
// The command sets this for a script that is to be portable without calling trainback.portable().
inline constexpr const char* kPortableVariable = "TRAINBACK_PORTABLE";

inline constexpr std::string_view kOutsideTorch =
    "The run is portable, but what is outside torch, such as NumPy and image decoding, can still "
    "differ between machines";

inline bool is_portable(const Environment& environment) {
  return environment.facts.contains(kPortableFact);
}

// The cause and the remedy, if only one of the two is portable or their rules differ.
std::optional<std::string> other_portable_mode(const Environment& recorded,
                                               const Environment& here);

// The differences that may rightly give other bits, worded as by differing_facts(). Between two
// launches with the same portable rules, that is only the number of processes.
std::vector<std::string> excuses_for_other_bits(const Environment& a, const Environment& b,
                                                std::string_view wording);

}  // namespace trainback
