#include <fmt/core.h>

#include <array>
#include <limits>

#include "engine/config/run_file.h"
#include "engine/kernels/float_mode.h"
#include "engine/layers/layers.h"
#include "engine/model/loss.h"
#include "engine/selftest/selftest.h"
#include "engine/train/optimizer.h"
#include "snapshot/state/digest.h"

namespace trainback {
namespace {

enum class Numbers : uint8_t {
  kOrdinary,
  kTiny,      // Products are subnormal, or round to a zero of either sign.
  kFew,       // Many are equal, and many are a zero of either sign.
  kNonFinite  // Now and then.
};

// Fills arrays with one kind of number, and hashes those that it is shown.
class DeviceBench {
 public:
  DeviceBench(Compute& shared, Numbers numbers) : compute(shared), numbers_(numbers) {}

  void fill(std::span<float> values) {
    compute.write(values, [&](std::span<float> room) {
      for (float& x : room) x = next();
    });
  }

  Array<float> filled(int64_t n) {
    Array<float> values = compute.allocate(n);
    fill({values.get(), static_cast<size_t>(n)});
    return values;
  }

  Array<float> whole_numbers(int64_t n, uint64_t bound) {
    Array<float> values = compute.allocate(n);
    compute.write({values.get(), static_cast<size_t>(n)}, [&](std::span<float> room) {
      for (float& x : room) x = static_cast<float>(random_.below(bound));
    });
    return values;
  }

  void keep(const float* values, int64_t n) {
    std::vector<float> room;
    const auto seen = compute.read({values, static_cast<size_t>(n)}, room);
    append(hashes, value_hash(DType::kFloat32, std::as_bytes(seen)));
  }

  Compute& compute;
  Buffer hashes;

 private:
  float next() {
    using Limits = std::numeric_limits<float>;
    constexpr std::array kFew{0.0F, -0.0F, -0.0F, 1.0F, -1.0F, Limits::denorm_min()};
    constexpr std::array kEdges{Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN(),
                                Limits::max(), -95.0F};
    const float ordinary = 6 * random_.uniform() - 3;
    if (numbers_ == Numbers::kTiny) return ordinary * (random_.bernoulli(0.2) ? 1e-21F : 1e-30F);
    if (numbers_ == Numbers::kFew) return kFew[random_.below(kFew.size())];
    if (numbers_ == Numbers::kNonFinite && random_.bernoulli(0.003))
      return kEdges[random_.below(kEdges.size())];
    return ordinary;
  }

