// Shell completion, written from what the commands declare, so that it cannot fall behind them.
#pragma once

#include <string>

namespace trainback {

std::string bash_completion();
std::string zsh_completion();
std::string fish_completion();

}  // namespace trainback
