// For random pipelines over every source: a cursor saved anywhere gives the same remaining batches.
#include <algorithm>
#include <numeric>
#include <thread>
#include <tuple>

#include "engine/data/sources/example.h"
#include "snapshot/state/digest.h"
#include "tests/support/formats.h"

namespace trainback::testing {
namespace {

using Ids = std::vector<uint8_t>;
using namespace std::string_literals;

struct Format {
  std::string keys;
  std::string field;
  std::function<void(const Path&, const Ids&)> write;
  std::string decode;
};

Members members_for(const Ids& ids, const std::string& suffix, std::string (*content)(uint8_t)) {
  Members members;
  for (const uint8_t id : ids)
    members.emplace_back(fmt::format("{:03}{}", id, suffix), content(id));
  return members;
}

// With padding, so that a few fill an LMDB page.
std::string example_of(uint8_t id) {
  return serialize_example({{"id", std::vector<int64_t>{id}},
                            {"run", std::vector<int64_t>(id % 7, id)},
                            {"pad", std::string(id * 37 % 3000, 'x')}});
}

std::string examples_of(const Ids& ids) {
  std::vector<std::string> payloads;
  for (const uint8_t id : ids) payloads.push_back(example_of(id));
  return tfrecords(payloads);
}

std::string npy_of(const Ids& ids) { return npy("|u1", fmt::format("{},", ids.size()), raw(ids)); }

std::string csv_of(const Ids& ids) {
  std::string text = "id,note\r\n";
  for (const uint8_t id : ids) text += fmt::format("{},\"two\nlines\"\r\n\r\n", id);
  return text;
}

std::string idx_of(const Ids& ids) {
  return "\0\0\x08\1\0\0\0"s + static_cast<char>(ids.size()) + raw(ids);
}

std::string tar_of(const Ids& ids) {
  return tar(members_for(ids, ".cls", [](uint8_t id) { return std::to_string(id); }));
}

void write_images(const Path& path, const Ids& ids) {
  std::filesystem::create_directories(path / "class");
  for (const auto& [name, png] :
       members_for(ids, ".png", [](uint8_t id) { return gray_png(1, 1, raw<uint8_t>({id})); }))
    overwrite(path / "class" / name, png);
}

std::vector<Format> formats() {
  std::vector<Format> all;
  const auto add = [&](const std::string& format, const std::string& field,
                       std::string (*content)(const Ids&)) {
    all.push_back({"format = " + format, field,
                   [=](const Path& path, const Ids& ids) { overwrite(path, content(ids)); }});
  };
  add("'tfrecord'", "id", examples_of);
  add("'tfrecord'", "id",
      [](const Ids& ids) { return gzipped(examples_of(ids), ids.size() % 2 == 0); });
  add("'idx'", "label", idx_of);
  add("'idx'", "label", [](const Ids& ids) { return gzipped(idx_of(ids)); });
  add("'npy'", "value", npy_of);
  add("'npy'", "id", [](const Ids& ids) {
    return stored_zip({{"id.npy", npy_of(ids)}, {"twin.npy", npy_of(ids)}});
  });
  add("'csv'", "id", csv_of);
  add("'csv'", "id", [](const Ids& ids) { return gzipped(csv_of(ids)); });
  add("'webdataset'", "cls", tar_of);
  add("'webdataset'", "cls", [](const Ids& ids) { return gzipped(tar_of(ids)); });
  add("'tokens'\ndtype = 'uint8'\nwindow = 1", "tokens",
      [](const Ids& ids) { return raw(ids) + "."; });
  all.push_back({"format = 'lmdb'", "id", [](const Path& path, const Ids& ids) {
                   write_lmdb(path, members_for(ids, "", example_of));
                 }});
  all.push_back({"format = 'images'", "image", write_images,
                 "{op='decode_image', field='image', channels=1},"});
  return all;
}

struct Dice {
  Stream random;

  int up_to(uint64_t most) { return static_cast<int>(1 + random.below(most)); }
  std::string maybe(const std::string& stage) { return random.bernoulli(0.5) ? stage + "," : ""; }
  std::string shuffle() { return maybe(fmt::format("{{op='shuffle', buffer={}}}", up_to(30))); }
  std::string batch() { return fmt::format("{{op='batch', size={}}}", 1 + up_to(9)); }

  std::string file_stages() {
    const int cycle = up_to(4);
    const std::string interleave =
        maybe(fmt::format("{{op='interleave', cycle={}, block={}}}", cycle, up_to(3)));
    return maybe("{op='shuffle_files'}") + interleave;
  }

