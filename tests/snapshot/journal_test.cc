#include "snapshot/journal.h"

#include "snapshot/run_writer.h"
#include "tests/support/check.h"

namespace trainback::testing {
namespace {

JournalPart steps(int64_t first, int64_t end, uint64_t salt = 0) {
  JournalPart part;
  for (int64_t step = first; step < end; ++step) {
    part.steps[step] = {.data = {1, 2}, .cursor = 3, .rng = 4, .update = step + salt, .loss = 0.5};
  }
  return part;
}

TEST_CASE("the journal gives back any stretch, in little space") {
  const Scratch scratch;
  Journal journal(scratch / "journal");
  CHECK(journal.end() == 0);
  JournalPart part = steps(0, 5000);
  part.steps[300].metrics = {{"accuracy", 0.75}};
  part.steps[301].loss.reset();
  part.digests[300] = {5, 6};
  journal.write(part);
  const JournalPart read = journal.read(300, 302);
  REQUIRE(read.steps.size() == 2);
  CHECK(read.steps.at(300).update == 300);
  CHECK(read.steps.at(300).data == BatchHash{1, 2});
  CHECK(read.steps.at(300).metrics.at("accuracy") == 0.75);
  CHECK(!read.steps.at(301).loss);
  CHECK(read.digests.at(300) == Hash128{5, 6});
  CHECK(journal.end() == 5000);
  CHECK(InputFile(journal.path()).size() < 5000 * uint64_t{200});
}

TEST_CASE("a repeated step keeps what followed it, and a different one drops that") {
  const Scratch scratch;
  Journal journal(scratch / "journal");
  journal.write(steps(0, 400));
  journal.write({.digests = {{10, {}}, {300, {}}}});
  journal.write(steps(10, 20));
  CHECK(journal.end() == 400);
  journal.write(steps(10, 20, 1));
  CHECK(journal.end() == 20);
  CHECK(journal.read().digests.size() == 1);
}

TEST_CASE("a journal that is cut short or altered is an error, not a crash") {
  const Scratch scratch;
  Journal journal(scratch / "journal");
  journal.write(steps(0, 400, 0x1122334455660000));
  const std::string whole = contents_of(journal.path());
  for (size_t size = 0; size < whole.size(); size += 2048) {
    overwrite(journal.path(), whole.substr(0, size));
    CHECK_THROWS_AS(journal.read(), Damage);
  }
  overwrite(journal.path(), whole);
  flip_byte(journal.path(), whole.find("\x07\x01\x66\x55\x44"));
  CHECK_HAS(error_of([&] { journal.read(); }), "damaged at step 263");
}

TEST_CASE("a batch's hash finds the one record that changed, and none if two did") {
  const auto hash = [](std::initializer_list<std::string_view> records) {
    BatchHash result;
    size_t position = 0;
    for (const std::string_view record : records) result.add(position++, hash64(bytes_of(record)));
    return result;
  };
  const BatchHash base = hash({"a", "b", "c"});
  CHECK(base.sole_difference(hash({"a", "b", "x"}), 3) == 2);
  CHECK(base.sole_difference(hash({"x", "b", "c"}), 3) == 0);
  CHECK(!base.sole_difference(hash({"x", "b", "y"}), 3));
  CHECK(base != hash({"b", "a", "c"}));
}

TEST_CASE("a run has one writer, and is never made over other files") {
  const Scratch scratch;
  {
    const RunWriter writer = RunWriter::create(scratch / "a/b", {.client = "test"}, "seed = 1");
    CHECK_HAS(error_of([&] { RunWriter::open(scratch / "a/b"); }), "another process is recording");
    CHECK(RunFolder(scratch / "a/b").info().client == "test");
  }
  CHECK_NOTHROW(RunWriter::open(scratch / "a/b"));
  CHECK_HAS(error_of([&] { RunWriter::create(scratch / "a/b", {}, ""); }), "already holds a run");
  overwrite(scratch / "run.toml", "mine");
  CHECK_HAS(error_of([&] { RunWriter::create(scratch.path(), {}, "theirs"); }),
            "run.toml is in the way");
  CHECK(contents_of(scratch / "run.toml") == "mine");
  CHECK_NOTHROW(RunWriter::create(scratch.path(), {}, "mine"));
}

}  // namespace
}  // namespace trainback::testing
