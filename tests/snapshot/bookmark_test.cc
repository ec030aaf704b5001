// A bookmark gives back its whole state, and only over the snapshot that it was made from.
#include "snapshot/run/bookmark.h"

#include "snapshot/run/run_check.h"
#include "snapshot/run/run_writer.h"
#include "snapshot/state/digest.h"
#include "tests/support/check.h"

namespace trainback::testing {
namespace {

State state_with(float rate, int64_t offset, const std::string& extra) {
  State state;
  state.put("weights", std::vector<float>(kChunkBytes, 1.5F));
  state.put_scalar("rate", rate);
  state.put_scalar("offset", offset).incidental = true;
  state.put_scalar(extra, 1.0F);
  return state;
}

struct Bookmarked : Scratch {
  RunWriter writer = RunWriter::create(path() / "run", {}, "");
  State later = state_with(0.5F, 8, "added");
  std::vector<std::string> notes;

  Bookmarked() {
    writer.add_snapshot({.step = 4, .state = state_with(1, 7, "removed")});
    writer.set_bookmark(make_bookmark(writer.folder(), 4, later));
  }

  std::optional<State> read(int64_t step) {
    const Notify notify = [&](const std::string& note) { notes.push_back(note); };
    const RunFolder& run = writer.folder();
    return read_bookmark(run, step, run.load_nearest(step, notify).value().state, notify);
  }
};

TEST_CASE_FIXTURE(Bookmarked, "a bookmark stores what differs, and reads back whole") {
  const State whole = read(4).value();
  CHECK(digest_of(whole) == digest_of(later));
  CHECK(whole.scalar<int64_t>("offset") == 8);
  CHECK(!read_snapshot(path() / "run/bookmark.tbs").state.entries().contains("changed/weights"));
}

TEST_CASE_FIXTURE(Bookmarked, "a bookmark of another or a rewritten snapshot is not used") {
  writer.add_snapshot({.step = 5, .state = state_with(1, 7, "removed")});
  CHECK(!read(5));
  writer.add_snapshot({.step = 4, .state = state_with(1, 9, "removed")});  // The same digest.
  CHECK(!read(4));
  CHECK(notes.empty());
}

TEST_CASE_FIXTURE(Bookmarked, "a damaged or forged bookmark is reported") {
  Snapshot forged = read_snapshot(path() / "run/bookmark.tbs");
  forged.state.put_scalar("changed/weights", 0.0F);
  writer.set_bookmark(forged);
  CHECK(!read(4));
  flip_byte(path() / "run/bookmark.tbs", 20);
  CHECK(!read(4));
  REQUIRE(notes.size() == 2);
  CHECK_HAS(notes.back(), "without its bookmark");
  CHECK(check_run(path() / "run").damage.at(0).file == "bookmark.tbs");
}

}  // namespace
}  // namespace trainback::testing
