#include "debug/bundle.h"
#include "replay/privacy/masking.h"
#include "tools/commands/command.h"
#include "tools/text/bundle_listing.h"

namespace trainback {
namespace {

std::string lines_to_paste(const debug::BundleResult& made) {
  const Bundle& bundle = made.bundle;
  Facts facts = bundle.info.environment.facts;
  std::optional<Failure> failure;
  if (bundle.failure) failure = bundle.failure->failure;
  // The bundle's own replay may have traced a NaN to its operator and its record.
  if (failure && failure->kind == FailureKind::kNonFinite && !bundle.batches.empty() &&
      made.outcome && made.outcome->reproduced == Reproduced::kIdentical) {
    failure = made.outcome->failure;
  }
  const bool is_masked = made.replay_command.find(kMasked) != std::string::npos;
  return (failure ? describe(*failure) : "") +
         printable(fmt::format("Recorded by trainback {} ({}) on {}", facts["trainback"],
                               bundle.info.client, facts["system"])) +
         fmt::format("\nTo reproduce{}: {}\n",
                     is_masked ? ", with your own value for each ***" : "", made.replay_command);
}

class BundleCommand : public Command {
 public:
  Help help() const override {
    return {"bundle", "Pack a failure into one file that replays without the run",
            "  trainback bundle runs/a -o failure.tbk\n"
            "  trainback bundle runs/a -o failure.tbk --minimize\n"
            "  trainback bundle runs/a -o spike.tbk --from 950 --to 960\n"
            "  trainback bundle runs/b -o failure.tbk -- python train.py"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("PATH", "", options_.path, "The run, or a bundle");
    arguments.required("-o,--out", "FILE", options_.out, "The file to write");
    arguments.flag("--minimize", options_.minimize,
                   "Keep only the fewest records of the batch that still fail the same way");
    arguments.flag("--no-data", options_.no_data,
                   "Leave the records out; a replay then needs the dataset");
    arguments.flag("--with-source", options_.with_source,
                   "Add the program's source files and its uncommitted diff");
    arguments.count("--from", "T", options_.from, "Start at state T (default: the last good one)");
    arguments.count("--to", "T", options_.to, "End at state T (default: the failure, or the end)");
    declare_runner(arguments, options_.runner);
  }

  Result run() override {
    const debug::BundleResult made = debug::bundle(options_);
    const Bundle& bundle = made.bundle;
    Outcome held{.step = bundle.start.step, .digest = bundle.start.digest};
    if (bundle.failure) held.failure = bundle.failure->failure;
    Result result{0, to_json(held), fmt::format("Wrote {}\n", printable(options_.out.string()))};
    list_bundle(bundle, options_.out, &made.records, result);
    result.text += "To paste into the report:\n\n" + lines_to_paste(made);
    return result;
  }

 private:
  debug::BundleOptions options_{.runner = terminal_runner()};
};

}  // namespace

std::unique_ptr<Command> make_bundle_command() { return std::make_unique<BundleCommand>(); }

}  // namespace trainback
