// engine/ops/ on PyTorch's tensors. They are read through their Python methods, so that one build
// serves every version of PyTorch.
#include "engine/ops/ops.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/error.h"
#include "engine/kernels/float_mode.h"
#include "python/src/bindings.h"

namespace trainback::python {
namespace {

using ops::MaybeView;
using ops::View;

// What `connect` is given. The objects are kept for the life of the process.
struct Torch {
  nb::handle float32;
  nb::handle float64;
  nb::handle empty_like;
  ThreadPool::ForkJoin fork_join = nullptr;
  int (*max_threads)() = nullptr;
  std::optional<Isa> isa;
} torch;

nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

ops::Dims dims_of(const nb::object& tuple) {
  ops::Dims dims(nb::len(tuple));
  for (size_t i = 0; i < dims.size(); ++i)
    dims[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple.ptr(), i));
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return dims;
}

// Nothing, if the tensor is neither float32 nor float64.
MaybeView view_of(nb::handle tensor) {
  static const nb::handle dtype = interned("dtype");
  static const nb::handle shape = interned("shape");
  static const nb::handle stride = interned("stride");
  static const nb::handle data_ptr = interned("data_ptr");
  const nb::object type = tensor.attr(dtype);
  if (!type.is(torch.float32) && !type.is(torch.float64)) return std::nullopt;
  View view{PyLong_AsVoidPtr(tensor.attr(data_ptr)().ptr()),
            type.is(torch.float32) ? ops::Type::kFloat32 : ops::Type::kFloat64,
            dims_of(tensor.attr(shape)), dims_of(tensor.attr(stride)())};
  if (view.data == nullptr && view.count() > 0) throw Error("a tensor has no memory");
  return view;
}

}  // namespace
}  // namespace trainback::python

template <>
struct nanobind::detail::type_caster<trainback::ops::View> {
  NB_TYPE_CASTER(trainback::ops::View, const_name("Tensor"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      trainback::ops::MaybeView view = trainback::python::view_of(source);
      if (view) value = std::move(*view);
      return view.has_value();
    } catch (const std::exception&) {
      return false;
    }
  }
};

namespace trainback::python {
namespace {

// Each of Python's threads has its own, with as many of OpenMP's threads as PyTorch would use
// there.
Compute& thread_compute() {
  thread_local std::optional<Compute> compute;
  const int threads =
      torch.fork_join != nullptr ? std::min(torch.max_threads(), ThreadPool::kMaxThreads) : 1;
  if (!compute || compute->pool().threads() != threads ||
      (torch.isa && compute->kernels().isa != torch.isa)) {
    compute.emplace(
        ComputeOptions{.threads = threads, .isa = torch.isa, .fork_join = torch.fork_join});
  }
  return *compute;
}

template <class... Parameters, class... Arguments>
void run(void (*op)(Compute&, Parameters...), const Arguments&... arguments) {
  const nb::gil_scoped_release released;
  const StandardFloatMode mode;
  op(thread_compute(), arguments...);
}

template <class... Parameters>
auto bound(void (*op)(Compute&, Parameters...)) {
  return [op](Parameters... arguments) { run(op, arguments...); };
}

bool is_number(nb::handle value) { return PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr()); }

// As PyTorch does, it lays the result out like the first input that has all its elements.
nb::object allocate_result(const nb::tuple& inputs, std::span<const View> views,
                           const ops::Dims& sizes) {
  nb::handle any_tensor;
  for (size_t i = 0; i < views.size(); ++i) {
    if (is_number(inputs[i])) continue;
    any_tensor = inputs[i];
    if (views[i].sizes == sizes && std::ranges::count(views[i].strides, 0) == 0)
      return torch.empty_like(inputs[i]);
  }
  return any_tensor.attr("new_empty")(sizes);
}

// Gives None unless the tensors, `out` among them, are all float32 or all float64.
nb::object pointwise(std::string_view name, const nb::tuple& inputs, nb::object out) {
  if (inputs.size() > kMaxFormulaInputs) throw Error("{} has too many inputs", name);
  std::vector<View> views(inputs.size());
  std::optional<ops::Type> type;
  ops::Dims sizes;
  for (size_t i = 0; i < views.size(); ++i) {
    if (is_number(inputs[i])) continue;
    MaybeView view = view_of(inputs[i]);
    if (!view || view->type != type.value_or(view->type)) return nb::none();
    type = view->type;
    if (view->sizes != sizes) sizes = ops::broadcast(sizes, view->sizes);
    views[i] = std::move(*view);
  }
  if (!type) return nb::none();
  std::array<float, kMaxFormulaInputs> singles{};
  std::array<double, kMaxFormulaInputs> doubles{};
  for (size_t i = 0; i < views.size(); ++i) {
    if (!is_number(inputs[i])) continue;
    doubles[i] = nb::cast<double>(inputs[i]);
    singles[i] = static_cast<float>(doubles[i]);
    views[i] = {type == ops::Type::kFloat32 ? static_cast<void*>(&singles[i]) : &doubles[i], *type};
  }
  if (out.is_none()) out = allocate_result(inputs, views, sizes);
  const MaybeView y = view_of(out);
  if (!y || y->type != type) return nb::none();
  run(ops::pointwise, name, views, y->require(sizes, *type));
  return out;
}

void connect(nb::handle float32, nb::handle float64, nb::handle empty_like, uintptr_t fork_join,
             uintptr_t max_threads, std::optional<std::string_view> isa) {
  torch = {float32.inc_ref(),
           float64.inc_ref(),
           empty_like.inc_ref(),
           reinterpret_cast<ThreadPool::ForkJoin>(fork_join),
           reinterpret_cast<int (*)()>(max_threads),
           kernels_for(isa ? std::optional(isa_named(*isa)) : std::nullopt).isa};
}

}  // namespace

