// The functions of the C library's math.h, with the same bits on every processor.
#pragma once

#include <span>
#include <string_view>

namespace trainback::ops {

struct Elementary {
  using Function = double (*)(double, double);  // One of a single input ignores the second.

  std::string_view name;
  int inputs;
  Function for_float32;  // Good to about 36 bits.
  Function for_float64;  // Good to about 70 bits before it is rounded.
};

std::span<const Elementary> elementary_functions();
const Elementary* find_elementary(std::string_view name);  // Null if there is none.

}  // namespace trainback::ops
