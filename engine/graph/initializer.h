// How a parameter gets its first values.
#pragma once

#include <span>

#include "engine/config/settings.h"
#include "engine/rng/stream.h"

namespace trainback {

class Initializer {
 public:
  static Initializer constant(double value) { return {Kind::kConstant, value}; }
  static Initializer glorot(int64_t fan_in, int64_t fan_out);
  static Initializer truncated_normal(double deviation) {
    return {Kind::kTruncatedNormal, deviation};
  }

  // From a layer's `init` key, or `fallback` if it has none.
  static Initializer from(const Settings& layer, int64_t fan_in, int64_t fan_out,
                          Initializer fallback);

  void fill(std::span<float> values, Stream stream) const;

 private:
  enum class Kind : uint8_t { kConstant, kUniform, kNormal, kTruncatedNormal };

  Initializer(Kind kind, double scale) : kind_(kind), scale_(static_cast<float>(scale)) {}

  Kind kind_;
  float scale_;
};

}  // namespace trainback