void bind_ops(nb::module_& module) {
  const auto any = nb::arg();
  const auto maybe = nb::arg().none();
  nb::class_<Torch>(module, "ops")
      .def_static("connect", connect, any, any, any, any, any, maybe)
      .def_static("pointwise", pointwise, any, any, maybe)
      .def_static("copy", bound(ops::copy))
      .def_static("matmul", bound(ops::matmul), any, any, maybe, any)
      .def_static("softmax", bound(ops::softmax))
      .def_static("softmax_backward", bound(ops::softmax_backward))
      .def_static("uniform", bound(ops::uniform))
      .def_static("normal", bound(ops::normal))
      .def_static("bernoulli", bound(ops::bernoulli))
      .def_static(
          "moments",
          [](const View& x, const MaybeView& centre, const MaybeView& a, const MaybeView& first,
             const MaybeView& second) {
            run(ops::moments, ops::Moments{x, centre, a, first, second});
          },
          any, maybe, maybe, maybe, maybe)
      .def_static(
          "layer_norm",
          [](const View& x, const View& weight, const View& mean, const View& inverse_deviation,
             const View& bias, float epsilon, const View& y) {
            run(ops::layer_norm, ops::LayerNormArrays{x, weight, mean, inverse_deviation}, bias,
                epsilon, y);
          })
      .def_static(
          "layer_norm_backward",
          [](const View& x, const View& weight, const View& mean, const View& inverse_deviation,
             const View& dy, const View& dx, const View& dweight, const View& dbias) {
            run(ops::layer_norm_backward, ops::LayerNormArrays{x, weight, mean, inverse_deviation},
                dy, dx, dweight, dbias);
          })
      .def_static(
          "attention",
          [](const View& q, const View& k, const View& v, const MaybeView& mask, bool causal,
             float scale, const View& y, const View& log_sums) {
            run(ops::attention, ops::AttentionInputs{q, k, v, mask, causal, scale}, y, log_sums);
          },
          any, any, any, maybe, any, any, any, any)
      .def_static(
          "attention_backward",
          [](const View& q, const View& k, const View& v, const MaybeView& mask, bool causal,
             float scale, const View& dy, const View& dq, const View& dk, const View& dv) {
            run(ops::attention_backward, ops::AttentionInputs{q, k, v, mask, causal, scale}, dy, dq,
                dk, dv);
          },
          any, any, any, maybe, any, any, any, any, any, any)
      .def_static(
          "convolve",
          [](const View& images, const View& weight, const View& outputs, const ops::Dims& stride,
             const ops::Dims& dilation, const MaybeView& bias) {
            run(ops::convolve, ops::ConvolutionArrays{images, weight, outputs, stride, dilation},
                bias);
          },
          any, any, any, any, any, maybe)
      .def_static("convolve_to_images",
                  [](const View& images, const View& weight, const View& outputs,
                     const ops::Dims& stride, const ops::Dims& dilation) {
                    run(ops::convolve_to_images,
                        ops::ConvolutionArrays{images, weight, outputs, stride, dilation});
                  })
      .def_static(
          "convolve_to_weight",
          [](const View& images, const View& weight, const View& outputs, const ops::Dims& stride,
             const ops::Dims& dilation, const MaybeView& dbias) {
            run(ops::convolve_to_weight,
                ops::ConvolutionArrays{images, weight, outputs, stride, dilation}, dbias);
          },
          any, any, any, any, any, maybe)
      .def_static("adam", [](const View& gradient, const View& weight, const View& m, const View& v,
                             const std::vector<float>& numbers) {
        const auto n = [&](size_t i) { return numbers.at(i); };
        run(ops::adam, Update{n(0), n(1), n(2), n(3), 0, false, n(4), n(5), n(6), n(7), n(8)},
            gradient, weight, m, v);
      });
}

}  // namespace trainback::python
