#include <fmt/ranges.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/spare_memory.h"
#include "python/src/slices.h"
#include "snapshot/state/digest.h"

namespace trainback::python {
namespace {

void lend(PythonState& self, const std::string& path, std::string_view dtype_name, Shape shape,
          nb::handle data, bool incidental) {
  self.state.add(path, {.dtype = dtype_for(path, dtype_name),
                        .shape = std::move(shape),
                        .bytes = self.lent.emplace_back(data).bytes(),
                        .incidental = incidental});
}

// Adds an entry that the state owns, and gives its memory to be filled.
nb::object allocate(PythonState& self, const std::string& path, std::string_view dtype_name,
                    Shape shape, size_t size, bool incidental) {
  using Owner = std::shared_ptr<std::byte>;
  const Owner memory = allocate_untouched<std::byte>(size);
  self.state.add(path, {.dtype = dtype_for(path, dtype_name),
                        .shape = std::move(shape),
                        .bytes = {memory.get(), size},
                        .owner = memory,
                        .incidental = incidental});
  const nb::capsule owner(new Owner(memory),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  return nb::ndarray<nb::numpy, uint8_t>(memory.get(), {size}, owner).cast();
}

nb::tuple entry_at(PythonState& self, const std::string& path) {
  const Entry& entry = self.state.at(path);
  const bool is_held = entry.owner && !entry.remote;
  return nb::make_tuple(name_of(entry.dtype), entry.shape,
                        bytes_array(is_held ? entry : read_block(entry, Box::whole(entry.shape))));
}

void read_into(const PythonState& self, const std::string& path, nb::handle target) {
  const Entry& entry = self.state.at(path);
  const BorrowedBytes memory(target, PyBUF_WRITABLE);
  const std::span into(memory.writable(), memory.bytes().size());
  if (into.size() != size_in_bytes(entry)) {
    throw Error("{} has {} bytes in the snapshot, and {} here", path, size_in_bytes(entry),
                into.size());
  }
  if (!entry.remote) return copy_bytes(entry.bytes, into.data());
  const nb::gil_scoped_release others_run;
  if (!into.empty()) entry.remote->read(Box::whole(entry.shape), into);
}

// Equal for two entries that are the same in every way.
std::string fingerprint(const PythonState& self, const std::string& path) {
  const Entry& entry = self.state.at(path);
  return fmt::format("{}{}{}{}", name_of(entry.dtype), entry.shape, entry.incidental,
                     hash128(in_memory(entry).bytes).hex());
}

void take(PythonState& self, const std::string& path, const PythonState& source,
          const std::string& source_path) {
  self.state.add(path, source.state.at(source_path));
}

nb::tuple outline(const PythonState& self, const std::string& path) {
  const Entry& entry = self.state.at(path);
  return nb::make_tuple(name_of(entry.dtype), entry.shape, size_in_bytes(entry), entry.incidental,
                        entry.sharded);
}

void take_as_sharded(PythonState& self, const std::string& path, const PythonState& source,
                     const std::string& source_path) {
  self.state.add(path, source.state.at(source_path)).sharded = true;
}

std::vector<std::string> paths(const PythonState& self) {
  std::vector<std::string> result;
  for (const auto& [path, entry] : self.state.entries()) result.push_back(path);
  return result;
}

}  // namespace

DType dtype_for(const std::string& path, std::string_view name) {
  const auto dtype = dtype_named(name);
  if (!dtype) throw Error("{} has the unknown type {}", path, name);
  return *dtype;
}

nb::object bytes_array(const Entry& entry) {
  using Owner = std::shared_ptr<const void>;
  const nb::capsule owner(new Owner(entry.owner),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  return nb::ndarray<nb::numpy, const uint8_t>(entry.bytes.data(), {entry.bytes.size()}, owner)
      .cast();
}

void bind_state(nb::module_& module) {
  module.def("has_room_for_copy", has_room_for_copy);
  nb::class_<PythonState> type(module, "State");
  bind_slices(module, type);
  type.def(nb::init<>())
      .def("outline", outline)
      .def("take_as_sharded", take_as_sharded, nb::keep_alive<1, 3>())
      .def("__contains__",
           [](const PythonState& self, const std::string& path) {
             return self.state.entries().contains(path);
           })
      .def("lend", lend)
      .def("allocate", allocate)
      .def("entry", entry_at)
      .def("read_into", read_into)
      .def("size_of", [](const PythonState& self,
                         const std::string& path) { return size_in_bytes(self.state.at(path)); })
      .def("paths", paths)
      .def("fingerprint", fingerprint)
      .def("take", take, nb::keep_alive<1, 3>())
      .def("is_incidental", [](const PythonState& self,
                               const std::string& path) { return self.state.at(path).incidental; })
      .def("copy", [](const PythonState& self) { return PythonState(self.state); })
      .def("digest", [](const PythonState& self) { return digest_of(self.state).hex(); });
}

}  // namespace trainback::python
