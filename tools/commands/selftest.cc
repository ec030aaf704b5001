#include <algorithm>

#include "engine/selftest/selftest.h"
#include "tools/commands/command.h"

namespace trainback {
namespace {

class SelftestCommand : public Command {
 public:
  Help help() const override {
    return {"selftest", "Check that the engine gives its usual bits on this machine",
            "  trainback selftest                 on each instruction set that it has\n"
            "  trainback selftest --isa avx2\n"
            "  trainback selftest --device cuda   on the GPU too"};
  }

  void declare(Arguments& arguments) override { declare_compute(arguments, engine_); }

  Result run() override {
    const ComputeOptions options = engine_.trainer_options().compute;
    const std::vector<Isa> isas =
        options.isa ? std::vector{kernels_for(options.isa).isa} : available_isas();
    std::vector<SelftestResult> results;
    if (options.open_device != nullptr) results = run_device_selftest(*engine_.device, options);
    const std::vector<SelftestResult> on_cpu = run_selftest(isas, options.threads);
    results.insert(results.begin(), on_cpu.begin(), on_cpu.end());
    const bool passed = std::ranges::all_of(results, &SelftestResult::passed);

    Result result{passed ? 0 : 1,
                  {{"status", passed ? "ok" : "failed"}, {"numerics", kNumericsVersion}}};
    for (const SelftestResult& check : results) {
      result.json["checks"].push_back({{"name", check.name},
                                       {"isa", check.on},
                                       {"expected", check.expected},
                                       {"actual", check.actual}});
      if (check.passed()) continue;
      result.text += fmt::format("{} on {}: expected {}, got {}\n", check.name, check.on,
                                 check.expected, check.actual);
    }
    for (auto first = results.begin(); first != results.end();) {
      const auto end = std::find_if(first, results.end(),
                                    [&](const auto& check) { return check.on != first->on; });
      result.text +=
          fmt::format("{:<7} {} of {} checks passed\n", first->on,
                      std::ranges::count_if(first, end, &SelftestResult::passed), end - first);
      first = end;
    }
    result.text += fmt::format("This machine {} the bits of numerics version {}.\n",
                               passed ? "gives" : "does NOT give", kNumericsVersion);
    return result;
  }

 private:
  debug::EngineOptions engine_ = terminal_runner().engine;
};

}  // namespace

std::unique_ptr<Command> make_selftest_command() { return std::make_unique<SelftestCommand>(); }

}  // namespace trainback
