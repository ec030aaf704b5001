#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "engine/kernels/float_mode.h"
#include "engine/rng/stream.h"
#include "python/src/bindings.h"

namespace trainback::python {
namespace {

template <class T>
using Output = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <float (Stream::*Draw)()>
void fill(Stream& stream, const Output<float>& values) {
  const StandardFloatMode mode;
  Stream(stream).skip(values.size());  // Throws before anything has moved.
  std::generate_n(values.data(), values.size(), [&] { return (stream.*Draw)(); });
}

}  // namespace

void bind_random(nb::module_& module) {
  nb::class_<Stream>(module, "Stream")
      .def(nb::init<uint64_t, std::string_view>())
      .def_static("stateless", Stream::stateless)
      .def_prop_rw("counter", &Stream::counter, &Stream::set_counter)
      .def("skip", &Stream::skip)
      .def("fill_uniform", fill<&Stream::uniform>)
      .def("fill_normal", fill<&Stream::normal>)
      .def("fill_permutation", [](Stream& stream, const Output<int64_t>& order) {
        std::ranges::copy(stream.permutation(static_cast<int64_t>(order.size())), order.data());
      });
}

}  // namespace trainback::python
