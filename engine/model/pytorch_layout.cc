#include "engine/model/pytorch_layout.h"

#include <Eigen/Core>
#include <algorithm>

#include "engine/model/safetensors.h"

namespace trainback {
namespace {

Shape pytorch_shape(const Parameter& parameter) {
  if (!parameter.outputs_last) return parameter.shape;
  const Shape& ours = parameter.shape;
  Shape theirs{ours.end()[-1], ours.end()[-2]};
  theirs.insert(theirs.end(), ours.begin(), ours.end() - 2);
  return theirs;
}

// Calls pair(our view, their view) for each position of a kernel; both views are inputs x outputs.
template <class Ours, class Theirs, class Pair>
void for_each_view(const Parameter& parameter, Ours* ours, Theirs* theirs, const Pair& pair) {
  using Strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  const auto view = []<class T>(T* data, int64_t rows, int64_t columns, const Strides& strides) {
    using Plain = std::conditional_t<std::is_const_v<T>, const Eigen::MatrixXf, Eigen::MatrixXf>;
    return Eigen::Map<Plain, Eigen::Unaligned, Strides>(data, rows, columns, strides);
  };
  const int64_t outputs = parameter.outputs_last ? parameter.shape.end()[-1] : 1;
  const int64_t inputs = parameter.outputs_last ? parameter.shape.end()[-2] : parameter.size();
  const int64_t positions = parameter.size() / (inputs * outputs);
  for (int64_t position = 0; position < positions; ++position) {
    pair(view(ours + position * inputs * outputs, inputs, outputs, Strides(1, outputs)),
         view(theirs + position, inputs, outputs, Strides(inputs * positions, positions)));
  }
}

template <class T>
std::vector<float> widen(Bytes bytes) {
  std::vector<float> values(bytes.size() / sizeof(T));
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>(load<T>(&bytes[i * sizeof(T)]));
  return values;
}

std::vector<float> as_floats(const Entry& entry) {
  if (entry.dtype == DType::kFloat32) return widen<float>(entry.bytes);
  if (entry.dtype == DType::kFloat64) return widen<double>(entry.bytes);
  if (entry.dtype == DType::kFloat16) return widen<Eigen::half>(entry.bytes);
  if (entry.dtype == DType::kBFloat16) return widen<Eigen::bfloat16>(entry.bytes);
  return {};
}

}  // namespace

void put_as_pytorch(State& tensors, const std::string& name, const Parameter& parameter,
                    std::span<const float> values) {
  std::vector<float> converted(values.size());
  for_each_view(parameter, values.data(), converted.data(),
                [](const auto& ours, auto theirs) { theirs = ours; });
  tensors.put(name, std::move(converted), pytorch_shape(parameter));
}

void load_weights(const Path& path, Graph& graph, const Notify& notify) {
  const State tensors = read_safetensors(path);
  graph.make_writable();
  std::string missing;
  size_t found = 0;
  for (const Parameter& parameter : graph.parameters()) {
    if (!tensors.entries().contains(parameter.name)) {
      missing += (missing.empty() ? "" : ", ") + parameter.name;
      continue;
    }
    const Entry& entry = tensors.at(parameter.name);
    const std::vector<float> values = as_floats(entry);
    if (entry.shape != pytorch_shape(parameter) || values.empty()) {
      throw Error("{}: {} is {}, and the model needs floats of {}", path.string(), parameter.name,
                  describe(entry.dtype, entry.shape), describe(pytorch_shape(parameter)));
    }
    graph.compute().write(graph.values_of(parameter), [&](std::span<float> to) {
      for_each_view(parameter, to.data(), values.data(),
                    [](auto ours, const auto& theirs) { ours = theirs; });
    });
    ++found;
  }
  if (found == 0) throw Error("{} has none of the model's parameters: {}", path.string(), missing);
  if (!missing.empty() && notify) {
    notify(fmt::format("{} lacks {}, which start from their initializers", path.string(), missing));
  }
}

}  // namespace trainback
