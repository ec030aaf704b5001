// Whether this machine gives the bits that the numerics version stands for.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/kernels/compute.h"
#include "snapshot/files.h"
#include "snapshot/hash.h"

namespace trainback {

struct SelftestCase {
  std::string name;
  std::function<Hash128(const ComputeOptions&)> run;
};

// Every kernel, on ragged sizes, and where it makes sense on zeros, subnormals, infinities and NaN.
std::vector<SelftestCase> kernel_cases();

// A few steps of each kind of model, on data that this writes into `folder`.
std::vector<SelftestCase> model_cases(const Path& folder);

struct SelftestResult {
  std::string name;
  Isa isa;
  std::string expected;
  std::string actual;

  bool passed() const { return expected == actual; }
};

// Runs all cases under a floating-point mode that another library might have left behind.
std::vector<SelftestResult> run_selftest(const std::vector<Isa>& isas, std::optional<int> threads);

}  // namespace trainback
