// Fields one after the other in one buffer, for records that a file does not hold in one piece.
#pragma once

#include "engine/data/record.h"

namespace trainback {

// Each begins a field. The caller then appends its values.
void pack_numbers(Buffer& to, std::string_view name, DType dtype, std::span<const int64_t> shape);
void pack_string(Buffer& to, std::string_view name, uint64_t size, int64_t strings = 1);

void pack_field(Buffer& to, const Field& field);

// The fields point into `bytes`. Throws BadRecord, since the bytes may come from a snapshot.
void unpack_fields(Bytes bytes, Record& record);

}  // namespace trainback
