// Finds the weights of a Python script's models in one of its states.
#pragma once

#include <optional>

#include "base/error.h"
#include "snapshot/state/state.h"

namespace trainback::debug {

// The tensors of a PyTorch module, named as in its state_dict. If there are several modules and
// `model` chooses none, each name starts with its module's. A state without any module gives its
// arrays. With `tied_once`, tied tensors have only their first name. Throws if there is nothing
// to give.
State script_weights(const State& state, const std::optional<std::string>& model, bool tied_once,
                     const Notify& notify);

}  // namespace trainback::debug
