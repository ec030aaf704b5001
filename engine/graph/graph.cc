#include "engine/graph/graph.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "engine/graph/gradient_plan.h"
#include "engine/graph/memory_plan.h"

namespace trainback {

Graph::Graph(Compute& compute, uint64_t seed, Shape input_shape)
    : compute_(compute), seed_(seed), input_{0, std::move(input_shape)} {
  tensors_.push_back({.size = input_.size(), .name = "input", .shape = input_.shape});
}

Value Graph::add_parameter(Parameter parameter) {
  if (std::ranges::count(parameters_, parameter.name, &Parameter::name) > 0) {
    throw Error("the model has two parameters named {}", parameter.name);
  }
  int64_t& count = parameter.trainable  ? weight_count_
                   : parameter.frozen() ? frozen_count_
                                        : fixed_count_;
  parameter.offset = count;
  count += round_up(parameter.size(), MemoryPlan::kAlignment);
  require_memory(count * sizeof(float), "the model");
  tensors_.push_back({parameter.size(), parameters_.size(), parameter.trainable});
  return {tensors_.size() - 1, parameters_.emplace_back(std::move(parameter)).shape};
}

Value Graph::add(std::unique_ptr<Operation> operation, const std::vector<Value>& inputs,
                 Shape shape, const std::string& layer) {
  Node node{.operation = std::move(operation), .output = tensors_.size()};
  Tensor output{.size = element_count(shape), .shape = shape};
  for (const Value& input : inputs) {
    node.uses.push_back({input.id});
    output.wants_gradient |= tensors_.at(input.id).wants_gradient;
  }
  node.operands.resize(inputs.size());
  tensors_.push_back(output);
  name_operation(node, layer);
  if (Device* device = compute_.device()) node.operation = node.operation->on(*device);
  if (!node.operation) throw Error("{} runs only on the CPU; use that as the device", node.name);
  return {nodes_.emplace_back(std::move(node)).output, std::move(shape)};
}

const Stream& Graph::add_stream(const std::string& name, int64_t words_per_row) {
  const std::string full_name = "model/" + name;
  streams_.push_back({full_name, Stream(seed_, full_name), words_per_row});
  return streams_.back().stream;
}

void Graph::require_input_ids(const std::string& layer, int64_t count) {
  if (!input_ids_ || count < input_ids_->count) input_ids_ = {layer, count};
}

void Graph::note_mixed_positions(const std::string& problem) {
  if (mixed_positions_.empty()) mixed_positions_ = problem;
}

void Graph::plan(const Value& output, int64_t max_rows) {
  output_ = output.id;
  if (!tensors_[output_].wants_gradient) {
    throw Error("the model has nothing to train: it has no weights, or all are frozen");
  }
  plan_activations(max_rows);
  weights_ = LendableArray(compute_, weight_count_);
  frozen_ = LendableArray(compute_, frozen_count_);
  fixed_ = compute_.zeros(fixed_count_);
  point_at_parameters();
}

std::shared_ptr<const float> Graph::move_weights_if_lent() {
  auto before = weights_.move_if_lent();
  if (before) point_at_parameters();
  return before;
}

void Graph::make_writable() {
  weights_.make_writable();
  frozen_.make_writable();
  point_at_parameters();
}

void Graph::point_at_parameters() {
  for (Tensor& tensor : tensors_) {
    if (tensor.parameter) tensor.value = values_of(parameters_[*tensor.parameter]).data();
  }
}

// Node i runs forward at time i and backward at time 2n - i; the loss runs at time n.
void Graph::plan_activations(int64_t max_rows) {
  const int64_t n = std::ssize(nodes_);
  MemoryPlan memory;
  std::vector<std::pair<float**, int64_t>> offsets;
  const auto place = [&](float*& pointer, int64_t floats, int64_t first, int64_t last) {
    offsets.emplace_back(&pointer, memory.place(floats, first, last));
  };
  for (int64_t i = 0; i < n; ++i) {
    Node& node = nodes_[i];
    Tensor& output = tensors_[node.output];
    place(output.value, element_count(Shape{max_rows, output.size}), i, 2 * n - i);
    place(node.saved, node.operation->plan(compute_, max_rows), i, 2 * n - i);
  }
  GradientPlan gradients;
  plan_gradients(max_rows, gradients);
  for (const GradientPlan::Buffer& buffer : gradients.buffers()) {
    const int64_t offset = memory.place(buffer.floats, buffer.life.first, buffer.life.last);
    for (float** user : buffer.users) offsets.emplace_back(user, offset);
  }
  activations_ = compute_.allocate(memory.total());
  for (const auto& [pointer, offset] : offsets) *pointer = activations_.get() + offset;
}

void Graph::plan_gradients(int64_t max_rows, GradientPlan& plan) {
  const int64_t n = std::ssize(nodes_);
  std::vector<GradientPlan::Life> lives(tensors_.size());
  for (int64_t i = 0; i < n; ++i) {
    lives[nodes_[i].output].last = 2 * n - i;
    for (const Use& use : nodes_[i].uses) {
      GradientPlan::Life& life = lives[use.tensor];
      life.added_to = std::exchange(life.first, 2 * n - i);
    }
  }
  std::vector<bool> has_gradient(tensors_.size());
  has_gradient[output_] = true;
  plan.add(&tensors_[output_].gradient, tensors_[output_].floats(max_rows),
           {n, lives[output_].last});
  for (int64_t i = n - 1; i >= 0; --i) {
    Node& node = nodes_[i];
    node.differentiated = has_gradient[node.output];
    GradientSharing sharing = node.operation->gradient_sharing();
    for (Use& use : node.uses) {
      Tensor& input = tensors_[use.tensor];
      if (node.differentiated && input.wants_gradient) {
        if (has_gradient[use.tensor]) {
          plan.add(&use.extra_gradient, input.floats(max_rows), {2 * n - i, 2 * n - i});
        } else if (!input.parameter) {
          GradientPlan::Life life = lives[use.tensor];
          life.first = 2 * n - i;
          plan.add(&input.gradient, input.floats(max_rows), life, sharing,
                   &tensors_[node.output].gradient);
        }
        has_gradient[use.tensor] = true;
      }
      if (sharing == GradientSharing::kInPlace) sharing = GradientSharing::kNone;
    }
  }
}

Call Graph::call_of(Node& node) {
  for (size_t i = 0; i < node.uses.size(); ++i) {
    const Use& use = node.uses[i];
    const Tensor& tensor = tensors_[use.tensor];
    node.operands[i] = {tensor.value,
                        use.extra_gradient != nullptr ? use.extra_gradient : tensor.gradient};
  }
  const Tensor& output = tensors_[node.output];
  return {compute_,  rows_, first_row_, training_, node.operands, {output.value, output.gradient},
          node.saved};
}

const float* Graph::forward(const float* input, int64_t rows, int64_t first_row, bool training) {
  tensors_[input_.id].value = const_cast<float*>(input);  // Operations only read their inputs.
  rows_ = rows;
  first_row_ = first_row;
  training_ = training;
  for (Node& node : nodes_) {
    probed(Phase::kForward) ? forward_probed(node) : node.operation->forward(call_of(node));
  }
  return tensors_[output_].value;
}

void Graph::backward(float* gradients) {
  for (Tensor& tensor : tensors_) {
    if (tensor.parameter && tensor.wants_gradient) {
      tensor.gradient = gradients + parameters_[*tensor.parameter].offset;
    }
  }
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    if (!node->differentiated) continue;
    probed(Phase::kBackward) ? backward_probed(*node) : backward_node(*node);
  }
}

