// The engine's gradients against finite differences of the same network in float64.
#include <Eigen/Core>
#include <cmath>

#include "engine/graph/gradient_plan.h"
#include "engine/train/export.h"
#include "tests/support/check.h"
#include "tests/support/images.h"

namespace trainback::testing {
namespace {

using Doubles = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Tensors = std::map<std::string, Doubles>;

template <class T = float>
Doubles matrix_of(const Entry& entry) {
  const int64_t rows = entry.shape.front();
  Doubles matrix(rows, element_count(entry.shape) / rows);
  for (int64_t i = 0; i < matrix.size(); ++i)
    matrix.data()[i] = static_cast<double>(load<T>(&entry.bytes[i * sizeof(T)]));
  return matrix;
}

struct Network {
  std::string activation;
  double (*function)(double);
  Doubles input;
  Doubles labels;
  Doubles mask;

  double loss(const Tensors& weights) const {
    const auto dense = [&](const Doubles& x, const std::string& name) -> Doubles {
      return x.lazyProduct(weights.at(name + ".weight").transpose()).rowwise() +
             weights.at(name + ".bias").col(0).transpose();
    };
    const Doubles logits =
        dense(dense(input, "hidden").unaryExpr(function).cwiseProduct(mask), "logits");
    double sum = 0;
    for (int64_t row = 0; row < logits.rows(); ++row) {
      sum += std::log(logits.row(row).array().exp().sum()) -
             logits(row, static_cast<int64_t>(labels(row, 0)));
    }
    return sum / static_cast<double>(logits.rows());
  }
};

void check_gradients(Network network, int shards) {
  CAPTURE(network.activation);
  const Scratch scratch;
  const RunFile file = RunFile::load(
      write_image_run(scratch.path()),
      std::vector{"model.layers.1.activation=" + network.activation,
                  std::string("model.layers.1.units=7"), fmt::format("shards={}", shards)});
  Trainer trainer(file, scratch.path());
  trainer.initialize();
  trainer.step();  // So that the biases are not zero.
  const State tensors =
      export_tensors(trainer, file, scratch.path(), {.batch = true, .gradients = true});
  network.input = matrix_of(tensors.at("batch.image"));
  network.labels = matrix_of<int64_t>(tensors.at("batch.label"));
  Stream stream(0, "");
  stream.restore(trainer.capture(), "rng/model/dropout_0");
  network.mask.resize(16, 7);
  std::generate_n(network.mask.data(), network.mask.size(),
                  [&] { return stream.bernoulli(0.1) ? 0 : 1 / 0.9; });

  Tensors weights;
  for (const Parameter& parameter : trainer.model().graph().parameters())
    weights[parameter.name] = matrix_of(tensors.at(parameter.name));
  CHECK(std::abs(trainer.step().entry.loss.value() - network.loss(weights)) < 1e-6);
  for (auto& [name, values] : weights) {
    constexpr double kStep = 1e-6;
    Doubles differences = values;
    for (int64_t i = 0; i < values.size(); ++i) {
      const double original = values.data()[i];
      values.data()[i] = original + kStep;
      const double above = network.loss(weights);
      values.data()[i] = original - kStep;
      differences.data()[i] = (above - network.loss(weights)) / (2 * kStep);
      values.data()[i] = original;
    }
    CHECK(differences.norm() > 1e-3);
    CHECK((matrix_of(tensors.at(name + ".grad")) - differences).norm() < 2e-6 * differences.norm());
  }
}

TEST_CASE("gradients agree with float64 finite differences, in one shard or several") {
  check_gradients({"relu", [](double x) { return std::max(x, 0.0); }}, 1);
  check_gradients({"gelu", [](double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; }}, 3);
  check_gradients({"silu", [](double x) { return x / (1 + std::exp(-x)); }}, 20);
  check_gradients({"tanh", [](double x) { return std::tanh(x); }}, 2);
  check_gradients({"sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }}, 1);
}

TEST_CASE("gradients share memory only while none that is still needed would be changed") {
  // A sum's gradient, from time 0 to 1, goes to a trunk that is added to at 5, and to a branch.
  const auto buffers = [](GradientPlan::Life branch, GradientPlan::Life within_branch) {
    std::array<float*, 4> gradients{};
    auto& [sum, trunk, outer, inner] = gradients;
    GradientPlan plan;
    plan.add(&sum, 16, {0, 1});
    plan.add(&trunk, 16, {1, 9, 5}, GradientSharing::kSame, &sum);
    plan.add(&outer, 16, branch, GradientSharing::kSame, &sum);
    plan.add(&inner, 16, within_branch, GradientSharing::kInPlace, &outer);
    std::vector<size_t> users;
    for (const GradientPlan::Buffer& buffer : plan.buffers()) users.push_back(buffer.users.size());
    return users;
  };
  CHECK(buffers({1, 2}, {2, 3}) == std::vector<size_t>{3, 1});     // The trunk is still there.
  CHECK(buffers({1, 5}, {5, 6}) == std::vector<size_t>{2, 2});     // Read as the trunk changes.
  CHECK(buffers({1, 3, 2}, {3, 4}) == std::vector<size_t>{2, 2});  // It would change the trunk.
}

TEST_CASE("a probe sees the gradient that an activation then writes over") {
  struct Watcher : Probe {
    std::map<std::string, Hash128> written;
    int compared = 0;

    void see(const SeenOperation& operation) override {
      if (operation.phase != Phase::kBackward) return;
      const SeenTensor& read = operation.inputs.front();
      if (operation.name.starts_with("activation(")) {
        CHECK(hash128(read.values.bytes) == written.at(read.name));
        ++compared;
      }
      for (const SeenTensor& tensor : operation.outputs)
        written[tensor.name] = hash128(tensor.values.bytes);
    }
  } watcher;
  const Scratch scratch;
  Trainer trainer(RunFile::load(write_image_run(scratch.path())), scratch.path());
  trainer.initialize();
  trainer.prepare_step({.probe = &watcher});
  trainer.step();
  CHECK(watcher.compared == 1);
}

}  // namespace
}  // namespace trainback::testing
