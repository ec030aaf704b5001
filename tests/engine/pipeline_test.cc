#include "engine/data/pipeline.h"

#include <mutex>
#include <numeric>
#include <set>

#include "engine/config/run_file.h"
#include "snapshot/state/digest.h"
#include "tests/support/check.h"
#include "tests/support/images.h"

namespace trainback::testing {
namespace {

using Ids = std::vector<int64_t>;

// Record j of file i has the id 10 i + j.
void write_ids(const Path& folder, const std::vector<int>& lengths) {
  for (size_t file = 0; file < lengths.size(); ++file) {
    std::vector<Features> examples;
    for (int64_t index = 0; index < lengths[file]; ++index) {
      examples.push_back(
          {{"id", Ids{10 * static_cast<int64_t>(file) + index}}, {"pair", Ids{0, 1}}});
    }
    write_examples(folder / fmt::format("{:02}.data", file), examples);
  }
}

// A random stage that notes its first draw for each record, and changes nothing.
struct Draws {
  std::mutex mutex;
  std::multiset<std::pair<int64_t, uint64_t>> noted;  // With the record's id.

  StageType type() {
    const Transform note = [this](Field& id, StageContext& context) {
      const std::lock_guard lock(mutex);
      noted.emplace(load<int64_t>(id.bytes.data()), context.random.below(UINT64_MAX));
    };
    return {.name = "draw", .make = [note](const Settings&) { return note; }, .random = true};
  }
};

struct Reading {
  Draws draws;
  RunFile file;
  Compute compute;
  Pipeline pipeline;

  Reading(const Path& folder, const std::string& stages, const std::string& field = "id",
          int threads = 1, const std::string& format = "format = 'tfrecord'",
          Purpose purpose = Purpose::kTraining)
      : file(RunFile::parse(fmt::format("{}\nfiles = '*.data'\npipeline = [{}]", format, stages),
                            "test")),
        compute({threads}),
        pipeline(file.settings(), file.settings(), folder, 42, purpose, compute,
                 std::vector{draws.type()}) {
    pipeline.start(pipeline.probe(std::vector{field}));
    draws.noted.clear();
  }

  Ids look() {
    const Batch& batch = pipeline.load();
    REQUIRE(!batch.failure);
    const auto* values = reinterpret_cast<const int64_t*>(batch.columns[0].data.get());
    return {values, values + batch.rows() * element_count(batch.columns[0].spec.shape)};
  }

  Ids rest_of_epoch() {
    Ids ids;
    do {
      std::ranges::copy(look(), std::back_inserter(ids));
    } while (!pipeline.advance());
    return ids;
  }

  State save() const {
    State state;
    pipeline.save(state);
    return state;
  }

