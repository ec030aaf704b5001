#include "engine/data/blank_rows.h"
#include "replay/bundler.h"
#include "tools/bundle_listing.h"
#include "tools/opening.h"
#include "tools/sharing.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

class BundleCommand : public Command {
 public:
  Help help() const override {
    return {"bundle", "Pack a failure into one small file that replays with no run and no dataset",
            "  trainback bundle runs/a -o failure.tbk\n"
            "  trainback bundle runs/a -o failure.tbk --minimize\n"
            "  trainback bundle runs/a -o spike.tbk --from 950 --to 960\n"
            "  trainback bundle runs/b -o failure.tbk -- python train.py"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("PATH", "", path_, "The run, or a bundle");
    arguments.required("-o,--out", "FILE", out_, "The file to write");
    arguments.flag("--minimize", options_.minimize,
                   "Keep only the fewest records of the batch that still fail the same way");
    arguments.flag("--no-data", no_data_, "Leave the records out; replay then takes the dataset");
    arguments.flag("--with-source", options_.with_source,
                   "Add the program's source files and its uncommitted diff");
    arguments.count("--from", "T", options_.from, "Start at state T (default: the last good one)");
    arguments.count("--to", "T", options_.to, "End at state T (default: the failure, or the end)");
    stepper_.declare(arguments);
  }

  Result run() override {
    if (options_.minimize && no_data_) throw Error("with --no-data there is nothing to --minimize");
    const Recording run = open_recording(path_);
    options_.with_data = !no_data_;
    options_.notify = note;
    options_.can_replay = engine_recorded(run) || !stepper_.program.words.empty();
    options_.blank_rows = blank_rows;
    Bundled made = make_bundle(
        run, [this](const Recording& recording) { return stepper_.rerunner(recording); }, options_);
    Bundle& bundle = made.bundle;
    bundle.info.run_file = run_file_to_bundle(bundle.info.run_file);
    if (options_.with_source && bundle.info.source_texts.empty()) {
      note(fmt::format("{} holds no source, so the bundle has none", path_));
    }
    if (bundle.failure && made.outcome && made.outcome->reproduced == Reproduced::kNo) {
      note("the recorded failure does not come back when the bundle is replayed here");
    }
    write_bundle(out_, bundle);

    Outcome held{.step = bundle.start.step, .digest = bundle.start.digest};
    if (bundle.failure) held.failure = bundle.failure->failure;
    Result result{0, to_json(held), fmt::format("Wrote {}\n", printable(out_))};
    list_bundle(bundle, out_, &made.records, result);
    result.text += "To paste into the report:\n\n" + lines_to_paste(bundle);
    return result;
  }

 private:
  std::string lines_to_paste(const Bundle& bundle) const {
    auto facts = bundle.info.environment;
    return (bundle.failure ? describe(bundle.failure->failure) : "") +
           printable(fmt::format("Recorded by trainback {} ({}) on {}", facts["trainback"],
                                 bundle.info.client, facts["system"])) +
           fmt::format("\nTo reproduce: {}\n", with_masked_program(stepper_).how_to_replay(
                                                   Recording(bundle, out_), Path(out_).filename()));
  }

  std::string path_;
  std::string out_;
  bool no_data_ = false;
  BundleOptions options_;
  Stepper stepper_;
};

}  // namespace

std::unique_ptr<Command> make_bundle_command() { return std::make_unique<BundleCommand>(); }

}  // namespace trainback
