#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "python/src/bindings.h"
#include "snapshot/digest.h"
#include "snapshot/error.h"

namespace trainback::python {
namespace {

void lend(PythonState& self, const std::string& path, std::string_view dtype_name, Shape shape,
          nb::handle data, bool incidental) {
  const auto dtype = dtype_named(dtype_name);
  if (!dtype) throw Error("{} has the unknown type {}", path, dtype_name);
  self.state.add(path, {.dtype = *dtype,
                        .shape = std::move(shape),
                        .bytes = self.lent.emplace_back(data).bytes(),
                        .incidental = incidental});
}

nb::tuple entry_at(PythonState& self, const std::string& path) {
  if (!self.state.at(path).owner) self.state.own_all();
  const Entry& entry = self.state.at(path);
  return nb::make_tuple(name_of(entry.dtype), entry.shape, bytes_array(entry));
}

std::vector<std::string> paths(const PythonState& self) {
  std::vector<std::string> result;
  for (const auto& [path, entry] : self.state.entries()) result.push_back(path);
  return result;
}

}  // namespace

nb::object bytes_array(const Entry& entry) {
  using Owner = std::shared_ptr<const void>;
  const nb::capsule owner(new Owner(entry.owner),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  return nb::ndarray<nb::numpy, const uint8_t>(entry.bytes.data(), {entry.bytes.size()}, owner)
      .cast();
}

void bind_state(nb::module_& module) {
  nb::class_<PythonState>(module, "State")
      .def(nb::init<>())
      .def("lend", lend)
      .def("entry", entry_at)
      .def("paths", paths)
      .def("digest", [](const PythonState& self) { return digest_of(self.state).hex(); });
}

}  // namespace trainback::python
