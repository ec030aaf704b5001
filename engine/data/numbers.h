// The element types that the pipeline computes with.
#pragma once

#include <tuple>

#include "engine/config/settings.h"
#include "engine/data/record.h"
#include "engine/kernels/kernels.h"

namespace trainback {

using NumberTypes = std::tuple<uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, uint64_t,
                               int64_t, float, double>;

// Calls visit(T()) for the C++ type of `dtype`.
template <class Visit>
void with_number_type(DType dtype, const Visit& visit) {
  std::apply([&]<class... T>(T... zero) { ((dtype == dtype_of<T>() ? visit(zero) : void()), ...); },
             NumberTypes());
}

DType number_dtype(const Settings& settings, std::string_view key);

// Makes the field float32, each value rounded to that and then divided. Throws BadRecord for bytes.
void convert_to_float(const Kernels& kernels, Field& field, float divisor);

}  // namespace trainback
