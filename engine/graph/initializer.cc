#include "engine/graph/initializer.h"

#include <array>
#include <cmath>

namespace trainback {

Initializer Initializer::glorot(int64_t fan_in, int64_t fan_out) {
  return {Kind::kUniform, std::sqrt(6.0 / static_cast<double>(fan_in + fan_out))};
}

Initializer Initializer::from(const Settings& layer, int64_t fan_in, int64_t fan_out,
                              Initializer fallback) {
  if (!layer.has("init")) return fallback;
  constexpr std::array<std::string_view, 4> kNames{"glorot", "he", "truncated_normal", "constant"};
  const auto [type, options] = layer.variant("init", kNames);
  if (type == "truncated_normal") {
    options.allow({"std"});
    return truncated_normal(options.number("std", kNotNegative, 0.02));
  }
  if (type == "constant") {
    options.allow({"value"});
    return constant(options.number("value", {-1e38, 1e38}, 0));
  }
  options.allow({});
  if (type == "he") return {Kind::kNormal, std::sqrt(2.0 / static_cast<double>(fan_in))};
  return glorot(fan_in, fan_out);
}

void Initializer::fill(std::span<float> values, Stream stream) const {
  for (float& value : values) {
    switch (kind_) {
      case Kind::kConstant:
        value = scale_;
        break;
      case Kind::kUniform:
        value = (2 * stream.uniform() - 1) * scale_;
        break;
      case Kind::kNormal:
        value = stream.normal() * scale_;
        break;
      case Kind::kTruncatedNormal:
        value = stream.truncated_normal() * scale_;
        break;
    }
  }
}

}  // namespace trainback
