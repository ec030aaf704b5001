#include "engine/train/export.h"

#include <algorithm>

#include "engine/model/pytorch_layout.h"

namespace trainback {
namespace {

const Batch& load_or_throw(Pipeline& pipeline) {
  const Batch& batch = pipeline.load();
  if (!batch.failure) return batch;
  throw Error("this step has no batch to export, since {} fails in {}: {}",
              describe(batch.failure->records.front()), batch.failure->where,
              batch.failure->message);
}

Shape with_rows(int64_t rows, Shape shape) {
  shape.insert(shape.begin(), rows);
  return shape;
}

void put_parameter(State& tensors, const Graph& graph, const std::string& name,
                   const Parameter& parameter, const float* values) {
  std::vector<float> room;
  put_as_pytorch(tensors, name, parameter,
                 graph.compute().read({values, static_cast<size_t>(parameter.size())}, room));
}

void put_trainable(State& tensors, const Graph& graph, const float* array,
                   const std::string& suffix) {
  for (const Parameter& parameter : graph.parameters()) {
    if (!parameter.trainable) continue;
    put_parameter(tensors, graph, parameter.name + suffix, parameter, array + parameter.offset);
  }
}

void put_weights(State& tensors, Trainer& trainer, bool average) {
  const Graph& graph = trainer.model().graph();
  const auto& slots = trainer.optimizer().slots();
  const auto averaged = std::ranges::find(slots, Optimizer::kAverage, &Optimizer::Slot::name);
  if (average && averaged == slots.end()) {
    throw Error("this run keeps no average of its weights: that takes `average` under [optimizer]");
  }
  put_trainable(tensors, graph, average ? averaged->array.values().data() : graph.weights().data(),
                "");
  for (const Parameter& parameter : graph.parameters()) {
    if (!parameter.trainable)
      put_parameter(tensors, graph, parameter.name, parameter, graph.values_of(parameter).data());
  }
}

// From a pipeline of its own, since the model's makes every field float.
void put_batch(State& tensors, Trainer& trainer, const Settings& settings, const Path& folder) {
  const Settings data = settings.table("data");
  const Settings model = settings.table("model");
  Pipeline pipeline(data, data, folder, 0, Purpose::kTraining, trainer.compute());
  std::vector<std::string> fields{model.text("input")};
  if (model.text("target") != fields.front()) fields.push_back(model.text("target"));
  pipeline.start(pipeline.probe(fields));
  pipeline.restore(trainer.capture());
  const Batch& batch = load_or_throw(pipeline);
  for (const Batch::Column& column : batch.columns) {
    tensors.add("batch." + column.spec.name,
                {column.spec.dtype, with_rows(batch.rows(), column.spec.shape),
                 Bytes(column.data.get(), batch.rows() * column.spec.bytes())});
  }
  tensors.own_all();
}

void put_gradients(State& tensors, Trainer& trainer) {
  State before = trainer.capture();
  before.own_all();
  const Batch& batch = load_or_throw(trainer.pipeline());
  Model& model = trainer.model();
  std::vector<float> output;
  model.differentiate(batch, [&](std::span<const float> part) {
    output.insert(output.end(), part.begin(), part.end());
  });
  tensors.put("output", std::move(output), with_rows(batch.rows(), model.output_shape()));
  put_trainable(tensors, model.graph(), model.gradients().data(), ".grad");
  trainer.restore(before);
}

}  // namespace

State export_tensors(Trainer& trainer, const RunFile& run_file, const Path& folder,
                     const ExportSelection& options) {
  const StandardFloatMode mode;
  State tensors;
  put_weights(tensors, trainer, options.average);
  if (options.optimizer) {
    for (const Optimizer::Slot& slot : trainer.optimizer().slots()) {
      put_trainable(tensors, trainer.model().graph(), slot.array.values().data(), "." + slot.name);
    }
    tensors.put_scalar("optimizer.step", trainer.optimizer().steps());
  }
  if (options.batch || options.gradients) trainer.pass_over_batches();
  if (options.batch) put_batch(tensors, trainer, run_file.settings(), folder);
  if (options.gradients) put_gradients(tensors, trainer);
  return tensors;
}

}  // namespace trainback