void Graph::backward_node(Node& node) {
  node.operation->backward(call_of(node));
  for (const Use& use : node.uses) {
    if (use.extra_gradient == nullptr) continue;
    const Tensor& tensor = tensors_[use.tensor];
    compute_.add(tensor.gradient, use.extra_gradient, tensor.gradient, tensor.floats(rows_));
  }
}

void Graph::advance_streams(int64_t batch_rows) {
  for (NamedStream& named : streams_) named.stream.skip(batch_rows * named.words_per_row);
}

std::span<float> Graph::values_of(const Parameter& parameter) const {
  float* array = parameter.trainable  ? weights().data()
                 : parameter.frozen() ? frozen_.values().data()
                                      : fixed_.get();
  return {array + parameter.offset, static_cast<size_t>(parameter.size())};
}

void Graph::initialize() {
  constexpr int64_t kGrain = 16384;
  make_writable();
  for (const Parameter& parameter : parameters_) {
    const Stream stream(seed_, "init/" + parameter.name);
    compute_.write(values_of(parameter), [&](std::span<float> values) {
      compute_.pool().split(parameter.size(), kGrain, [&](int64_t begin, int64_t end, int) {
        Stream part = stream;
        part.skip(begin);
        parameter.initializer.fill(values.subspan(begin, end - begin), part);
      });
    });
  }
}

void Graph::save(State& state, PendingCopies* late) const {
  const auto room = std::make_shared<std::vector<float>>();
  const std::span<const float> running = compute_.read(running_values(), *room);
  for (const Parameter& parameter : parameters_) {
    const std::string path = "model/" + parameter.name;
    if (parameter.trainable || parameter.frozen()) {
      (parameter.trainable ? weights_ : frozen_)
          .lend(state, path, values_of(parameter), parameter.shape, late);
    } else {
      Entry& entry =
          state.lend(path, running.subspan(parameter.offset, parameter.size()), parameter.shape);
      if (!room->empty()) entry.owner = room;
    }
  }
  for (const NamedStream& named : streams_) named.stream.save(state, "rng/" + named.name);
}

void Graph::restore(const State& state) {
  make_writable();
  for (const Parameter& parameter : parameters_) {
    compute_.write(values_of(parameter), [&](std::span<float> values) {
      state.read_into("model/" + parameter.name, values, parameter.shape);
    });
  }
  for (NamedStream& named : streams_) named.stream.restore(state, "rng/" + named.name);
}

uint64_t Graph::mix_streams_into(uint64_t hash) const {
  for (const NamedStream& named : streams_) hash = named.stream.mixed_into(hash);
  return hash;
}

}  // namespace trainback
