// A layer is a function that adds parameters and operations to a graph.
#pragma once

#include <functional>
#include <string>

#include "engine/config/settings.h"
#include "engine/graph/graph.h"

namespace trainback {

struct Scope;

struct LayerType {
  std::string name;  // Its `type` in a run file.
  // Must call settings.allow() with the layer's own keys, and settings.fail() if it does not fit.
  std::function<Value(const Scope& scope, const Settings& settings, const Value& input)> build;
};

// Where in the model a layer is being built.
struct Scope {
  Graph& graph;
  const std::vector<LayerType>& types;
  std::string name;  // "encoder.layers.0"
  bool frozen = false;

  std::string name_of(std::string_view part) const {
    return (name.empty() ? "" : name + ".") + std::string(part);
  }
  Scope within(std::string_view part) const { return {graph, types, name_of(part), frozen}; }

  Value parameter(std::string_view part, Shape shape, Initializer initializer) const {
    return graph.add_parameter({name_of(part), std::move(shape), initializer, !frozen});
  }
  // The weights of a product: [..., inputs, outputs].
  Value matrix(std::string_view part, Shape shape, Initializer initializer) const {
    return graph.add_parameter({name_of(part), std::move(shape), initializer, !frozen, true});
  }
  // State that operations update themselves, such as running statistics.
  Value buffer(std::string_view part, Shape shape, Initializer initializer) const {
    return graph.add_parameter(
        {name_of(part), std::move(shape), initializer, false, false, !frozen});
  }

  template <class Op, class... Args>
  Value apply(const std::vector<Value>& inputs, const Shape& shape, Args&&... args) const {
    return graph.add(std::make_unique<Op>(std::forward<Args>(args)...), inputs, shape, name);
  }
};

// Fails unless the input has `rank` dimensions, which `wanted` names: "[height, width, channels]".
void require_rank(const Settings& settings, const Value& input, size_t rank,
                  std::string_view wanted);

}  // namespace trainback
