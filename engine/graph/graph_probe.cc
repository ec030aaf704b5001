// Shows the graph's operations to a probe. None of this runs without one.
#include <cxxabi.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "engine/graph/graph.h"

namespace trainback {
namespace {

// "leaky_relu", for the class LeakyRelu.
std::string kind_of(const Operation& operation) {
  const Allocation<char> demangled(
      abi::__cxa_demangle(typeid(operation).name(), nullptr, nullptr, nullptr));
  std::string_view name = demangled ? demangled.get() : "operation";
  name = name.substr(0, name.find('<'));
  name.remove_prefix(name.rfind(':') + 1);
  std::string kind;
  for (const unsigned char letter : name) {
    if (std::isupper(letter) != 0 && !kind.empty()) kind += '_';
    kind += static_cast<char>(std::tolower(letter));
  }
  return kind;
}

// For values that the operation overwrites before the probe sees them.
void keep_a_copy(SeenTensor& tensor) {
  const auto copy =
      std::make_shared<Buffer>(tensor.values.bytes.begin(), tensor.values.bytes.end());
  tensor.values.bytes = *copy;
  tensor.values.owner = copy;
}

}  // namespace

// A layer's first output has the layer's name, and its others that and the operation's kind.
void Graph::name_operation(Node& node, const std::string& layer) {
  const std::string kind = kind_of(*node.operation);
  node.name = fmt::format("{}({})", kind, layer);
  std::string name = layer;
  for (int tries = 0; std::ranges::count(tensors_, name, &Tensor::name) > 0; ++tries) {
    name = fmt::format("{}.{}{}", layer, kind, tries > 0 ? fmt::format("_{}", tries) : "");
  }
  tensors_[node.output].name = name;
}

SeenTensor Graph::seen_values(std::string name, const float* values, Shape shape,
                              std::optional<int64_t> first_row) const {
  const auto room = std::make_shared<std::vector<float>>();
  const std::span<const float> here =
      compute_.read({values, static_cast<size_t>(element_count(shape))}, *room);
  SeenTensor tensor = seen_tensor(std::move(name), here.data(), std::move(shape), first_row);
  if (!room->empty()) tensor.values.owner = room;
  return tensor;
}

SeenTensor Graph::seen(const Tensor& tensor, const float* values, bool is_gradient) const {
  if (tensor.parameter) {
    const Parameter& parameter = parameters_[*tensor.parameter];
    return seen_values((is_gradient ? "gradient/" : "model/") + parameter.name, values,
                       parameter.shape);
  }
  Shape shape = tensor.shape;
  shape.insert(shape.begin(), rows_);
  return seen_values((is_gradient ? "gradient/" : "activation/") + tensor.name, values, shape,
                     first_row_);
}

SeenTensor Graph::seen_output(bool gradient) const {
  const Tensor& output = tensors_[output_];
  return seen(output, gradient ? output.gradient : output.value, gradient);
}

void Graph::forward_probed(Node& node) {
  SeenOperation operation{Phase::kForward, node.name};
  std::vector<const Tensor*> written{&tensors_[node.output]};
  for (const Use& use : node.uses) {
    const Tensor& tensor = tensors_[use.tensor];
    SeenTensor& input = operation.inputs.emplace_back(seen(tensor, tensor.value, false));
    if (!tensor.parameter || !parameters_[*tensor.parameter].running) continue;
    written.push_back(&tensor);
    keep_a_copy(input);
  }
  node.operation->forward(call_of(node));
  for (const Tensor* tensor : written)
    operation.outputs.push_back(seen(*tensor, tensor->value, false));
  probe_->see(operation);
}

void Graph::backward_probed(Node& node) {
  const Tensor& output = tensors_[node.output];
  SeenOperation operation{Phase::kBackward, node.name, {seen(output, output.gradient, true)}};
  if (node.operation->gradient_sharing() == GradientSharing::kInPlace)
    keep_a_copy(operation.inputs.front());
  backward_node(node);
  for (const Use& use : node.uses) {
    const Tensor& tensor = tensors_[use.tensor];
    operation.inputs.push_back(seen(tensor, tensor.value, false));
    if (tensor.wants_gradient) operation.outputs.push_back(seen(tensor, tensor.gradient, true));
  }
  probe_->see(operation);
}

}  // namespace trainback
