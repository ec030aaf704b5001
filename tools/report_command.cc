#include "tools/opening.h"
#include "tools/page.h"
#include "tools/sharing.h"
#include "tools/tensorboard.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

constexpr int64_t kUsualSeconds = 5;

class ReportCommand : public Command {
 public:
  Help help() const override {
    return {"report", "Write a run's curves, failure and guilty record as one HTML page",
            "  trainback report runs/a -o report.html\n"
            "  trainback report failure.tbk -o report.html\n"
            "  trainback report runs/a --csv curves.csv --tensorboard logs/a"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("PATH", "", path_, "The run or the bundle");
    arguments.option("-o,--out", "FILE", page_, "The page to write");
    arguments.option("--csv", "FILE", csv_, "Write the curves as CSV");
    arguments.option("--tensorboard", "DIR", events_, "Write the curves as TensorBoard events");
    arguments.count("--seconds", "N", seconds_,
                    "How long to replay for the gradient's norm (default: 5)");
    stepper_.declare(arguments);
  }

  Result run() override {
    if (page_ && page_->ends_with(".csv"))
      throw Error("-o writes a page; for CSV, give --csv FILE");
    if (!page_ && !csv_ && !events_) {
      throw Error("say what to write: -o FILE.html, --csv FILE or --tensorboard DIR");
    }
    std::ignore = stepper_.flags.trainer_options();
    const Recording run = open_recording(path_);
    for (auto& [name, curve] : journal_curves(run, note)) {
      contents_.curves[printable(name)] = std::move(curve);
    }
    look_by_replay(run);

    Result result{0, to_json(Outcome{.step = run.end()})};
    if (run.failure()) result.json["failure"] = to_json(*failure_to_show(run));
    const auto wrote = [&](const Path& file) {
      result.json["written"].push_back(file.string());
      result.text += fmt::format("Wrote {}\n", printable(file.string()));
    };
    if (page_) {
      list_commands(run);
      write_file(*page_, bytes_of(write_page(run, contents_)));
      wrote(*page_);
    }
    if (csv_) {
      write_file(*csv_, bytes_of(curves_as_csv(contents_.curves)));
      wrote(*csv_);
    }
    if (events_) wrote(write_tensorboard_events(*events_, contents_.curves));
    return result;
  }

 private:
  // The journal alone makes a report too, where the data or the program is not at hand.
  void look_by_replay(const Recording& run) {
    const bool of_engine = engine_recorded(run);
    const bool exhibits = page_ && !withholds_records(run);
    try {
      if (exhibits && !of_engine) contents_.exhibit = find_exhibit(run, stepper_);
      const Rerunner rerun = stepper_.rerunner(run);
      if (page_ && run.failure()) contents_.replayed = rerun({}).outcome;
      if (contents_.replayed && contents_.replayed->divergence) {
        throw Error("{}", contents_.replayed->divergence->message);
      }
      if (exhibits && of_engine) contents_.exhibit = find_exhibit(run, stepper_);
      add_gradient_norms(run, rerun);
    } catch (const Error& error) {
      // The error may quote a record, a path or a variable, so it stays off the page.
      note(fmt::format("What takes a replay is left out: {}", error.what()));
      contents_.remarks.emplace_back(
          contents_.replayed && contents_.replayed->divergence
              ? "What takes a replay is left out, since the replay left the journal."
              : "What takes a replay is left out, since the steps could not be run.");
    }
  }

  void add_gradient_norms(const Recording& run, const Rerunner& rerun) {
    const std::string name(kGradientNorm);
    if (contents_.curves.contains(name)) return;
    const Curve norms =
        replay_gradient_norms(run, rerun, static_cast<double>(seconds_.value_or(kUsualSeconds)));
    if (norms.empty()) return;
    contents_.curves[name] = norms;
    if (std::ssize(norms) >= run.end() - run.first()) return;
    contents_.remarks.push_back(fmt::format(
        "The gradient's norm comes from replaying {} of the {} steps; --seconds allows more.",
        norms.size(), run.end() - run.first()));
  }

  void list_commands(const Recording& run) {
    const Stepper shown = with_masked_program(stepper_);
    contents_.commands = {shown.how_to_replay(run, path_)};
    if (run.failure() && run.folder() != nullptr) {
      contents_.commands.push_back(
          command_line("bundle", path_, "-o failure.tbk", shown.program_to_show(run)));
    }
  }

  std::string path_;
  std::optional<std::string> page_;
  std::optional<std::string> csv_;
  std::optional<std::string> events_;
  std::optional<int64_t> seconds_;
  Stepper stepper_;
  PageContents contents_;
};

}  // namespace

std::unique_ptr<Command> make_report_command() { return std::make_unique<ReportCommand>(); }

}  // namespace trainback
