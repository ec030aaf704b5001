// What the records of a TFRecord file, or the values of an LMDB, are.
#pragma once

#include <functional>

#include "engine/data/source.h"

namespace trainback {

enum class Payload : uint8_t { kExample, kDatum, kBytes };

// By the key `payload`, or else what most of the source's first records are. `unwrap` finds the
// payload in a record's bytes.
Payload choose_payload(const Settings& data, const Source& source,
                       const std::function<Bytes(Bytes)>& unwrap);

void parse_payload(Payload payload, Bytes bytes, Record& record);

}  // namespace trainback
