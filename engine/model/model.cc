#include "engine/model/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "engine/data/numbers.h"
#include "engine/layers/layers.h"

namespace trainback {
namespace {

std::vector<FieldSpec> probe_fields(const Settings& settings, Pipeline& pipeline) {
  settings.allow({"input", "target", "loss", "layers", "init", "sees_padding"});
  const std::vector<std::string> names{settings.text("input"), settings.text("target")};
  std::vector<FieldSpec> fields = pipeline.probe(names);
  for (FieldSpec& field : fields) {
    field.dtype = DType::kFloat32;
    if (field.bytes() > 0) continue;
    settings.fail(field.name == names[0] ? "input" : "target",
                  fmt::format("\"{}\" is empty in the data", field.name));
  }
  return fields;
}

Shape at_least_vector(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

Value build_layers(Graph& graph, const Settings& settings, const std::vector<LayerType>& extra) {
  std::vector<LayerType> types = built_in_layers();
  types.insert(types.end(), extra.begin(), extra.end());
  return sequence({graph, types}, settings.tables("layers"), graph.input());
}

// Refuses values outside [0, highest], as they are before rounding to float.
Transform range_check(int64_t highest, bool whole) {
  return [highest, whole](Field& field, StageContext&) {
    field.require_numbers();
    with_number_type(field.dtype, [&]<class T>(T) {
      for (size_t at = 0; at < field.bytes.size(); at += sizeof(T)) {
        const T value = load<T>(&field.bytes[at]);
        const auto real = static_cast<double>(value);
        if (real >= 0 && real <= static_cast<double>(highest) &&
            (!whole || real == std::floor(real)))
          continue;
        throw BadRecord(
            FailureKind::kData, fmt::format("{} is out of range", field.name),
            fmt::format("{} from 0 to {}", whole ? "a whole number" : "a number", highest),
            fmt::format("{}", value));
      }
    });
  };
}

// What the loss leaves out need not be a valid target, as with a padding of -100.
void clear_padding(Field& field, StageContext&) {
  if (field.padding == 0) return;
  const Bytes values = field.bytes.first((field.count() - field.padding) * size_of(field.dtype));
  const std::span<std::byte> cleared = field.rewrite(field.dtype, field.count());
  copy_bytes(values, cleared.data());
  std::ranges::fill(cleared.subspan(values.size()), std::byte{0});
}

int64_t padding_in(const Batch& batch) {
  return std::accumulate(batch.padding.begin(), batch.padding.end(), int64_t{0});
}

void make_float(Field& field, StageContext& context) {
  if (field.dtype != DType::kFloat32) convert_to_float(context.kernels, field, 1);
}

void require_finite(Field& field, StageContext&) {
  for (size_t at = 0; at < field.bytes.size(); at += sizeof(float)) {
    const auto value = load<float>(&field.bytes[at]);
    if (std::isfinite(value)) continue;
    throw BadRecord(FailureKind::kNonFinite, fmt::format("{} is not finite", field.name),
                    "a finite number", fmt::format("{}", value));
  }
}

}  // namespace

Score& Score::operator+=(const Score& other) {
  loss += other.loss;
  hits += other.hits;
  items += other.items;
  return *this;
}

Model::Model(const Settings& settings, Pipeline& training, Compute& compute, const Options& options)
    : compute_(compute),
      shards_(options.shards),
      fields_(probe_fields(settings, training)),
      hides_padding_(!settings.flag("sees_padding", false) && training.masks(fields_[0].name)),
      graph_(compute, options.seed, at_least_vector(fields_[0].shape)),
      output_(build_layers(graph_, settings, options.extra_layers)),
      loss_(settings, output_.shape, fields_[1].shape) {
  graph_.plan(output_, divide_up(training.batch_size(), shards_));
  const size_t levels = std::bit_width(static_cast<uint64_t>(shards_));
  require_memory((levels + 1) * graph_.weights().size_bytes(), "the model");
  for (size_t level = 0; level < levels; ++level)
    gradients_.push_back(compute_.zeros(std::ssize(graph_.weights())));
  const int64_t items = element_count(Shape{training.batch_size(), loss_.items_per_row()});
  require_memory(2 * items * sizeof(float), "a batch");
  losses_ = compute_.zeros(items);
  hits_ = compute_.zeros(items);
  for (size_t field = 0; compute_.device() != nullptr && field < fields_.size(); ++field) {
    uploaded_.at(field) = compute_.allocate(divide_up(training.batch_size(), shards_) *
                                            element_count(fields_[field].shape));
  }
}

void Model::attach(Pipeline& pipeline) const {
  const std::string& input = fields_[0].name;
  const std::string& target = fields_[1].name;
  const std::string at_loss = fmt::format("loss {}({})", loss_.name(), target);
  if (const auto& ids = graph_.input_ids()) {
    pipeline.add_stage(
        {fmt::format("layer {}({})", ids->layer, input), input, range_check(ids->count - 1, true)});
  }
  if (target != input && pipeline.masks(target))
    pipeline.add_stage({at_loss, target, clear_padding});
  if (loss_.kind() == Loss::Kind::kCrossEntropy) {
    pipeline.add_stage({at_loss, target, range_check(loss_.classes() - 1, true)});
  } else if (loss_.kind() == Loss::Kind::kBinaryCrossEntropy) {
    pipeline.add_stage({at_loss, target, range_check(1, false)});
  }
  pipeline.add_stage({fmt::format("model input({})", input), input, make_float});
  pipeline.add_stage({at_loss, target, make_float});
  // Otherwise the step finds these, at no cost to the steps that have none.
  if (pipeline.screens_records()) {
    pipeline.add_stage({fmt::format("model input({})", input), input, require_finite});
    pipeline.add_stage({at_loss, target, require_finite});
  }
  pipeline.start(fields_);
}

void Model::require_padding_unseen(const Settings& settings) const {
  if (!hides_padding_ || graph_.mixed_positions().empty()) return;
  settings.fail(
      "input",
      fmt::format("padded_batch pads \"{}\", and {}; or give the records one length and use "
                  "`batch`; or accept that with `sees_padding = true` under [model]",
                  fields_[0].name, graph_.mixed_positions()));
}

void Model::require_same_fields(Pipeline& pipeline, const Settings& listing) const {
  const std::vector<FieldSpec> found =
      pipeline.probe(std::vector{fields_[0].name, fields_[1].name});
  const auto [theirs, ours] = std::ranges::mismatch(found, fields_);
  if (theirs == found.end()) return;
  listing.fail("files", fmt::format("\"{}\" is {} here, and {} in the training data", ours->name,
                                    describe(theirs->shape), describe(ours->shape)));
}

// Where the arithmetic can read them.
const float* Model::rows_of(const Batch& batch, size_t field, int64_t first, int64_t rows) {
  const int64_t size = element_count(fields_[field].shape);
  const float* values = batch.columns[field].floats() + first * size;
  if (compute_.device() == nullptr) return values;
  compute_.device()->upload(values, uploaded_.at(field).get(), rows * size * sizeof(float));
  return uploaded_.at(field).get();
}

// Trains if there is a place for the gradients.
void Model::run_shard(const Batch& batch, int64_t shard, float* gradients) {
  const auto [first, end] = Stretch::of(batch.rows(), shard, shards_);
  const int64_t rows = end - first;
  if (rows == 0) {
    if (gradients != nullptr) compute_.zero(gradients, std::ssize(graph_.weights()));
    return;
  }
  const float* input = rows_of(batch, 0, first, rows);
  const float* target = rows_of(batch, 1, first, rows);
  const float* output = graph_.forward(input, rows, first, gradients != nullptr);
  if (watch_)
    watch_(compute_.read({output, static_cast<size_t>(rows * output_.size())}, downloaded_));
  const int64_t item = first * loss_.items_per_row();
  loss_.evaluate(compute_, {.rows = rows,
                            .batch_rows = batch.rows(),
                            .output = output,
                            .target = target,
                            .losses = losses_.get() + item,
                            .hits = hits_.get() + item,
                            .gradient = graph_.output_gradient(),
                            .padding = std::span(batch.padding).subspan(first, rows),
                            .batch_padding = padding_in(batch)});
  if (graph_.probed(Phase::kForward)) show_loss(batch, first, rows);
  if (gradients != nullptr) graph_.backward(gradients);
}

void Model::show_loss(const Batch& batch, int64_t first, int64_t rows) const {
  const int64_t item = first * loss_.items_per_row();
  const Shape items{rows, loss_.items_per_row()};
  Shape targets = fields_[1].shape;
  targets.insert(targets.begin(), rows);
  graph_.probe().see(
      {Phase::kForward,
       fmt::format("loss({})", loss_.name()),
       {graph_.seen_output(false),
        seen_tensor("batch/" + fields_[1].name, batch.columns[1].floats() + item, targets, first)},
       {graph_.seen_values("activation/loss", losses_.get() + item, items, first),
        graph_.seen_output(true)}});
}

void Model::share(const ShardSplit* split) {
  shared_.reset();
  if (split != nullptr)
    shared_ = std::make_unique<SharedModel>(*split, compute_, graph_, gradients());
}

void Model::sum_shards(const Batch& batch, Stretch shards, size_t level) {
  float* sum = gradients_[level].get();
  if (shards.size() == 1) {
    run_shard(batch, shards.first, sum);
    return;
  }
  sum_shards(batch, {shards.first, shards.middle()}, level);
  sum_shards(batch, {shards.middle(), shards.end}, level + 1);
  compute_.add(sum, gradients_[level + 1].get(), sum, std::ssize(graph_.weights()));
}

Score Model::score(const Batch& batch) {
  const int64_t items = batch.rows() * loss_.items_per_row();
  const auto read = [&](const Array<float>& values) {
    return compute_.read({values.get(), static_cast<size_t>(items)}, downloaded_);
  };
  const float loss = compute_.kernels().sum(read(losses_).data(), items);
  return {loss, std::ranges::count(read(hits_), 1.0F), items - padding_in(batch)};
}

Score Model::evaluate(const Batch& batch) {
  const Stretch own = shared_ ? shared_->own_shards() : Stretch{0, shards_};
  for (int64_t shard = own.first; shard < own.end; ++shard) run_shard(batch, shard, nullptr);
  if (shared_) shared_->gather(batch.rows(), loss_.items_per_row(), {losses_.get(), hits_.get()});
  return score(batch);
}

Score Model::differentiate(const Batch& batch, Watch watch) {
  watch_ = std::move(watch);
  if (shared_) {
    shared_->sum_gradients([&](Stretch shards) { sum_shards(batch, shards, 0); });
    shared_->gather(batch.rows(), loss_.items_per_row(), {losses_.get(), hits_.get()});
  } else {
    sum_shards(batch, {0, shards_}, 0);
  }
  watch_ = nullptr;
  graph_.advance_streams(batch.rows());
  return score(batch);
}

}  // namespace trainback
