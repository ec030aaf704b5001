#include "engine/train/optimizer.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/hash.h"
#include "engine/kernels/double_math.h"

namespace trainback {
namespace {

std::optional<float> first_non_finite(Compute& compute, const float* array,
                                      const Parameter& parameter) {
  std::vector<float> room;
  const std::span<const float> values =
      compute.read({array + parameter.offset, static_cast<size_t>(parameter.size())}, room);
  const auto found = std::ranges::find_if(values, [](float x) { return !std::isfinite(x); });
  return found == values.end() ? std::nullopt : std::optional(*found);
}

}  // namespace

Optimizer::Optimizer(const Settings& settings, Graph& graph, Compute& compute,
                     const std::function<int64_t()>& total_steps)
    : graph_(graph),
      compute_(compute),
      pieces_(divide_up(std::ssize(graph.weights()), kPieceFloats)) {
  read_rule(
      settings.also_allowing({"type", "lr", "weight_decay", "clip_norm", "schedule", "average"}));
  rate_ = settings.number("lr", kNotNegative, 1e-3);
  weight_decay_ = settings.number("weight_decay", kNotNegative, type_ == "adamw" ? 0.01 : 0);
  if (settings.has("clip_norm")) clip_norm_ = settings.number("clip_norm", {1e-30, 1e38});
  if (settings.has("average")) {
    average_share_ = static_cast<float>(1 - settings.number("average", kFraction));
    average_ = add_slot(kAverage);
  }
  schedule_.emplace(settings, total_steps);
}

void Optimizer::read_rule(const Settings& settings) {
  constexpr std::array<std::string_view, 3> kTypes{"sgd", "adam", "adamw"};
  type_ = kTypes.at(settings.choice("type", kTypes));
  if (type_ == "sgd") {
    settings.allow({"momentum", "nesterov"});
    fixed_.momentum = static_cast<float>(settings.number("momentum", kFraction, 0));
    fixed_.nesterov = settings.flag("nesterov", false);
    if (fixed_.nesterov && fixed_.momentum == 0) settings.fail("nesterov", "it needs a momentum");
    if (fixed_.momentum > 0) first_ = add_slot("momentum_buffer");
    return;
  }
  settings.allow({"betas", "epsilon"});
  const std::vector<double> betas =
      settings.has("betas") ? settings.numbers("betas", kFraction) : std::vector{0.9, 0.999};
  if (betas.size() != 2 || betas[0] == 1 || betas[1] == 1)
    settings.fail("betas", "expected two numbers below 1");
  beta1_ = betas[0];
  beta2_ = betas[1];
  fixed_.new_share1 = static_cast<float>(1 - beta1_);
  fixed_.beta2 = static_cast<float>(beta2_);
  fixed_.new_share2 = static_cast<float>(1 - beta2_);
  fixed_.epsilon = static_cast<float>(settings.number("epsilon", {1e-16, 1e38}, 1e-8));
  first_ = add_slot("exp_avg");
  second_ = add_slot("exp_avg_sq");
}

size_t Optimizer::add_slot(std::string_view name) {
  require_memory((slots_.size() + 3) * graph_.weights().size_bytes(),
                 "the model with its optimizer");
  slots_.push_back({std::string(name), LendableArray(compute_, graph_.weights().size())});
  return slots_.size() - 1;
}

float* Optimizer::values_of(std::optional<size_t> slot, int64_t at) const {
  return slot ? slots_[*slot].array.values().data() + at : nullptr;
}

void Optimizer::initialize() {
  if (!average_) return;
  slots_[*average_].array.make_writable();
  compute_.copy(graph_.weights().data(), values_of(average_), std::ssize(graph_.weights()));
}

template <class Body>
void Optimizer::for_each_piece(const Body& body) {
  compute_.for_each(std::ssize(pieces_), kPieceFloats, [&](int64_t piece, int) {
    const int64_t at = piece * kPieceFloats;
    body(pieces_[piece], at, std::min(kPieceFloats, std::ssize(graph_.weights()) - at));
  });
}

double Optimizer::gradient_norm(std::span<const float> gradients) {
  if (Device* device = compute_.device()) {
    device->measure_gradient(gradients, pieces_);
  } else {
    for_each_piece([&](Piece& piece, int64_t at, int64_t count) {
      piece.squares = compute_.kernels().dot(&gradients[at], &gradients[at], count);
    });
  }
  double squares = 0;
  for (const Piece& piece : pieces_) squares += piece.squares;
  return std::sqrt(squares);
}

Update Optimizer::next_update() const {
  const double rate = rate_ * schedule_->factor(steps_);
  const bool decoupled = type_ == "adamw";
  Update update = fixed_;
  update.gradient_scale = 1;
  update.decay = decoupled ? 0 : static_cast<float>(weight_decay_);
  update.keep = decoupled ? static_cast<float>(1 - rate * weight_decay_) : 1;
  update.rate = static_cast<float>(rate / (1 - integer_power(beta1_, steps_ + 1)));
  update.correction2 = static_cast<float>(1 / std::sqrt(1 - integer_power(beta2_, steps_ + 1)));
  return update;
}

std::optional<Failure> Optimizer::step(std::span<const float> gradients) {
  Update update = next_update();
  if (clip_norm_) {
    const double norm = gradient_norm(gradients);
    if (!std::isfinite(norm)) return find_non_finite(gradients);
    update.gradient_scale = static_cast<float>(std::min(1.0, *clip_norm_ / (norm + 1e-6)));
  }
  apply(update, gradients);
  ++steps_;
  if (!std::ranges::all_of(pieces_, &Piece::finite)) return find_non_finite(gradients);
  return std::nullopt;
}

void Optimizer::apply(const Update& update, std::span<const float> gradients) {
  // What a snapshot still holds moves to its second buffer here, a piece at a time, in the cache.
  std::vector<std::pair<std::shared_ptr<const float>, float*>> moves;
  if (auto before = graph_.move_weights_if_lent())
    moves.emplace_back(before, graph_.weights().data());
  for (Slot& slot : slots_) {
    if (auto before = slot.array.move_if_lent())
      moves.emplace_back(before, slot.array.values().data());
  }
  if (Device* device = compute_.device()) {
    return device->update(
        update,
        {std::ssize(gradients), gradients.data(), graph_.weights().data(), values_of(first_),
         values_of(second_), values_of(average_), average_share_},
        pieces_);
  }
  const Kernels& kernels = compute_.kernels();
  for_each_piece([&](Piece& piece, int64_t at, int64_t count) {
    for (const auto& [from, to] : moves) std::copy_n(from.get() + at, count, to + at);
    const std::span<float> weights = graph_.weights().subspan(at, count);
    float* first = values_of(first_, at);
    piece.finite = second_ ? kernels.adam(update, &gradients[at], weights.data(), first,
                                          values_of(second_, at), count)
                           : kernels.sgd(update, &gradients[at], weights.data(), first, count);
    piece.hash = hash64(std::as_bytes(weights));  // Now, while they are in the cache.
    if (average_) kernels.blend(weights.data(), average_share_, values_of(average_, at), count);
  });
}

Failure Optimizer::find_non_finite(std::span<const float> gradients) const {
  const std::vector<Parameter>& parameters = graph_.parameters();
  const std::array<std::pair<const float*, std::string_view>, 3> arrays{
      {{gradients.data(), "the gradient of"},
       {graph_.weights().data(), "the updated"},
       {values_of(second_), "the squared gradient of"}}};
  for (const auto& [array, what] : arrays) {
    // From the last layer back, which is the way that a bad gradient spreads.
    for (auto parameter = parameters.rbegin(); array != nullptr && parameter != parameters.rend();
         ++parameter) {
      const auto value =
          parameter->trainable ? first_non_finite(compute_, array, *parameter) : std::nullopt;
      if (!value) continue;
      const std::string stage = array == gradients.data() ? "backward" : "optimizer " + type_;
      return non_finite_failure(fmt::format("{}({})", stage, parameter->name),
                                fmt::format("{} {}", what, parameter->name), *value);
    }
  }
  return non_finite_failure("optimizer clip_norm", "the gradient's norm", INFINITY);
}

uint64_t Optimizer::weights_hash() const {
  uint64_t hash = 0;
  for (size_t i = 0; i < pieces_.size(); ++i) hash += (2 * i + 1) * pieces_[i].hash;
  return hash;
}

template <class Visit>
void Optimizer::for_each_entry(const Visit& visit) const {
  for (const Slot& slot : slots_) {
    for (const Parameter& parameter : graph_.parameters()) {
      if (!parameter.trainable) continue;
      visit(slot, fmt::format("optimizer/{}/{}", slot.name, parameter.name),
            slot.array.values().subspan(parameter.offset, parameter.size()), parameter.shape);
    }
  }
}

void Optimizer::save(State& state, PendingCopies* late) const {
  state.put_scalar("optimizer/step", steps_);
  for_each_entry([&](const Slot& slot, const std::string& path, std::span<float> values,
                     const Shape& shape) { slot.array.lend(state, path, values, shape, late); });
}

void Optimizer::restore(const State& state) {
  steps_ = state.count("optimizer/step");
  for (Slot& slot : slots_) slot.array.make_writable();
  for_each_entry(
      [&](const Slot&, const std::string& path, std::span<float> values, const Shape& shape) {
        compute_.write(values, [&](std::span<float> room) { state.read_into(path, room, shape); });
      });
}

}  // namespace trainback
