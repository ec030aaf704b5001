// A fault at every single file operation of a short run.
#include "tests/support/disk.h"

#include <algorithm>
#include <atomic>
#include <set>

#include "engine/train/trainer.h"
#include "replay/record/recorder.h"
#include "replay/verify/replayer.h"
#include "snapshot/run/run_check.h"
#include "tests/support/check.h"
#include "tests/support/images.h"

namespace trainback::testing {
namespace {

// Mostly frozen, so that its snapshots lean on the first, and with some of them thinned out.
struct ShortRun : Scratch {
  static constexpr int64_t kSteps = 8;

  RunFile run_file = RunFile::load(
      write_image_run(path() / "data"),
      std::vector<std::string>{"steps=8", "model.layers.1.units=1500", "model.layers.1.frozen=true",
                               "snapshot.every=2", "snapshot.keep=2"});
  Trainer trainer{run_file, path() / "data", {.compute = {.threads = 1}}};
  State start = (trainer.initialize(), trainer.capture());
  Path disk = path() / "disk";
  Path run = disk / "run";
  std::atomic<int64_t> promised{-1};  // The last state that was reported as saved.
  std::optional<Hash128> unbroken;

  ShortRun() {
    replace_folder(disk, {});
    unbroken = record();
    REQUIRE(unbroken);
    REQUIRE(RunFolder(run).snapshots().size() == 3);
    REQUIRE(read_snapshot_summary(RunFolder(run).snapshot_file(kSteps)).bases ==
            std::vector<int64_t>{0});
  }

  std::optional<Hash128> record() {
    promised = -1;
    trainer.restore(start);
    Recorder recorder(
        RunFolder::holds_run(run) ? RunWriter::open(run) : RunWriter::create(run, {}, "seed = 1"),
        trainer, {.cadence = trainer.cadence()});
    while (!trainer.finished()) {
      recorder.begin_step({}, {});
      recorder.report(trainer.step());
      if (recorder.step() != 4) continue;
      recorder.save_now();
      promised = 4;
    }
    const Outcome outcome = recorder.finish();
    promised = kSteps;
    return outcome.digest;
  }

  void check_nothing_lost(int64_t saved) {
    const Disk quick(disk);
    if (saved >= 0 || RunFolder::holds_run(run)) {
      const RunCheck found = check_run(run);
      for (const DamagedFile& damaged : found.damage) FAIL_CHECK(damaged.message);
      CHECK((found.whole.empty() ? -1 : found.whole.rbegin()->first) >= saved);
    }
    CHECK(record() == unbroken);
    CHECK(check_run(run).damage.empty());
    CHECK(RunFolder(run).journal().read().steps.size() == kSteps);
  }

  // Records once for each operation, with `fault` from that one on. Returns the errors.
  std::vector<std::string> fail_each(const std::function<DiskFault(DiskCall, bool first)>& fault) {
    std::vector<std::string> errors;
    for (int chosen = 0, count = 1; chosen < count; ++chosen) {
      CAPTURE(chosen);
      replace_folder(disk, {});
      count = 0;
      {
        const Disk faulty(disk, [&](DiskCall call, Disk&) {
          ++count;
          return count > chosen ? fault(call, count == chosen + 1) : DiskFault{};
        });
        const std::string error = error_of([&] { CHECK(record() == unbroken); });
        if (error != "no error") errors.push_back(error);
      }
      count += !errors.empty() && promised < kSteps ? 1 : 0;  // It stopped short of the last.
      check_nothing_lost(promised);
    }
    return errors;
  }
};

TEST_CASE_FIXTURE(ShortRun, "a power cut at any file operation loses nothing that was saved") {
  std::map<FolderImage, int64_t> images;
  int operations = 0;
  const auto cut_power = [&](DiskCall, Disk& watched) {
    using enum Unsynced;
    ++operations;
    const int64_t saved = promised;
    for (const auto& [names, contents] :
         {std::pair(kLost, kLost), {kKept, kLost}, {kKept, kKept}, {kSome, kSome}}) {
      images[watched.after_power_cut(names, contents)] = saved;
    }
    return DiskFault{};
  };
  replace_folder(disk, {});
  {
    Disk watched(disk, cut_power);
    record();
    cut_power({}, watched);
  }
  MESSAGE(operations, " operations, ", images.size(), " different disks");
  CHECK(operations > 80);
  for (const auto& image : images) {
    replace_folder(disk, image.first);
    check_nothing_lost(image.second);
  }
}

TEST_CASE_FIXTURE(ShortRun,
                  "a failed write, sync, rename or close is an error that names the file") {
  const auto errors = fail_each([](DiskCall, bool first) { return DiskFault{first ? EIO : 0}; });
  CHECK(errors.size() > 40);
  for (const std::string& error : errors) {
    CHECK_HAS(error, disk.string());
    CHECK_HAS(error, "Input/output error");
  }
}

TEST_CASE_FIXTURE(ShortRun, "a disk that stays full says so, and costs no state that was saved") {
  const auto errors = fail_each([](DiskCall call, bool first) {
    if (first && call == DiskCall::kWrite) return DiskFault{.short_write = true};
    return DiskFault{call == DiskCall::kRemove ? 0 : ENOSPC};
  });
  CHECK(errors.size() > 80);
  for (const std::string& error : errors) CHECK_HAS(error, "the disk is full");
}

TEST_CASE_FIXTURE(ShortRun,
                  "a run thins out its snapshots as the disk fills, and so does a restart") {
  const auto record_with_room_for = [&](int64_t snapshots, int64_t until) {
    std::string notes;
    const Disk small(disk, [&](DiskCall call, Disk&) {
      const bool full = std::ranges::count_if(list_folder(run / "snapshots"), [](const auto& name) {
                          return name.find("thinned") == std::string::npos;
                        }) > snapshots;
      return DiskFault{full && call == DiskCall::kWrite ? ENOSPC : 0};
    });
    trainer.restore(start);
    Recorder recorder(
        RunFolder::holds_run(run) ? RunWriter::open(run) : RunWriter::create(run, {}, ""), trainer,
        {.cadence = {.every = 1}, .until = until, .notify = [&](const auto& note) {
           notes += note;
         }});
    const Outcome outcome = drive(recorder, trainer);
    CHECK_HAS(notes, "is nearly full, so old snapshots are thinned out");
    return outcome;
  };
  replace_folder(disk, {});
  CHECK(record_with_room_for(5, 6).step == 6);
  CHECK(RunFolder(run).snapshots().size() == 5);
  CHECK(record_with_room_for(3, kSteps).digest == unbroken);
  CHECK(RunFolder(run).snapshots().size() == 3);
  CHECK(check_run(run).damage.empty());
}

TEST_CASE_FIXTURE(ShortRun, "a short write, or a rename whose answer was lost, is no error") {
  const auto errors = fail_each([](DiskCall call, bool first) {
    return call == DiskCall::kRename ? DiskFault{.error = first ? ENOENT : 0, .done_anyway = true}
                                     : DiskFault{.short_write = first};
  });
  for (const std::string& error : errors) FAIL_CHECK(error);
}

TEST_CASE_FIXTURE(Scratch, "a power cut does not bring back a failure that the run got past") {
  Disk watched(path());
  RunWriter writer = RunWriter::create(path() / "run", {}, "");
  writer.set_failure({});
  const auto survives = [&] {
    return watched.after_power_cut(Unsynced::kLost, Unsynced::kLost).contains("run/failure.info");
  };
  CHECK(survives());
  writer.clear_failure();
  CHECK(!survives());
}

}  // namespace
}  // namespace trainback::testing
