#include "engine/selftest/selftest.h"

#include <algorithm>
#include <array>

#include "base/temporary_folder.h"
#include "engine/kernels/float_mode.h"

namespace trainback {
namespace {

struct Recorded {
  std::string_view name;
  std::string_view digest;
};

// These define the numerics version. A change that moves one needs a new version beside this one.
static_assert(kNumericsVersion == 1);
constexpr std::array kRecorded{
    Recorded{"kernels/products", "c3e3569fbd479c2174398ec29c9d131f"},
    Recorded{"kernels/randomness", "c3024b8f8dbb1cc9e0377f7830fe790b"},
    Recorded{"kernels/functions", "b8fd10cab9eec2feb6b0207712ecd096"},
    Recorded{"kernels/sums", "2aff5bf63483b7de07a505a75e2896ad"},
    Recorded{"kernels/losses", "aa7904fb173c935f1240daf7830a5926"},
    Recorded{"kernels/norms", "f342782ee813219cff4b885ffd0b5209"},
    Recorded{"kernels/pooling", "2b2bdcff809f1496b4feae5506e316e8"},
    Recorded{"kernels/updates", "dbdcffc1acdd84915b4609bd91a67973"},
    Recorded{"ops/pointwise", "439fd4eb3a709920d39c1fb1f96664c6"},
    Recorded{"ops/sums", "634502af01c67080828c1012c5408d85"},
    Recorded{"ops/attention", "92fbe3eda12434539d6e56c2ed0310e2"},
    Recorded{"ops/convolution", "0f43d2bad126efe9dd7e0fca35774284"},
    Recorded{"ops/random", "36af3b1bc310c706a2ff2fb52f8790ac"},
    Recorded{"models/mlp", "06ab3f595930dda5f6195dd78a3f31c1"},
    Recorded{"models/cnn", "d9307526b05a153797bc11430f28ece7"},
    Recorded{"models/transformer", "28aa68b9a4ccbe6fe265be3e74951b7e"},
    Recorded{"models/regression", "0973bb447ac5bb6ff875919dcec61690"},
    Recorded{"models/tagging", "4a86f2ef21993bb993ab2adabd8cabde"},
};

std::string recorded_digest(const std::string& name) {
  const auto* recorded = std::ranges::find(kRecorded, name, &Recorded::name);
  return recorded == kRecorded.end() ? "none" : std::string(recorded->digest);
}

}  // namespace

std::vector<SelftestResult> run_selftest(const std::vector<Isa>& isas, std::optional<int> threads) {
  const TemporaryFolder folder("trainback-selftest");
  std::vector<SelftestCase> cases = kernel_cases();
  std::ranges::move(op_cases(), std::back_inserter(cases));
  std::ranges::move(model_cases(folder.path()), std::back_inserter(cases));
  const FloatMode left_behind(FloatMode::kFlushAndRoundUp);
  std::vector<SelftestResult> results;
  for (const Isa isa : isas) {
    for (const SelftestCase& test : cases) {
      results.push_back({test.name, std::string(name_of(isa)), recorded_digest(test.name),
                         test.run({threads, isa}).hex()});
    }
  }
  return results;
}

std::vector<SelftestResult> run_device_selftest(const std::string& name,
                                                const ComputeOptions& options) {
  const TemporaryFolder folder("trainback-selftest");
  const std::vector<SelftestCase> models = model_cases(folder.path());
  const FloatMode left_behind(FloatMode::kFlushAndRoundUp);
  std::vector<SelftestResult> results;
  for (const SelftestCase& test : device_cases()) {
    const std::string actual = test.run(options).hex();
    results.push_back({test.name, name, test.run({options.threads, options.isa}).hex(), actual});
  }
  for (const SelftestCase& test : models)
    results.push_back({test.name, name, recorded_digest(test.name), test.run(options).hex()});
  return results;
}

}  // namespace trainback
