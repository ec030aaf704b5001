#include "tools/engine_run.h"
#include "tools/opening.h"
#include "tools/processes.h"
#include "tools/program_run.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

class ResumeCommand : public Command {
 public:
  Help help() const override {
    return {"resume", "Go on with a run from its last snapshot, as if it had never stopped",
            "  trainback resume runs/a\n"
            "  trainback resume runs/a --until 2000 --data /mnt/fashion\n"
            "  trainback resume runs/fork -- python train.py --lr 0.001"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("DIR", "", folder_, "The run");
    arguments.count("--until", "T", until_, "Stop at state T, with a snapshot");
    flags_.declare(arguments);
    arguments.program(program_);
  }

  Result run() override {
    if (!program_.words.empty()) return resume_program();
    join_team();
    const RunFolder folder = open_run(folder_);
    if (folder.info().client != kEngineClient) {
      throw Error("{} was recorded by a program of its own ({}); name that after --, as in `{}`",
                  folder_, folder.info().client,
                  command_line("resume", folder_, "", {"python", "train.py"}));
    }
    std::optional<RunWriter> writer;
    if (!is_follower()) writer.emplace(RunWriter::open(folder_));
    EngineRun run(folder, flags_);
    if (!run.data_changes().empty()) {
      throw Error(
          "the data changed since this run was recorded: {}. Put the files back, give their "
          "folder with --data, or go on with the new data in a fork: {}",
          run.data_changes(),
          command_line("fork", folder_, fmt::format("--at {} --out DIR", last_saved_step(folder))));
    }
    // It was killed before its first snapshot.
    if (folder.snapshots().empty()) run.trainer().initialize(writer ? note : Notify());
    share_work(run.trainer(), run.run_file(), folder.info().data_files);
    if (!writer) return follow_leader(run.trainer(), folder_);
    if (RunInfo info = folder.info(); info.data_folder != run.data_folder()) {
      info.data_folder = run.data_folder().string();
      writer->set_info(info);
    }
    return record(std::move(*writer), run.trainer(), until_);
  }

 private:
  Result resume_program() {
    const RunFolder run = open_run(folder_);
    if (run.info().client == kEngineClient) {
      throw Error("{} was trained from a run file, and needs no command after --", folder_);
    }
    if (!flags_.words().empty()) {
      throw Error("{} is the engine's; give your program its own options after --",
                  flags_.words().front());
    }
    const std::vector<std::string> given = program_.words;
    std::ranges::replace(program_.words, "{}", folder_);
    return recording_result(record_in_program(run, program_, until_), folder_, given);
  }

  Program program_{.trains = true};
  std::string folder_;
  std::optional<int64_t> until_;
  EngineFlags flags_;
};

}  // namespace

std::unique_ptr<Command> make_resume_command() { return std::make_unique<ResumeCommand>(); }

}  // namespace trainback
