#include "python/src/tensor_view.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

namespace trainback::python {
namespace {

// The start of DLPackExchangeAPI, which is newer than the headers that Debian and nanobind have.
struct ExchangeTable {
  uint32_t major;
  uint32_t minor;
  std::array<void*, 4> not_needed;
  int (*view)(void* object, nb::dlpack::dltensor* tensor);
};

const ExchangeTable* table_of(nb::handle value) {
  static PyObject* const kName = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  // Most other things in a batch are arrays and numbers, and a failed look-up is slow.
  if (!PyType_HasFeature(Py_TYPE(value.ptr()), Py_TPFLAGS_HEAPTYPE)) return nullptr;
  const nb::object capsule = nb::getattr(value.type(), kName, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* table =
      static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return table->major == 1 && table->view != nullptr ? table : nullptr;
}

// The number of elements, if they leave no gaps and the first dimension is the outermost.
std::optional<int64_t> count_if_dense(const nb::dlpack::dltensor& tensor) {
  if (tensor.ndim > static_cast<int>(kMaxRank)) return std::nullopt;
  if (tensor.ndim == 0) return 1;
  if (tensor.strides == nullptr) return std::nullopt;
  std::array<std::pair<int64_t, int64_t>, kMaxRank> storage;
  const std::span dimensions(storage.data(), tensor.ndim);
  for (int i = 0; i < tensor.ndim; ++i) dimensions[i] = {tensor.strides[i], tensor.shape[i]};
  std::swap(dimensions.front(), dimensions.back());
  std::ranges::sort(dimensions.first(tensor.ndim - 1));
  int64_t count = 1;
  for (const auto& [stride, size] : dimensions) {
    if (size != 1 && stride != count) return std::nullopt;
    count *= size;
  }
  return count;
}

}  // namespace

std::optional<TensorView> view_of_tensor(nb::handle value) {
  const ExchangeTable* table = table_of(value);
  if (table == nullptr) return std::nullopt;
  nb::dlpack::dltensor tensor;
  if (table->view(value.ptr(), &tensor) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const int bits = tensor.dtype.bits * tensor.dtype.lanes;
  const bool readable = tensor.device.device_type == nb::device::cpu::value &&
                        tensor.data != nullptr && bits % 8 == 0;
  const auto count = readable ? count_if_dense(tensor) : std::nullopt;
  if (!count) return std::nullopt;
  return TensorView{{static_cast<const std::byte*>(tensor.data) + tensor.byte_offset,
                     static_cast<size_t>(*count * (bits / 8))},
                    tensor.ndim > 0 ? static_cast<size_t>(tensor.shape[0]) : 0};
}

}  // namespace trainback::python
