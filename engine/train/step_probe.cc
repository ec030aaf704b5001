#include "engine/train/step_probe.h"

#include "base/error.h"

namespace trainback {
namespace {

State weights_and_slots(const Graph& graph, const Optimizer& optimizer) {
  State state;
  graph.save(state);
  optimizer.save(state);
  return state;
}

SeenTensor gradient_of(const Model& model, const Parameter& parameter) {
  return model.graph().seen_values("gradient/" + parameter.name,
                                   &model.gradients()[parameter.offset], parameter.shape);
}

}  // namespace

void show_batch(Probe& probe, const Batch& batch) {
  if (!probe.wants(Phase::kInput)) return;
  SeenOperation operation{Phase::kInput, "batch"};
  for (const Batch::Column& column : batch.columns) {
    Shape shape = column.spec.shape;
    shape.insert(shape.begin(), batch.rows());
    operation.outputs.push_back(
        seen_tensor("batch/" + column.spec.name, column.floats(), shape, 0));
  }
  probe.see(operation);
}

std::optional<Failure> update_probed(Probe& probe, Model& model, Optimizer& optimizer) {
  const std::vector<Parameter>& parameters = model.graph().parameters();
  if (probe.wants(Phase::kGradients)) {
    SeenOperation sum{Phase::kGradients, "sum of the shards"};
    for (const Parameter& parameter : parameters) {
      if (parameter.trainable) sum.outputs.push_back(gradient_of(model, parameter));
    }
    probe.see(sum);
  }
  if (!probe.wants(Phase::kOptimizer)) return optimizer.step(model.gradients());

  State before = weights_and_slots(model.graph(), optimizer);
  before.own_all();
  std::optional<Failure> failure = optimizer.step(model.gradients());
  const State after = weights_and_slots(model.graph(), optimizer);
  for (auto parameter = parameters.rbegin(); parameter != parameters.rend(); ++parameter) {
    if (!parameter->trainable) continue;
    std::vector<std::string> paths{"model/" + parameter->name};
    for (const Optimizer::Slot& slot : optimizer.slots()) {
      paths.push_back(fmt::format("optimizer/{}/{}", slot.name, parameter->name));
    }
    SeenOperation update{Phase::kOptimizer,
                         fmt::format("{}({})", optimizer.type(), parameter->name),
                         {gradient_of(model, *parameter)}};
    for (const std::string& path : paths) {
      update.inputs.push_back({path, before.at(path)});
      update.outputs.push_back({path, after.at(path)});
    }
    probe.see(update);
  }
  return failure;
}

}  // namespace trainback