  // Ids go on from `all`. Some files are empty, but never the last.
  void write(const Format& format, const Path& stem, Numbers& all) {
    for (int left = up_to(4); left > 0; --left) {
      Ids ids(left == 1 ? 5 + up_to(5) : up_to(10) - 1);
      std::iota(ids.begin(), ids.end(), all.size());
      all.insert(all.end(), ids.begin(), ids.end());
      format.write(fmt::format("{}{}", stem.string(), left), ids);
    }
  }
};

Numbers sorted(Numbers numbers) {
  std::ranges::sort(numbers);
  return numbers;
}

// A step in which the threads are idle long enough to gather none, some or all of the next batch.
void gather_during_step(Feed& feed, int microseconds) {
  const ThreadPool::IdleWork gathering = feed.pipeline.gather_meanwhile();
  feed.compute.pool().run(2, [&](int64_t task, int) {
    std::this_thread::sleep_for(std::chrono::microseconds(task * microseconds));
  });
}

auto next_of(Feed& feed, std::optional<int> idle_microseconds = std::nullopt) {
  const Numbers values = feed.look();
  if (idle_microseconds) gather_during_step(feed, *idle_microseconds);
  const Batch& batch = feed.pipeline.last_loaded();
  std::vector<RecordOrigin> origins;
  for (const RecordPlace& place : batch.places)
    origins.push_back(feed.pipeline.dataset().origin_of(place));
  const bool ended = feed.pipeline.advance();
  return std::tuple(values, origins, batch.data_hash, batch.cursor_hash, ended,
                    feed.pipeline.hash_streams(), feed.pipeline.just_skipped());
}

// Each resumed pipeline has its own number of threads and depth of prefetch, and gathers early.
void check_every_cursor(const Path& folder, const std::string& keys, const std::string& stages,
                        const std::string& field, Dice& dice) {
  CAPTURE(keys);
  CAPTURE(stages);
  Feed unbroken(folder, keys, stages, field);
  std::vector<State> cursors;
  std::vector<decltype(next_of(unbroken))> batches;
  while (unbroken.pipeline.epoch() < 2 && cursors.size() < 24) {
    cursors.push_back(unbroken.save());
    batches.push_back(next_of(unbroken));
  }
  for (size_t start = 0; start < cursors.size(); ++start) {
    const std::string prefetch = fmt::format(", {{op='prefetch', depth={}}}", dice.up_to(4) - 1);
    Feed resumed(folder, keys, stages + prefetch, field, dice.up_to(3));
    resumed.pipeline.restore(cursors[start]);
    REQUIRE(digest_of(resumed.save()) == digest_of(cursors[start]));
    for (size_t step = start; step < batches.size(); ++step)
      REQUIRE(next_of(resumed, step % 3 * 30) == batches[step]);
    REQUIRE(digest_of(resumed.save()) == digest_of(unbroken.save()));
  }
}

TEST_CASE("every source resumes at every batch, and yields each record once an epoch") {
  Dice dice{Stream(1, "sources")};
  for (const Format& format : formats()) {
    for (int round = 0; round < 2; ++round) {
      const Scratch scratch;
      Numbers all;
      dice.write(format, scratch / "dätä ", all);
      const std::string keys = format.keys + "\nfiles = 'dätä *'";
      std::string stages = dice.file_stages() + format.decode;
      stages += dice.maybe("{op='cache'}");
      stages += dice.shuffle();
      Feed feed(scratch.path(), keys, stages + dice.batch(), format.field);
      for (int epoch = 0; epoch < 2; ++epoch)
        CHECK_MESSAGE(sorted(feed.rest_of_epoch()) == all, keys);

      for (const std::string& stage :
           {fmt::format("{{op='filter', field='{}', min=2}}", format.field),
            "{op='skip', count=2}"s, "{op='repeat', count=2}"s, "{op='take', count=17}"s})
        stages += dice.maybe(stage);
      stages += dice.shuffle();
      stages += dice.maybe("{op='repeat'}");
      check_every_cursor(scratch.path(), keys, stages + dice.batch(), format.field, dice);
    }
  }
}

TEST_CASE("mixes and packed rows resume at every batch") {
  Dice dice{Stream(2, "mixes")};
  for (int round = 0; round < 6; ++round) {
    const Scratch scratch;
    Numbers all;
    std::string keys;
    for (const size_t chosen : {0, 1, 11}) {
      const Format format = formats()[chosen];
      dice.write(format, scratch / fmt::format("{}-", chosen), all);
      const std::string files = dice.file_stages();
      keys += fmt::format("[[sources]]\n{}\nfiles = '{}-*'\nweight = {}\npipeline = [{}]\n",
                          format.keys, chosen, chosen + 1, files + dice.shuffle());
    }
    const std::string shuffle = dice.shuffle();
    CHECK(sorted(read_all(scratch.path(), keys, "id", shuffle)) == all);
    check_every_cursor(scratch.path(), keys, shuffle + dice.batch(), "id", dice);
    std::string stages =
        fmt::format("{}{{op='pack', field='run', length={}}},", shuffle, dice.up_to(8));
    stages += dice.shuffle();
    check_every_cursor(scratch.path(), keys, stages + dice.batch(), "next", dice);
  }
}

TEST_CASE("skipping gives the batches of the data without its bad records, from any cursor") {
  Dice dice{Stream(3, "skips")};
  for (int round = 0; round < 6; ++round) {
    const Scratch scratch;
    std::string text = "id\n";
    Numbers good;
    for (int id = 0; id < 30; ++id) {
      const bool bad = id == 29 || dice.up_to(4) == 1;
      text += bad ? "oops\n" : fmt::format("{}\n", good.emplace_back(id));
    }
    overwrite(scratch / "a", text);
    const std::string keys = "format = 'csv'\nfiles = 'a'\non_bad_record = 'skip'";
    Feed feed(scratch.path(), keys, dice.batch(), "id");
    CHECK(feed.rest_of_epoch() == good);
    CHECK(feed.pipeline.skipped_count() == 30 - std::ssize(good));
    const std::string shuffle = dice.shuffle();
    check_every_cursor(scratch.path(), keys, shuffle + dice.batch(), "id", dice);
  }
}

TEST_CASE_FIXTURE(Scratch, "the order of many files is drawn again, and not saved") {
  for (int file = 0; file < 1100; ++file)
    overwrite(path() / fmt::format("{}.csv", file), fmt::format("id\n{}", file));
  const auto open = [&] {
    return Feed(path(), "format = 'csv'\nfiles = '{0..1099}.csv'",
                "{op='shuffle_files'}, {op='batch', size=400}", "id");
  };
  Feed unbroken = open();
  for (int step = 0; step < 4; ++step) unbroken.pipeline.advance();
  CHECK(!unbroken.save().entries().contains("data/files/order"));
  Feed resumed = open();
  resumed.pipeline.restore(unbroken.save());
  for (int epoch = 0; epoch < 2; ++epoch)
    CHECK(resumed.rest_of_epoch() == unbroken.rest_of_epoch());
}

TEST_CASE_FIXTURE(Scratch,
                  "a compressed file is entered by its index, and without it or with a bad one") {
  Stream random(4, "gzip");
  std::vector<std::string> payloads;
  for (int64_t id = 0; id < 900; ++id) {
    std::string noise(8000, '\0');
    for (size_t at = 0; at < noise.size(); at += 16) noise[at] = static_cast<char>(random.word());
    payloads.push_back(serialize_example({{"id", std::vector{id}}, {"noise", noise}}));
  }
  for (const bool zlib : {false, true}) {
    const std::string whole = gzipped(tfrecords(payloads), zlib);
    overwrite(path() / "a", whole);
    const Path index = path() / fmt::format("index-{}", zlib);
    const std::string keys = "format = 'tfrecord'\nfiles = 'a'";
    const std::string stages = "{op='shuffle', buffer=10}, {op='batch', size=10}";
    Feed unbroken(path(), keys, stages, "id");
    unbroken.pipeline.use_index(index, true);
    for (int step = 0; step < 80; ++step) unbroken.pipeline.advance();
    const State cursor = unbroken.save();
    const Numbers rest = unbroken.rest_of_epoch();
    const auto resumes = [&] {
      Feed resumed(path(), keys, stages, "id");
      resumed.pipeline.use_index(index, false);
      resumed.pipeline.restore(cursor);
      return !resumed.pipeline.load().failure && resumed.rest_of_epoch() == rest;
    };
    // Only a reader that jumps gets past this.
    overwrite(path() / "a", std::string(whole).replace(whole.size() / 4, 2000, 2000, '\xff'));
    CHECK(resumes());
    const Path points = index / list_folder(index).at(0);
    overwrite(points, std::string(contents_of(points).size(), 'x'));
    CHECK(!resumes());
    overwrite(path() / "a", whole);
    CHECK(resumes());
  }
}

}  // namespace
}  // namespace trainback::testing
