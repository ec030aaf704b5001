#include <cstdio>

#include "base/bucket.h"
#include "base/stopwatch.h"
#include "base/temporary_folder.h"
#include "tools/commands/command.h"
#include "tools/demo/demo_data.h"
#include "tools/text/terminal.h"

namespace trainback {
namespace {

constexpr const char* kDebianFashionMnist = "/usr/share/datasets/fashion-mnist";

void say(const std::string& text) { std::fputs(text.c_str(), stderr); }

class DemoCommand : public Command {
 public:
  Help help() const override {
    return {"demo", "Train on data with one bad record in it, fail, and replay the failure",
            "  trainback demo\n"
            "  trainback demo --out my-demo"};
  }

  void declare(Arguments& arguments) override {
    arguments.option("--out", "DIR", out_,
                     "A new folder for the data and the run (default: a temporary one)");
    declare_engine(arguments, engine_,
                   "The folder with Fashion-MNIST's IDX files (default: Debian's)");
  }

  Result run() override {
    // A wrong option must leave nothing behind.
    const Compute usable(engine_.trainer_options().compute);
    const Path fashion_mnist = engine_.data_folder(kDebianFashionMnist);
    if (out_ && is_bucket_url(*out_))
      throw Error("the demo makes its data too, so --out has to be on a disk");
    if (out_ && !list_folder(*out_).empty())
      throw Error("{} is not empty; choose a new folder", *out_);
    const Path folder = out_ ? Path(*out_) : make_temporary_folder("trainback-demo");
    const DemoData data = write_demo_data(folder / "data", fashion_mnist);
    say(data.generated ? fmt::format("Fashion-MNIST (Debian's dataset-fashion-mnist) is not in {}, "
                                     "so this uses generated images.\n",
                                     printable(fashion_mnist.string()))
                       : "The data is Fashion-MNIST (Zalando Research).\n");
    say(fmt::format("One of its 60,000 images has lost its last line: {}.\n",
                    describe(data.planted)));

    const std::string run = (folder / "run").string();
    const Result trained = show({"train", data.run_file.string(), "--out", run});
    if (trained.exit_code != 1) return unexpected(trained, "the training did not fail");
    const Stopwatch watch;
    const Result replayed = show({"replay", run});
    const double seconds = watch.seconds();
    if (replayed.json.value("reproduced", "") != "identical")
      return unexpected(replayed, "the failure did not come back");
    const Result verified = show({"replay", run, "--from", "0"});
    if (verified.json.value("reproduced", "") != "identical")
      return unexpected(verified, "the steps did not repeat");

    say("\n");
    Result result{
        0, verified.json,
        fmt::format(
            "The failure came back in {:.2f} s, and every step before it repeats bit for bit.\n"
            "The commands were:\n",
            seconds)};
    for (const std::string& command : commands_) result.text += fmt::format("  {}\n", command);
    return result;
  }

 private:
  Result show(std::vector<std::string> words) {
    for (const std::string& word : engine_.words()) {
      if (!word.starts_with("--data=")) words.push_back(word);
    }
    std::string& command = commands_.emplace_back("trainback");
    for (const std::string& word : words) command += " " + shell_word(word);
    say(fmt::format("\n$ {}\n", command));
    Result result = run_command_line(words);
    say(result.text);
    return result;
  }

  static Result unexpected(const Result& result, std::string_view what) {
    return {std::max(result.exit_code, 1), result.json,
            fmt::format("The demo stopped: {}.\n", what)};
  }

  std::optional<std::string> out_;
  debug::EngineOptions engine_ = terminal_runner().engine;
  std::vector<std::string> commands_;
};

}  // namespace

std::unique_ptr<Command> make_demo_command() { return std::make_unique<DemoCommand>(); }

}  // namespace trainback
