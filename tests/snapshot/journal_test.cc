#include "snapshot/journal/journal.h"

#include <atomic>
#include <random>
#include <thread>

#include "snapshot/journal/journal_copy.h"
#include "snapshot/run/run_writer.h"
#include "tests/support/check.h"
#include "tests/support/disk.h"

namespace trainback::testing {
namespace {

JournalPart steps(int64_t first, int64_t end, uint64_t salt = 0) {
  JournalPart part;
  for (int64_t step = first; step < end; ++step) {
    part.steps[step] = {.data = {1, 2}, .cursor = 3, .rng = 4, .update = step + salt, .loss = 0.5};
  }
  return part;
}

std::map<int64_t, uint64_t> updates_in(const Journal& journal) {
  std::map<int64_t, uint64_t> updates;
  for (const auto& [step, entry] : journal.read().steps) updates[step] = entry.update;
  return updates;
}

TEST_CASE("a copy in segments follows a journal that grows and goes back") {
  const Scratch scratch;
  Journal source(scratch / "source.mdb");
  Journal copy(scratch / "copy.mdb");
  for (int64_t end = 600; end <= 6000; end += 600) {
    source.write(steps(end - 600, end));
    CHECK_FALSE(update_copy(source, copy, {}, false));
    CHECK(copy.end() == end);
  }
  CHECK(updates_in(copy) == updates_in(source));
  CHECK(list_folder(scratch / "copy").size() == 2);

  source.write(steps(5000, 5010, 7));
  source.write({.digests = {{5000, {1, 2}}, {5010, {3, 4}}}});
  CHECK(update_copy(source, copy, {5000}, false) == 5000);
  CHECK(updates_in(copy) == updates_in(source));
  CHECK(copy.check().digests == std::map<int64_t, Hash128>{{5000, {1, 2}}});

  for (Journal* journal : {&source, &copy}) journal->write(steps(5010, 5020));
  CHECK(list_folder(scratch / "copy").empty());
  CHECK(updates_in(copy) == updates_in(source));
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
    const std::string error = error_of([&] { journal.check(); });
    if (error == "no error")
      CHECK(journal.read().steps.size() == 400);  // Only free pages are gone.
    if (size < whole.size() / 2) CHECK_HAS(error, "is damaged");
  }
  overwrite(journal.path(), whole);
  flip_byte(journal.path(), whole.find("\x07\x01\x66\x55\x44"));
  CHECK_HAS(error_of([&] { journal.read(); }), "at step 263");

  CHECK_HAS(error_of([&] { Journal(journal.path()).write(steps(400, 401)); }), "at step 263");
  CHECK(journal.rebuild(scratch / "aside") == 399);
  CHECK(journal.read(264).steps.size() == 136);
}

TEST_CASE("whatever liblmdb makes of random writes passes the check and reads back") {
  const Scratch scratch;
  const Disk quick(scratch.path());
  Journal journal(scratch / "journal");
  std::mt19937 random(1);
  int64_t end = 0;
  for (uint64_t round = 0; round < 60; ++round) {
    const int64_t first = random() % 4 == 0 ? static_cast<int64_t>(random() % (end + 1)) : end;
    end = first + 1 + static_cast<int64_t>(random() % (round % 20 == 0 ? 12000 : 200));
    JournalPart part = steps(first, end, round << 32);
    part.steps[first].metrics[std::string(random() % 9000, 'x')] = 1;
    part.digests[end] = {round, 0};
    journal.write(part);
    CHECK(journal.check().digests.at(end).high == round);
    CHECK(journal.end() == end);
    CHECK(journal.read(first, first + 1).steps.at(first).metrics == part.steps[first].metrics);
  }
  CHECK(journal.read().steps.size() == end);
}

TEST_CASE("readers beside the writer see whole transactions") {
  const Scratch scratch;
  Journal journal(scratch / "journal");
  journal.write(steps(0, 10));
  std::atomic<bool> done = false;
  const std::jthread writer([&] {
    for (int64_t step = 10; step < 2000; step += 10) journal.write(steps(step, step + 10));
    done = true;
  });
  while (!done) {
    const Journal reader(scratch / "journal");
    reader.check();
    const JournalPart part = reader.read();
    CHECK(part.steps.size() % 10 == 0);
    CHECK(part.steps.rbegin()->second.update == part.steps.size() - 1);
  }
}

TEST_CASE("where locks do not hold, a later writer stops the earlier one") {
  const Scratch scratch;
  RunWriter earlier = RunWriter::create(scratch.path(), {}, "");
  earlier.add_snapshot({.step = 0});
  std::filesystem::remove(scratch / "writer.lock");
  RunWriter later = RunWriter::open(scratch.path());
  later.add_snapshot({.step = 1});
  CHECK_HAS(error_of([&] { earlier.add_snapshot({.step = 2}); }), "another process has begun");
  CHECK(later.folder().snapshots().size() == 2);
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
