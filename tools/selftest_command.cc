#include <algorithm>

#include "engine/selftest/selftest.h"
#include "tools/engine_run.h"

namespace trainback {
namespace {

class SelftestCommand : public Command {
 public:
  Help help() const override {
    return {"selftest", "Check that this machine gives the same bits as every other",
            "  trainback selftest                 on each instruction set that it has\n"
            "  trainback selftest --isa avx2"};
  }

  void declare(Arguments& arguments) override { flags_.declare_compute(arguments); }

  Result run() override {
    const ComputeOptions options = flags_.trainer_options().compute;
    const std::vector<Isa> isas =
        options.isa ? std::vector{kernels_for(options.isa).isa} : available_isas();
    const std::vector<SelftestResult> results = run_selftest(isas, options.threads);
    const bool passed = std::ranges::all_of(results, &SelftestResult::passed);

    Result result{passed ? 0 : 1,
                  {{"status", passed ? "ok" : "failed"}, {"numerics", kNumericsVersion}}};
    for (const SelftestResult& check : results) {
      result.json["checks"].push_back({{"name", check.name},
                                       {"isa", name_of(check.isa)},
                                       {"expected", check.expected},
                                       {"actual", check.actual}});
      if (check.passed()) continue;
      result.text += fmt::format("{} on {}: expected {}, got {}\n", check.name, name_of(check.isa),
                                 check.expected, check.actual);
    }
    for (const Isa isa : isas) {
      const auto good = std::ranges::count_if(
          results, [&](const auto& check) { return check.isa == isa && check.passed(); });
      result.text += fmt::format("{:<7} {} of {} checks passed\n", name_of(isa), good,
                                 results.size() / isas.size());
    }
    result.text += fmt::format("This machine {} the bits of numerics version {}.\n",
                               passed ? "gives" : "does NOT give", kNumericsVersion);
    return result;
  }

 private:
  EngineFlags flags_;
};

}  // namespace

std::unique_ptr<Command> make_selftest_command() { return std::make_unique<SelftestCommand>(); }

}  // namespace trainback
