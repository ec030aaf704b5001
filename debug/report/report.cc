#include "debug/report/report.h"

#include "base/text.h"
#include "debug/open.h"
#include "debug/report/curves.h"
#include "debug/search/second_look.h"
#include "debug/sharing.h"
#include "replay/privacy/masking.h"

namespace trainback::debug {
namespace {

constexpr int64_t kUsualSeconds = 5;

void add_gradient_norms(const Recording& run, Runner& runner, int64_t seconds,
                        PageContents& contents) {
  const std::string name(kGradientNorm);
  if (contents.curves.contains(name)) return;
  const Curve norms =
      replay_gradient_norms(run, runner.replay_function(run), static_cast<double>(seconds));
  if (norms.empty()) return;
  contents.curves[name] = norms;
  if (std::ssize(norms) >= run.end() - run.first()) return;
  contents.remarks.push_back(fmt::format(
      "The gradient's norm comes from replaying {} of the {} steps; --seconds allows more.",
      norms.size(), run.end() - run.first()));
}

void add_replayed_parts(const Recording& run, const ReportOptions& options,
                        PageContents& contents) try {
  const std::unique_ptr<Runner> runner = make_runner(run.info(), options.runner);
  const bool shows_failure = options.page && run.failure();
  const bool previews =
      shows_failure && !run.failure()->failure.records.empty() && !withholds_records(run);
  const bool by_replay = runner->traits().previews_by_replay;
  if (previews && !by_replay) contents.preview = runner->preview(run);
  if (shows_failure) {
    contents.replayed =
        with_second_look(runner->replay_function(run), options.runner.notify)({}).outcome;
  }
  if (contents.replayed && contents.replayed->divergence) {
    throw Error("{}", contents.replayed->divergence->message);
  }
  if (contents.replayed && contents.replayed->unverified) {
    contents.remarks.emplace_back("The replay is not verified: this processor gives other bits.");
  }
  if (previews && by_replay) contents.preview = runner->preview(run);
  add_gradient_norms(run, *runner, options.seconds.value_or(kUsualSeconds), contents);
} catch (const Error& error) {
  // The error may quote a record, a path or a variable, so it stays off the page.
  options.runner.notify(fmt::format("The parts that need a replay are left out: {}", error.what()));
  contents.remarks.emplace_back(
      contents.replayed && contents.replayed->divergence
          ? "The parts that need a replay are left out, since the replay diverged."
          : "The parts that need a replay are left out, since the steps could not be run.");
}

std::vector<std::string> commands_to_show(const Recording& run, const ReportOptions& options) {
  const ProgramCommand& program = options.runner.program;
  std::vector<std::string> commands{replay_command_to_share(run, path_to_show(run), program)};
  if (run.failure() && run.folder() != nullptr) {
    commands.push_back(command_line("bundle", path_to_show(run), "-o failure.tbk",
                                    program_to_show(run.info(), masked_words(program.words))));
  }
  return commands;
}

}  // namespace

ReportResult report(const ReportOptions& options) {
  // Wrong options are an error, which must not pass for steps that cannot be replayed.
  std::ignore = options.runner.engine.trainer_options();
  const Recording run = open_recording(options.path);
  ReportResult result{run.end(), failure_to_show(run, options.runner.program.words)};
  PageContents& contents = result.contents;
  contents.failure = result.failure;
  for (auto& [name, curve] : journal_curves(run, options.runner.notify)) {
    contents.curves[printable(name)] = std::move(curve);
  }
  add_replayed_parts(run, options, contents);
  if (contents.replayed && contents.replayed->failure) {
    mask_message(*contents.replayed->failure, run, options.runner.program.words);
  }

  if (options.page) {
    contents.commands = commands_to_show(run, options);
    write_file(*options.page, bytes_of(write_page(run, contents)));
    result.written.push_back(*options.page);
  }
  if (options.csv) {
    write_file(*options.csv, bytes_of(curves_as_csv(contents.curves)));
    result.written.push_back(*options.csv);
  }
  if (options.tensorboard)
    result.written.push_back(write_tensorboard_events(*options.tensorboard, contents.curves));
  return result;
}

}  // namespace trainback::debug