  Failure first_failure() {
    while (!pipeline.load().failure) REQUIRE(!pipeline.advance());
    return pipeline.last_loaded().failure.value();
  }
};

// Restores a fresh pipeline at every batch of two epochs, and compares all that follows.
void check_resumes_everywhere(const Path& folder, const std::string& stages, int threads) {
  CAPTURE(stages);
  Reading unbroken(folder, stages);
  std::vector<State> states;
  std::vector<Ids> batches;
  while (unbroken.pipeline.epoch() < 2) {
    states.push_back(unbroken.save());
    batches.push_back(unbroken.look());
    unbroken.pipeline.advance();
  }
  for (size_t start = 0; start < states.size(); ++start) {
    Reading resumed(folder, stages, "id", threads);
    resumed.pipeline.restore(states[start]);
    REQUIRE(digest_of(resumed.save()) == digest_of(states[start]));
    for (size_t step = start; step < batches.size(); ++step, resumed.pipeline.advance()) {
      REQUIRE(resumed.look() == batches[step]);
    }
    REQUIRE(digest_of(resumed.save()) == digest_of(unbroken.save()));
  }
}

Ids sorted(Ids ids) {
  std::ranges::sort(ids);
  return ids;
}

TEST_CASE_FIXTURE(Scratch, "interleave takes turns as tf.data does") {
  write_ids(path(), {1, 4, 3, 2});
  CHECK(Reading(path(), "{op='interleave', cycle=2, block=2}, {op='batch', size=3}")
            .rest_of_epoch() == Ids{0, 10, 11, 20, 21, 12, 13, 22, 30, 31});
  CHECK(Reading(path(), "{op='batch', size=4, drop_remainder=true}").rest_of_epoch() ==
        Ids{0, 10, 11, 12, 13, 20, 21, 22});
}

TEST_CASE("random pipelines resume at every batch, and yield each record once an epoch") {
  Stream random(4, "pipelines");
  for (int round = 0; round < 25; ++round) {
    const Scratch scratch;
    const auto up_to = [&](uint64_t bound) { return static_cast<int>(1 + random.below(bound)); };
    std::vector<int> lengths(up_to(6));
    for (int& length : lengths) length = up_to(10) - 1;
    lengths.push_back(up_to(9));
    write_ids(scratch.path(), lengths);
    std::string stages = random.bernoulli(0.7) ? "{op='shuffle_files'}," : "";
    if (random.bernoulli(0.7))
      stages += fmt::format("{{op='interleave', cycle={}, block={}}},", up_to(5), up_to(3));
    for (int shuffles = up_to(3); shuffles > 1; --shuffles)
      stages += fmt::format("{{op='shuffle', buffer={}}},", up_to(40));
    stages += fmt::format("{{op='batch', size={}}}", up_to(12));
    check_resumes_everywhere(scratch.path(), stages, up_to(3));
    const Ids all = Reading(scratch.path(), "{op='batch', size=1}").rest_of_epoch();
    Reading reading(scratch.path(), stages);
    for (int epoch = 0; epoch < 2; ++epoch) CHECK(sorted(reading.rest_of_epoch()) == all);
  }
}

TEST_CASE_FIXTURE(Scratch,
                  "a step that fails after early gathering has no cursor until a restore") {
  write_ids(path(), {12});
  Reading reading(path(), "{op='shuffle', buffer=4}, {op='batch', size=3}", "id", 2);
  const State start = reading.save();
  const Ids all = reading.rest_of_epoch();
  reading.look();
  {
    const ThreadPool::IdleWork gathering = reading.pipeline.gather_meanwhile();
    reading.compute.pool().run(
        2, [](int64_t task, int) { std::this_thread::sleep_for(std::chrono::milliseconds(task)); });
  }
  CHECK_HAS(error_of([&] { reading.save(); }), "no state to save");
  reading.pipeline.restore(start);
  CHECK(digest_of(reading.save()) == digest_of(start));
  CHECK(reading.rest_of_epoch() == all);
}

TEST_CASE_FIXTURE(Scratch, "a buffer larger or smaller than the data resumes through its drain") {
  write_ids(path(), {12});
  check_resumes_everywhere(path(), "{op='shuffle', buffer=1000}, {op='batch', size=1}", 1);
  write_ids(path(), {500});
  check_resumes_everywhere(path(), "{op='shuffle', buffer=100}, {op='batch', size=32}", 2);
}

TEST_CASE_FIXTURE(Scratch, "each epoch has its own order, and validation has the files' own") {
  write_ids(path(), {9, 9, 9, 9, 9, 9, 9, 9});
  for (const std::string stage : {"{op='shuffle_files'}", "{op='shuffle', buffer=20}"}) {
    const std::string stages = stage + ", {op='batch', size=7, drop_remainder=true}";
    Reading reading(path(), stages);
    const Ids first = reading.rest_of_epoch();
    CHECK(first != sorted(first));
    CHECK(first != reading.rest_of_epoch());
    const Ids validation =
        Reading(path(), stages, "id", 1, "format = 'tfrecord'", Purpose::kValidation)
            .rest_of_epoch();
    CHECK(validation == sorted(validation));
    CHECK(validation.size() == 72);
  }
}

TEST_CASE_FIXTURE(
    Scratch, "a random flip follows the record's place in the stream, not its batch or thread") {
  write_ids(path(), {200});
  const std::string stages =
      "{op='reshape', field='pair', shape=[1, -1]}, {op='random_flip', field='pair'}, ";
  Reading one(path(), stages + "{op='batch', size=3}", "pair", 1);
  const Ids flipped = one.rest_of_epoch();
  CHECK(flipped == Reading(path(), stages + "{op='batch', size=64}", "pair", 4).rest_of_epoch());
  CHECK(flipped != one.rest_of_epoch());
  int64_t mirrored = 0;
  for (size_t i = 0; i < flipped.size(); i += 2) mirrored += flipped[i];
  CHECK(std::abs(mirrored - 100) < 25);
  CHECK(std::reduce(flipped.begin(), flipped.end()) == 200);
}

TEST_CASE_FIXTURE(Scratch, "no two records share random numbers, on any number of threads") {
  write_ids(path(), {10, 10, 10, 10});
  const std::string stages =
      "{op='shuffle', buffer=9}, {op='draw', field='id'}, {op='batch', size=8}";
  Reading alone(path(), stages);
  Reading shared(path(), stages + ", {op='prefetch', depth=4}", "id", 4);
  for (int epoch = 0; epoch < 2; ++epoch) CHECK(alone.rest_of_epoch() == shared.rest_of_epoch());
  CHECK(alone.draws.noted == shared.draws.noted);
  std::set<uint64_t> distinct;
  for (const auto& [id, draw] : alone.draws.noted) distinct.insert(draw);
  CHECK(distinct.size() == 80);
}

TEST_CASE_FIXTURE(
    Scratch, "saved with 4 threads and a full prefetch, a cursor goes on with the next batch") {
  write_ids(path(), {10, 10, 10, 10});
  const std::string stages =
      "{op='interleave', cycle=4}, {op='draw', field='id'}, {op='batch', size=4}";
  Reading ahead(path(), stages + ", {op='prefetch', depth=64}", "id", 4);
  for (int step = 0; step < 5; ++step, ahead.pipeline.advance()) ahead.look();
  ahead.draws.noted.clear();
  Reading resumed(path(), stages);
  resumed.pipeline.restore(ahead.save());
  const Ids rest = resumed.rest_of_epoch();
  CHECK(Ids(rest.begin(), rest.begin() + 4) == Ids{5, 15, 25, 35});
  CHECK(rest == ahead.rest_of_epoch());
  CHECK(resumed.draws.noted == ahead.draws.noted);
}

TEST_CASE_FIXTURE(Scratch,
                  "a resume, early or late, neither reads nor decodes a record that was used") {
  const std::string stages = "{op='draw', field='id'}, {op='batch', size=2}";
  for (const int steps : {10, 2000}) {
    write_ids(path(), {4100});
    Reading unbroken(path(), stages);
    for (int step = 0; step < steps; ++step) unbroken.pipeline.advance();
    Reading resumed(path(), stages);
    const Path file = path() / "00.data";
    const int64_t used = offset_of(file, 2 * steps);
    overwrite(file, contents_of(file).replace(0, used, used, 'x'));
    resumed.pipeline.restore(unbroken.save());
    CHECK(resumed.look() == Ids{2 * int64_t{steps}, 2 * steps + 1});
    CHECK(resumed.draws.noted.size() == 2);
  }
}

TEST_CASE_FIXTURE(Scratch, "a flipped byte or a cut anywhere in a record blames that record") {
  write_ids(path(), {5, 5});
  const Path file = path() / "01.data";
  const std::string whole = contents_of(file);
  const int64_t offset = offset_of(file, 3);
  const int64_t end = offset_of(file, 4);
  for (int64_t at = offset; at < end; ++at) {
    for (const bool cut : {false, true}) {
      overwrite(file, cut ? whole.substr(0, std::max(at, offset + 1)) : whole);
      if (!cut) flip_byte(file, at);
      Reading reading(path(), "{op='shuffle', buffer=4}, {op='batch', size=2}");
      const Failure failure = reading.first_failure();
      CHECK(failure.kind == FailureKind::kData);
      CHECK(failure.records == std::vector<RecordOrigin>{{"01.data", 3, offset}});
      CHECK_HAS(failure.message, cut ? "ends within the record" : "corrupt");
      reading.pipeline.restore(reading.save());  // Now it has to be fetched by its offset.
      CHECK(reading.first_failure() == failure);
    }
  }
}

TEST_CASE_FIXTURE(Scratch, "the odd record is blamed even when it comes first") {
  const auto failure_with = [&](const Features& odd) {
    write_examples(path() / "0.data", {odd, {{"id", Ids{1}}}, {{"id", Ids{2}}}});
    const Failure failure = Reading(path(), "{op='batch', size=3}").first_failure();
    CHECK(failure.records == std::vector<RecordOrigin>{{"0.data", 0, 0}});
    return fmt::format("{} {}: {}", name_of(failure.kind), failure.where, failure.message);
  };
  CHECK(
      failure_with({{"id", Ids{1, 2}}}) ==
      "shape pipeline[0] batch: id is not as in the other records: expected int64[], got int64[2]");
  CHECK_HAS(failure_with({{"id", std::vector{1.0F}}}), "expected int64[], got float32[]");
  CHECK_HAS(failure_with({{"name", "x"}}),
            "data pipeline[0] batch: a field is missing: expected a field \"id\", got only name");
}

TEST_CASE_FIXTURE(Scratch, "a token file is cut into windows, with the next token as the target") {
  const Ids tokens{0, 1, 2, 3, 4, 5, 6, 7, 8};
  overwrite(path() / "0.data", text_of(std::as_bytes(std::span(tokens))));
  const std::string format = "format = 'tokens'\ndtype = 'int64'\nwindow = 3";
  CHECK(Reading(path(), "{op='batch', size=2}", "tokens", 1, format).rest_of_epoch() ==
        Ids{0, 1, 2, 3, 4, 5});
  CHECK(Reading(path(), "{op='batch', size=2}", "next", 1, format).rest_of_epoch() ==
        Ids{1, 2, 3, 4, 5, 6});
}

TEST_CASE_FIXTURE(Scratch, "a cursor that names a file which is not there is refused") {
  write_ids(path(), {3, 3});
  Reading reading(path(), "{op='batch', size=4}");
  const State state = reading.save();
  State forged;
  for (const auto& [name, entry] : state.entries()) {
    if (name != "data/next_batch/file") forged.add(name, entry);
  }
  forged.put<uint32_t>("data/next_batch/file", {0, 0, 0, 2});
  CHECK_HAS(error_of([&] { reading.pipeline.restore(forged); }),
            "names a record that this dataset cannot have");
}

}  // namespace
}  // namespace trainback::testing