  Numbers numbers_;
  Stream random_{3, "selftest"};
};

struct LayerCase {
  std::string_view name;
  int64_t rows;
  Shape shape;
  std::string_view layer;
};

// The sizes straddle those of a line of lanes, a tile, a chain, a group and a block of lines.
const std::vector<LayerCase> kLayers{
    {"relu", 3, {301}, "type='relu'"},
    {"gelu", 3, {301}, "type='gelu'"},
    {"silu", 3, {301}, "type='silu'"},
    {"tanh", 3, {301}, "type='tanh'"},
    {"sigmoid", 3, {301}, "type='sigmoid'"},
    {"softmax", 3, {7, 37}, "type='softmax'"},
    {"softmax_of_few", 19, {3}, "type='softmax'"},
    {"dropout", 3, {347}, "type='dropout', rate=0.3"},
    {"residual", 2, {33}, "type='residual', layers=[{type='dropout', rate=0}]"},
    {"dense_of_one", 1, {1}, "type='dense', units=1"},
    {"dense", 67, {131}, "type='dense', units=65"},
    {"dense_of_many_inputs", 3, {1100}, "type='dense', units=5"},
    {"dense_of_many_lines", 3, {700, 3}, "type='dense', units=2"},
    {"conv2d", 3, {9, 7, 3}, "type='conv2d', filters=5, kernel=[3, 2], padding=[1, 2]"},
    {"conv2d_strided", 2, {11, 12, 17}, "type='conv2d', filters=3, kernel=3, stride=[2, 4]"},
    {"max_pool", 3, {7, 8, 19}, "type='max_pool', size=[3, 2], stride=[2, 1]"},
    {"avg_pool", 3, {7, 9, 3}, "type='avg_pool', size=[3, 2], stride=[1, 3]"},
    {"layer_norm", 3, {91, 19}, "type='layer_norm'"},
    {"layer_norm_frozen", 2, {300}, "type='layer_norm', frozen=true"},
    {"batch_norm", 3, {91, 19}, "type='batch_norm'"},
    {"batch_norm_of_one", 1, {300}, "type='batch_norm'"},
    {"batch_norm_frozen", 5, {7}, "type='batch_norm', frozen=true"},
    {"embedding", 3, {21}, "type='embedding', vocabulary=23, width=17, positions=25"},
    {"embedding_alone", 2, {5}, "type='embedding', vocabulary=3, width=300"},
    {"attention", 2, {35, 6}, "type='attention', heads=2"},
    {"attention_causal", 2, {67, 6}, "type='attention', heads=2, causal=true"},
    {"attention_deep", 1, {33, 35}, "type='attention', heads=1, causal=true"},
};

// The layer's input is a parameter, so that it has a gradient.
void pass_through(DeviceBench& b, const LayerCase& test) {
  const RunFile file = RunFile::parse(fmt::format("layers = [{{{}}}]", test.layer), "selftest");
  const std::vector<LayerType> types = built_in_layers();
  Graph graph(b.compute, 5, test.shape);
  const int64_t size = test.rows * graph.input().size();
  Value x = graph.input();
  if (!test.name.starts_with("embedding"))
    x.id = graph.add_parameter({"x", {size}, Initializer::constant(0)}).id;
  const Value y = sequence({graph, types}, file.settings().tables("layers"), x);
  graph.plan(y, test.rows);
  for (const Parameter& parameter : graph.parameters()) b.fill(graph.values_of(parameter));
  const auto& ids = graph.input_ids();
  const Array<float> input = b.whole_numbers(size, ids ? ids->count : 1);
  const Array<float> gradients = b.compute.zeros(std::ssize(graph.weights()));

  const int64_t outputs = test.rows * y.size();
  b.keep(graph.forward(input.get(), test.rows, 0, false), outputs);
  b.keep(graph.forward(input.get(), test.rows, 1, true), outputs);
  b.fill({graph.output_gradient(), static_cast<size_t>(outputs)});
  graph.backward(gradients.get());
  b.keep(gradients.get(), std::ssize(graph.weights()));
  for (const Parameter& parameter : graph.parameters())
    b.keep(graph.values_of(parameter).data(), parameter.size());
}

void score(DeviceBench& b, std::string_view name) {
  constexpr int64_t kRows = 35;
  const RunFile file = RunFile::parse(fmt::format("loss = '{}'", name), "selftest");
  const bool classes = name == "cross_entropy";
  for (const int64_t width : {1, 5, 37}) {
    const Loss loss(file.settings(), {width}, {classes ? 1 : width});
    const int64_t items = kRows * loss.items_per_row();
    const Array<float> output = b.filled(kRows * width);
    const Array<float> target = b.whole_numbers(items, classes ? width : 2);
    const Array<float> results = b.compute.allocate(2 * items + kRows * width);
    float* at = results.get();
    loss.evaluate(b.compute,
                  {kRows, kRows + 2, output.get(), target.get(), at, at + items, at + 2 * items});
    b.keep(at, 2 * items + kRows * width);
  }
}

void optimize(DeviceBench& b, std::string_view settings) {
  const RunFile file = RunFile::parse(settings, "selftest");
  for (const int64_t size : {int64_t{5}, kPieceFloats, 2 * kPieceFloats + 300}) {
    Graph graph(b.compute, 5, {size});
    const Value x = graph.add_parameter({"x", {size}, Initializer::constant(0)});
    graph.plan(activate({graph, {}}, x, Function::kRelu), 1);
    Optimizer optimizer(file.settings(), graph, b.compute, [] { return 2; });
    b.fill(graph.weights().first(size));
    optimizer.initialize();
    const Array<float> gradients = b.compute.zeros(std::ssize(graph.weights()));
    std::optional<Failure> failure;
    while (!failure && optimizer.steps() < 2) {
      b.fill({gradients.get(), static_cast<size_t>(size)});
      failure = optimizer.step({gradients.get(), graph.weights().size()});
      append(b.hashes, failure ? hash64(bytes_of(failure->message)) : optimizer.weights_hash());
    }
    b.keep(graph.weights().data(), size);
    for (const Optimizer::Slot& slot : optimizer.slots()) b.keep(slot.array.values().data(), size);
  }
}

SelftestCase with_all_numbers(std::string name, std::function<void(DeviceBench&)> body) {
  return {std::move(name), [body = std::move(body)](const ComputeOptions& options) {
            const StandardFloatMode mode;
            Compute compute(options);
            Buffer hashes;
            for (const Numbers numbers :
                 {Numbers::kOrdinary, Numbers::kTiny, Numbers::kFew, Numbers::kNonFinite}) {
              DeviceBench bench(compute, numbers);
              body(bench);
              append(hashes, bench.hashes);
            }
            return hash128(hashes);
          }};
}

}  // namespace

std::vector<SelftestCase> device_cases() {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kOptimizers{
      {{"sgd", "type='sgd'\nlr=0.1\nweight_decay=0.01"},
       {"nesterov", "type='sgd'\nmomentum=0.9\nnesterov=true\naverage=0.9"},
       {"adam", "type='adam'\nweight_decay=0.01"},
       {"adamw", "type='adamw'\nclip_norm=0.5\naverage=0.5"}}};
  std::vector<SelftestCase> cases;
  for (const LayerCase& test : kLayers) {
    cases.push_back(with_all_numbers(fmt::format("layers/{}", test.name),
                                     [&test](DeviceBench& b) { pass_through(b, test); }));
  }
  for (const char* name : {"cross_entropy", "binary_cross_entropy", "mean_squared_error"}) {
    cases.push_back(with_all_numbers(fmt::format("losses/{}", name),
                                     [name](DeviceBench& b) { score(b, name); }));
  }
  for (const auto& optimizer : kOptimizers) {
    cases.push_back(
        with_all_numbers(fmt::format("optimizers/{}", optimizer.first),
                         [optimizer](DeviceBench& b) { optimize(b, optimizer.second); }));
  }
  return cases;
}

}  // namespace trainback
