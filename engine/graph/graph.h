// Reverse-mode differentiation over a list of operations. The graph is built once, all its memory
// is planned once, and a pass then allocates nothing. With a device, all of that memory is the
// device's, and the host gets at it through the read() and write() of compute().
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "engine/graph/initializer.h"
#include "engine/graph/lendable_array.h"
#include "engine/graph/operation.h"
#include "replay/client/probe.h"
#include "snapshot/state/state.h"

namespace trainback {

// Names a tensor of the graph. Changing the shape here is all that a reshape takes.
struct Value {
  size_t id = 0;
  Shape shape;  // Of one row of the batch; for a parameter, of the whole.

  int64_t size() const { return element_count(shape); }
};

struct Parameter {
  std::string name;
  Shape shape;
  Initializer initializer;
  bool trainable = true;
  // Stored [..., inputs, outputs], the order that the products read; PyTorch has [outputs, inputs,
  // ...].
  bool outputs_last = false;
  bool running = false;  // An operation updates it, as it does a running mean.
  int64_t offset = 0;    // Among the trainable weights, the frozen ones, or the running ones.

  bool frozen() const { return !trainable && !running; }
  int64_t size() const { return element_count(shape); }
};

struct InputIds {
  std::string layer;
  int64_t count = 0;
};

class GradientPlan;

class Graph {
 public:
  Graph(Compute& compute, uint64_t seed, Shape input_shape);

  Compute& compute() const { return compute_; }

  // Building.
  const Value& input() const { return input_; }
  Value add_parameter(Parameter parameter);
  Value add(std::unique_ptr<Operation> operation, const std::vector<Value>& inputs, Shape shape,
            const std::string& layer);
  // The graph saves it, and moves it on by `words_per_row` for each row of each training batch.
  const Stream& add_stream(const std::string& name, int64_t words_per_row);
  // Says that a layer takes the input for whole numbers below `count`, which the data must ensure.
  void require_input_ids(const std::string& layer, int64_t count);
  const std::optional<InputIds>& input_ids() const { return input_ids_; }
  // Says what a layer would do with padding at the end of the input's first axis. The first counts.
  void note_mixed_positions(const std::string& problem);
  const std::string& mixed_positions() const { return mixed_positions_; }
  void plan(const Value& output, int64_t max_rows);

  // Running. forward() returns the output. Fill in output_gradient(), and backward() then writes
  // the gradient of weights() for the same rows to `gradients`.
  const float* forward(const float* input, int64_t rows, int64_t first_row, bool training);
  float* output_gradient() const { return tensors_[output_].gradient; }
  void backward(float* gradients);
  void advance_streams(int64_t batch_rows);

  // A probe is shown each operation of the passes that train.
  void set_probe(Probe* probe) { probe_ = probe; }
  bool probed(Phase phase) const { return probe_ != nullptr && training_ && probe_->wants(phase); }
  Probe& probe() const { return *probe_; }
  SeenTensor seen_output(bool gradient) const;
  // For values that may be a device's, of which a probe gets a copy.
  SeenTensor seen_values(std::string name, const float* values, Shape shape,
                         std::optional<int64_t> first_row = {}) const;

  // All trainable parameters, each padded with zeros to a cache line.
  std::span<float> weights() const { return weights_.values(); }
  // Likewise, those that operations update.
  std::span<float> running_values() const {
    return {fixed_.get(), static_cast<size_t>(fixed_count_)};
  }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  std::span<float> values_of(const Parameter& parameter) const;

  // A captured state holds on to the weights, so call one of these before writing to them.
  std::shared_ptr<const float> move_weights_if_lent();  // See LendableArray.
  void make_writable();

  void initialize();
  void save(State& state, PendingCopies* late = nullptr) const;
  void restore(const State& state);
  uint64_t mix_streams_into(uint64_t hash) const;

 private:
  struct Tensor {
    int64_t size = 0;  // Of one row, unless it is a parameter.
    std::optional<size_t> parameter;
    bool wants_gradient = false;
    float* value = nullptr;
    float* gradient = nullptr;
    std::string name;  // These two are for probes, and a parameter has its own.
    Shape shape;

    int64_t floats(int64_t rows) const { return parameter ? size : size * rows; }
  };
  struct Use {
    size_t tensor = 0;
    float* extra_gradient =
        nullptr;  // For every use but the last: added to the tensor's afterwards.
  };
  struct Node {
    std::unique_ptr<Operation> operation;
    std::vector<Use> uses;
    size_t output = 0;
    bool differentiated = false;
    float* saved = nullptr;
    std::vector<Operand> operands;
    std::string name;
  };
  struct NamedStream {
    std::string name;
    Stream stream;
    int64_t words_per_row;
  };

  void plan_activations(int64_t max_rows);
  void plan_gradients(int64_t max_rows, GradientPlan& plan);
  void point_at_parameters();
  Call call_of(Node& node);
  void name_operation(Node& node, const std::string& layer);
  SeenTensor seen(const Tensor& tensor, const float* values, bool is_gradient) const;
  void forward_probed(Node& node);
  void backward_node(Node& node);
  void backward_probed(Node& node);

  Compute& compute_;
  uint64_t seed_;
  Value input_;
  std::optional<InputIds> input_ids_;
  std::string mixed_positions_;
  size_t output_ = 0;
  std::vector<Tensor> tensors_;
  std::vector<Node> nodes_;
  std::vector<Parameter> parameters_;
  std::deque<NamedStream> streams_;
  int64_t weight_count_ = 0;
  int64_t fixed_count_ = 0;
  int64_t frozen_count_ = 0;
  LendableArray weights_;
  LendableArray frozen_;
  Array<float> fixed_;
  Array<float> activations_;
  int64_t rows_ = 0;
  int64_t first_row_ = 0;
  bool training_ = false;
  Probe* probe_ = nullptr;
};

}  // namespace trainback
