// A run's description, and the steps that only its marker holds.
#include "snapshot/run/recording.h"
#include "snapshot/run/run_writer.h"
#include "tests/support/check.h"

namespace trainback::testing {
namespace {

// Steps 0 to 3 are in the journal, with a metric. A process that died has left `recent` in the
// marker.
void leave_marker(const Path& folder, const std::map<int64_t, JournalEntry>& recent) {
  RunWriter writer = RunWriter::create(folder, {}, "");
  JournalPart part;
  for (int64_t step = 0; step < 4; ++step)
    part.steps[step] = {.update = 1, .loss = 1, .metrics = {{"accuracy", 1}}};
  writer.write_journal(part, {});
  const std::unique_ptr<StepMarker> marker = writer.start_marker(recent.begin()->first);
  for (const auto& [step, entry] : recent) marker->complete(step, entry);
  marker->leave_at(recent.rbegin()->first + 1);
}

// For each step, 'j' if its entry is the journal's and 'm' if it is the marker's.
std::string sources_of(const JournalPart& part) {
  std::string sources;
  for (const auto& [step, entry] : part.steps) sources += entry.metrics.empty() ? 'm' : 'j';
  return sources;
}

TEST_CASE("the journal holds while the marker agrees, for a reader and for the next writer alike") {
  const JournalEntry same{.update = 1, .loss = 1};
  const std::pair<JournalEntry, std::string> kCases[] = {
      {same, "jjjjm"}, {{.update = 2, .loss = 1}, "jjmmm"}, {{.update = 1, .loss = 2}, "jjmmm"}};
  for (const auto& [second, sources] : kCases) {
    const Scratch scratch;
    leave_marker(scratch.path(), {{1, same}, {2, second}, {3, same}, {4, same}});
    const JournalPart read = Recording::open(scratch.path()).journal(0, kEndless);
    RunWriter::open(scratch.path()).absorb_marker({});
    const JournalPart written = RunFolder(scratch.path()).journal().read();
    for (const JournalPart* part : {&read, &written}) {
      CHECK(sources_of(*part) == sources);
      CHECK(part->steps.at(2).update == second.update);
      CHECK(part->steps.at(2).loss == second.loss);
    }
  }
}

TEST_CASE("control data is typed in memory, and stored under the first release's names") {
  const Facts stored{{"cpu", "any"},
                     {"folder", ""},
                     {"command", "python train.py"},
                     {"git commit", "abc"},
                     {"hash seed", "11"},
                     {"run file", "def"},
                     {"processes", "2"},
                     {"fork.parent", "runs/a"},
                     {"fork.step", "60"},
                     {"fork.digest", "12"},
                     {"fork.changes", "seed=1"},
                     {"fork.skip_records", "a:1\nb:2"},
                     {"fork.skip_steps", "70..79"}};
  const RunInfo info{
      .environment = {.facts = {{"cpu", "any"}},
                      .folder = "",
                      .command = "python train.py",
                      .git_commit = "abc",
                      .hash_seed = "11",
                      .run_file_hash = "def",
                      .processes = 2},
      .fork = ForkOrigin{"runs/a", 60, "12", {"seed=1"}, {"a:1", "b:2"}, {"70..79"}}};
  CHECK(to_facts(info.environment, info.fork) == stored);

  const Scratch scratch;
  RunWriter::create(scratch.path(), {.environment = {.facts = stored}}, "");
  const RunFolder run(scratch.path());
  CHECK(run.info().environment == info.environment);
  CHECK(run.info().fork == info.fork);
}

TEST_CASE("a stored count that is no number is damage") {
  for (const char* name : {"processes", "fork.step"}) {
    const Scratch scratch;
    const auto write_and_read = [&] {
      RunWriter::create(scratch.path(), {.environment = {.facts = {{name, "2x"}}}}, "");
      return RunFolder(scratch.path());
    };
    CHECK_THROWS_AS(write_and_read(), Damage);
  }
}

}  // namespace
}  // namespace trainback::testing
