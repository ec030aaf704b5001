// Looks at a framework's tensor through DLPack's table of C functions, which makes no Python
// object.
#pragma once

#include <optional>

#include "python/src/bindings.h"

namespace trainback::python {

struct TensorView {
  Bytes
      bytes;  // Row after row. Within a row they are in the order of memory, such as channels last.
  size_t rows = 0;
};

// Nothing unless the type has that table, and the tensor lies in one piece of the CPU's memory.
std::optional<TensorView> view_of_tensor(nb::handle value);

}  // namespace trainback::python
