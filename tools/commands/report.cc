#include "debug/report/report.h"
#include "tools/commands/command.h"

namespace trainback {
namespace {

class ReportCommand : public Command {
 public:
  Help help() const override {
    return {"report", "Write a run's curves, failure and the record to blame as one HTML page",
            "  trainback report runs/a -o report.html\n"
            "  trainback report failure.tbk -o report.html\n"
            "  trainback report runs/a --csv curves.csv --tensorboard logs/a"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("PATH", "", options_.path, "The run or the bundle");
    arguments.option("-o,--out", "FILE", options_.page, "The page to write");
    arguments.option("--csv", "FILE", options_.csv, "Write the curves as CSV");
    arguments.option("--tensorboard", "DIR", options_.tensorboard,
                     "Write the curves as TensorBoard events");
    arguments.count("--seconds", "N", options_.seconds,
                    "How long to replay for the gradient's norm (default: 5)");
    declare_runner(arguments, options_.runner);
  }

  Result run() override {
    if (options_.page && options_.page->native().ends_with(".csv")) {
      throw Error("-o writes a page; for CSV, give --csv FILE");
    }
    if (!options_.page && !options_.csv && !options_.tensorboard) {
      throw Error("say what to write: -o FILE.html, --csv FILE or --tensorboard DIR");
    }
    const debug::ReportResult made = debug::report(options_);
    Result result{0, to_json(Outcome{.step = made.step})};
    if (made.failure) result.json["failure"] = to_json(*made.failure);
    for (const Path& file : made.written) {
      result.json["written"].push_back(file.string());
      result.text += fmt::format("Wrote {}\n", printable(file.string()));
    }
    return result;
  }

 private:
  debug::ReportOptions options_{.runner = terminal_runner()};
};

}  // namespace

std::unique_ptr<Command> make_report_command() { return std::make_unique<ReportCommand>(); }

}  // namespace trainback
