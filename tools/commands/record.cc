#include <unistd.h>

#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/bucket.h"
#include "debug/record.h"
#include "tools/commands/command.h"

namespace trainback {
namespace {

int64_t positive(const char* name, std::optional<int64_t> given) {
  if (given == 0) throw Error("{} takes a whole number from 1 up, not 0", name);
  return given.value_or(0);
}

double parse_seconds(const std::string& text) {
  double seconds = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, seconds).ptr != end || !std::isfinite(seconds) ||
      seconds <= 0) {
    throw Error("--seconds takes a number above 0, not \"{}\"", text);
  }
  return seconds;
}

uint64_t parse_budget(const std::string& text) try {
  return parse_byte_count(text);
} catch (const Error& error) {
  throw Error("--budget: {}", error.what());
}

// The script takes this process's place, so its signals, its output and its exit status are its
// own.
[[noreturn]] void become(debug::RecordCommand command) {
  for (const auto& [name, value] : command.variables) {
    ::setenv(name.c_str(), value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  }
  std::vector<char*> words;
  words.reserve(command.words.size() + 1);
  for (std::string& word : command.words) words.push_back(word.data());
  words.push_back(nullptr);
  BucketClient::stop_shared();  // Else the script would have a child that it has not started.
  ::execvp(words.front(), words.data());
  const int cause = errno;
  debug::cancel_record(command);
  throw_file_error("start", command.words.front(), cause);
}

class RecordCommand : public Command {
 public:
  Help help() const override {
    return {"record", "Run an unchanged Python script, and record it to resume and replay",
            "  trainback record -- python train.py                 in trainback-runs/1, 2, ...\n"
            "  trainback record --out runs/a -- python train.py    the same command resumes\n"
            "  trainback record --every 500 -- torchrun --nproc-per-node 2 train.py"};
  }

  bool has_json() const override { return false; }

  void declare(Arguments& arguments) override {
    arguments.option("--out", "DIR", options_.out,
                     "The run to make or to resume (default: a new numbered folder)");
    arguments.count("--every", "N", every_, "Take a snapshot every N steps");
    arguments.option("--seconds", "S", seconds_, "Take a snapshot every S seconds");
    arguments.count("--keep", "N", keep_, "Keep only the newest N snapshots");
    arguments.option("--budget", "SIZE", budget_,
                     "Delete old snapshots to stay within SIZE, such as 20GB");
    arguments.option("--loop", "FILE:LINE", options_.loop,
                     "The training loop (default: found automatically)");
    arguments.flag("--portable", options_.portable,
                   "Use kernels that give PyTorch the same bits on every CPU");
    arguments.words_after_dashes(program_);
  }

  Result run() override {
    if (every_ && seconds_) throw Error("choose one of --every and --seconds");
    options_.command = program_.words;
    options_.cadence = {.every = positive("--every", every_),
                        .seconds = seconds_ ? parse_seconds(*seconds_) : 0,
                        .keep = positive("--keep", keep_),
                        .budget = budget_ ? parse_budget(*budget_) : 0};
    become(debug::prepare_record(options_));
  }

 private:
  debug::RecordCommandOptions options_;
  debug::ProgramCommand program_;
  std::optional<int64_t> every_;
  std::optional<int64_t> keep_;
  std::optional<std::string> seconds_;
  std::optional<std::string> budget_;
};

}  // namespace

std::unique_ptr<Command> make_record_command() { return std::make_unique<RecordCommand>(); }

}  // namespace trainback
