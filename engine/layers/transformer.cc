// Pre-norm blocks of attention and a GELU feed-forward network, with the parameters of PyTorch's
// TransformerEncoder.
#include "engine/layers/layers.h"

namespace trainback {
namespace {

Value block(const Scope& scope, const Settings& settings, const Value& input) {
  const int64_t width = input.shape[1];
  const auto add_branch = [&](const Value& trunk, const Value& branch, std::string_view name) {
    if (!settings.has("dropout")) return add(scope, trunk, branch);
    return add(scope, trunk, dropout(scope.within(name), settings, "dropout", branch));
  };
  Value x = layer_norm(scope.within("norm1"), input, kNormEpsilon);
  const Value attended =
      add_branch(input, self_attention(scope.within("self_attn"), settings, x), "dropout1");
  x = layer_norm(scope.within("norm2"), attended, kNormEpsilon);
  x = dense(scope.within("linear1"), settings, x,
            settings.integer("feed_forward", kSize, 4 * width));
  x = dense(scope.within("linear2"), settings, activate(scope, x, Function::kGelu), width);
  return add_branch(attended, x, "dropout2");
}

}  // namespace

Value transformer_layer(const Scope& scope, const Settings& settings, const Value& input) {
  settings.allow({"blocks", "heads", "causal", "feed_forward", "dropout", "init"});
  require_rank(settings, input, 2, "[positions, width]");
  const int64_t blocks = settings.integer("blocks", {1, 1024}, 1);
  Value x = input;
  for (int64_t i = 0; i < blocks; ++i)
    x = block(scope.within("layers." + std::to_string(i)), settings, x);
  return x;
}

}  // namespace trainback
