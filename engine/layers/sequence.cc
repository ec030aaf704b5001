// The table of layer types, and the keys that every layer has.
#include <fmt/core.h>

#include <array>
#include <map>
#include <set>
#include <utility>

#include "engine/layers/layers.h"

namespace trainback {
namespace {

struct NamedActivation {
  std::string_view name;
  std::optional<Function> function;
};

constexpr std::array<NamedActivation, 7> kActivations{{{"none"},
                                                       {"softmax"},
                                                       {"relu", Function::kRelu},
                                                       {"gelu", Function::kGelu},
                                                       {"silu", Function::kSilu},
                                                       {"tanh", Function::kTanh},
                                                       {"sigmoid", Function::kSigmoid}}};

Value flatten_layer(const Scope& /*scope*/, const Settings& settings, const Value& input) {
  settings.allow({});
  return {input.id, {input.size()}};
}

}  // namespace

std::vector<LayerType> built_in_layers() {
  std::vector<LayerType> types{{"dense", dense_layer},
                               {"conv2d", conv2d_layer},
                               {"max_pool", max_pool_layer},
                               {"avg_pool", average_pool_layer},
                               {"flatten", flatten_layer},
                               {"dropout", dropout_layer},
                               {"batch_norm", batch_norm_layer},
                               {"layer_norm", layer_norm_layer},
                               {"embedding", embedding_layer},
                               {"attention", attention_layer},
                               {"transformer", transformer_layer},
                               {"residual", residual_layer},
                               {"softmax", softmax_layer}};
  for (const NamedActivation& activation : kActivations) {
    if (!activation.function) continue;
    types.push_back({std::string(activation.name),
                     [function = *activation.function](const Scope& scope, const Settings& settings,
                                                       const Value& input) {
                       settings.allow({});
                       return activate(scope, input, function);
                     }});
  }
  return types;
}

Value sequence(const Scope& scope, const std::vector<Settings>& layers, Value input) {
  std::map<std::string, int> seen;
  std::set<std::string> names;
  bool relu_deferred = false;
  for (size_t i = 0; i < layers.size(); ++i) {
    const Settings settings = layers[i].also_allowing({"type", "name", "activation", "frozen"});
    const LayerType& type = settings.pick("type", scope.types);
    // Numbered by type and not by position, so that adding a layer disturbs no other's streams.
    const std::string name =
        settings.text("name", fmt::format("{}_{}", type.name, seen[type.name]++));
    if (name.empty()) settings.fail("name", "a name cannot be empty");
    if (!names.insert(name).second)
      settings.fail("name", fmt::format("two layers are named \"{}\"", name));
    Scope inner = scope.within(name);
    inner.frozen = settings.flag("frozen", scope.frozen);
    input = type.build(inner, settings, input);
    if (std::exchange(relu_deferred, false)) input = activate(inner, input, Function::kRelu);

    const NamedActivation& activation = settings.pick("activation", kActivations, 0);
    if (activation.name == "relu" && i + 1 < layers.size() &&
        layers[i + 1].text("type") == "max_pool") {
      relu_deferred = true;  // The two commute, and after pooling there is less to do.
    } else if (activation.function) {
      input = activate(inner, input, *activation.function);
    } else if (activation.name == "softmax") {
      input = softmax(inner, input);
    }
  }
  return input;
}

}  // namespace trainback
