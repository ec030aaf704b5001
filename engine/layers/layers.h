// The built-in layers, and the parts of them that others are made from.
#pragma once

#include "engine/layers/layer.h"

namespace trainback {

std::vector<LayerType> built_in_layers();

// Builds the list under the key "layers", one after the other.
Value sequence(const Scope& scope, const std::vector<Settings>& layers, Value input);

Value attention_layer(const Scope& scope, const Settings& settings, const Value& input);
Value average_pool_layer(const Scope& scope, const Settings& settings, const Value& input);
Value batch_norm_layer(const Scope& scope, const Settings& settings, const Value& input);
Value conv2d_layer(const Scope& scope, const Settings& settings, const Value& input);
Value dense_layer(const Scope& scope, const Settings& settings, const Value& input);
Value dropout_layer(const Scope& scope, const Settings& settings, const Value& input);
Value embedding_layer(const Scope& scope, const Settings& settings, const Value& input);
Value layer_norm_layer(const Scope& scope, const Settings& settings, const Value& input);
Value max_pool_layer(const Scope& scope, const Settings& settings, const Value& input);
Value residual_layer(const Scope& scope, const Settings& settings, const Value& input);
Value softmax_layer(const Scope& scope, const Settings& settings, const Value& input);
Value transformer_layer(const Scope& scope, const Settings& settings, const Value& input);

Value activate(const Scope& scope, const Value& input, Function function);
Value add(const Scope& scope, const Value& a, const Value& b);
Value dropout(const Scope& scope, const Settings& settings, std::string_view rate_key,
              const Value& input);
Value layer_norm(const Scope& scope, const Value& input, double epsilon);
Value softmax(const Scope& scope, const Value& input);
Value pad(const Scope& scope, const Value& image, int64_t height, int64_t width);

// Along the last axis. `settings` may hold `init` and `bias`; `prefix` goes before the names.
Value dense(const Scope& scope, const Settings& settings, const Value& input, int64_t units,
            const std::string& prefix = "");

// With its projections. `settings` holds `heads` and may hold `causal`.
Value self_attention(const Scope& scope, const Settings& settings, const Value& input);

inline constexpr double kNormEpsilon = 1e-5;
inline constexpr Limits<double> kEpsilon{1e-30, 1};

}  // namespace trainback
