// A flat file of token ids, cut into windows that do not overlap. A record has the fields "tokens"
// and "next", which is "tokens" moved on by one. What is left at the end of a file is not used.
#pragma once

#include "engine/data/source.h"

namespace trainback {

std::unique_ptr<Source> make_token_source(const Settings& data);

}  // namespace trainback
