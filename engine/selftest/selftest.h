// Whether this machine gives the bits that the numerics version stands for.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/hash.h"
#include "engine/kernels/compute.h"

namespace trainback {

struct SelftestCase {
  std::string name;
  std::function<Hash128(const ComputeOptions&)> run;
};

// Every kernel, on ragged sizes, and where it makes sense on zeros, subnormals, infinities and NaN.
std::vector<SelftestCase> kernel_cases();

// The operators of portable PyTorch, likewise.
std::vector<SelftestCase> op_cases();

// Each layer, loss and optimizer by itself, likewise. These run on any device, and have no recorded
// digest: a device is held to this machine's CPU.
std::vector<SelftestCase> device_cases();

// A few steps of each kind of model, on data that this writes into `folder`.
std::vector<SelftestCase> model_cases(const Path& folder);

struct SelftestResult {
  std::string name;
  std::string on;  // An instruction set, or a device.
  std::string expected;
  std::string actual;

  bool passed() const { return expected == actual; }
};

// Runs all cases under a floating-point mode that another library might have left behind.
std::vector<SelftestResult> run_selftest(const std::vector<Isa>& isas, std::optional<int> threads);

// The cases that can run on the device that `options` opens.
std::vector<SelftestResult> run_device_selftest(const std::string& name,
                                                const ComputeOptions& options);

}  // namespace trainback
