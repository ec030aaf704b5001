#include <algorithm>
#include <cmath>
#include <set>

#include "engine/data/sources/example.h"
#include "engine/model/loss.h"
#include "tests/support/formats.h"

namespace trainback::testing {
namespace {

struct Stages : Scratch {
  std::string keys = "format = 'tfrecord'\nfiles = 'a'";

  void write(const std::vector<Feature>& values, const std::string& name = "a") {
    std::vector<std::string> payloads;
    payloads.reserve(values.size());
    for (const Feature& value : values) payloads.push_back(serialize_example({{"x", value}}));
    overwrite(path() / name, tfrecords(payloads));
  }

  void write_range(int64_t first, int64_t end, const std::string& name = "a") {
    std::vector<Feature> values;
    for (int64_t x = first; x < end; ++x) values.emplace_back(std::vector{x});
    write(values, name);
  }

  Numbers after(const std::string& stages) { return read_all(path(), keys, "x", stages + ","); }
  std::string refusal(const std::string& stages) {
    return error_of([&] { after(stages); });
  }
};

using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;

TEST_CASE_FIXTURE(Stages, "repeat, take, skip and filter mean what they mean in tf.data") {
  write_range(0, 5);
  CHECK(after("{op='skip', count=3}, {op='repeat', count=2}") == Numbers{3, 4, 3, 4});
  CHECK(after("{op='repeat'}, {op='skip', count=3}, {op='take', count=4}") == Numbers{3, 4, 0, 1});
  CHECK(after("{op='filter', field='x', values=[1, 3, 4], max=3}") == Numbers{1, 3});
  CHECK(after("{op='rescale', field='x', divide=2}, {op='filter', field='x', min=1.5}") ==
        Numbers{1.5, 2});
  CHECK_HAS(refusal("{op='take', count=0}, {op='repeat'}"), "the data has 0 records");
  CHECK_HAS(refusal("{op='filter', field='x', min=9}"), "nothing is left");
  CHECK_HAS(refusal("{op='repeat'}, {op='filter', field='x', min=9}"), "put filter before repeat");
  CHECK(Feed(path(), keys,
             "{op='filter', field='x', min=2}, {op='repeat', count=3}, {op='batch', size=2}", "x")
            .pipeline.count_batches_in_epoch() == 5);
}

TEST_CASE_FIXTURE(Stages, "a mix draws by weight") {
  write_range(0, 1, "a");
  write_range(1, 2, "b");
  keys =
      "sources = [{format='tfrecord', files='a', pipeline=[{op='repeat'}]}, {format='tfrecord', "
      "files='b', weight=3, pipeline=[{op='repeat'}]}]";
  CHECK(std::abs(std::ranges::count(after("{op='take', count=2000}"), 1) - 1500) < 70);
}

TEST_CASE_FIXTURE(Stages, "numbers are cast, normalized and encoded") {
  write({Floats{1.75F, -2.5F}});
  CHECK(after("{op='cast', field='x', dtype='int8'}") == Numbers{1, -2});
  CHECK_HAS(refusal("{op='cast', field='x', dtype='uint8'}"), "a value that fits uint8, got -2.5");
  CHECK(after("{op='normalize', field='x', mean=[0.75, 0.5], std=2}") == Numbers{0.5, -1.5});
  CHECK(after("{op='assert_shape', field='x', shape=[-1]}") == Numbers{1.75, -2.5});
  CHECK_HAS(refusal("{op='assert_shape', field='x', shape=[3]}"), "expected [3], got [2]");
  write({"dog", "cat"});
  const std::string lookup = "{op='lookup', field='x', values=['cat', 'cow', 'dog']}";
  CHECK(after(lookup + ", {op='one_hot', field='x', depth=3}") == Numbers{0, 0, 1, 1, 0, 0});
  CHECK_HAS(refusal("{op='lookup', field='x', values=['Dog']}"), "got \"dog\"");
  CHECK_HAS(
      Feed(path(), keys, lookup + ", {op='one_hot', field='x', depth=2}, {op='batch', size=1}", "x")
          .first_failure()
          .message,
      "from 0 to 1, got 2");
}

TEST_CASE_FIXTURE(Stages,
                  "images are resized, and cropped anywhere or, for validation, in the middle") {
  write(std::vector<Feature>(200, Ints{1, 2, 3, 4}));
  const std::string square = "{op='reshape', field='x', shape=[2, 2]},";
  CHECK(after("{op='take', count=1}," + square + "{op='resize', field='x', size=[1, 4]}") ==
        Numbers{2, 2.25, 2.75, 3});
  const std::string crop =
      square + "{op='random_crop', field='x', size=2, padding=1}, {op='batch', size=1}";
  Feed feed(path(), keys, crop, "x");
  std::set<Numbers> crops;
  while (crops.insert(feed.look()), !feed.pipeline.advance()) continue;
  CHECK(crops.size() == 9);
  CHECK(crops.contains({0, 0, 0, 1}));
  CHECK(crops.contains({2, 0, 4, 0}));
  CHECK(Feed(path(), keys, crop, "x", 1, Purpose::kValidation).look() == Numbers{1, 2, 3, 4});
  CHECK_HAS(refusal(square + "{op='random_crop', field='x', size=3}"), "too small to crop");
  CHECK_HAS(refusal(square + "{op='random_flip', field='x'}, {op='cache'}"), "it would freeze");
}

TEST_CASE_FIXTURE(Stages, "sequences are padded, or packed with none of their values lost") {
  write({Ints{1, 2, 3}, Ints{4}, Ints{}, Ints{5, 6, 7, 8, 9, 10, 11}});
  const std::string pad = "{op='padded_batch', field='x', size=3, length=3, value=-1}";
  CHECK(Feed(path(), keys, "{op='filter', field='x', max_length=3}," + pad, "x").rest_of_epoch() ==
        Numbers{1, 2, 3, 4, -1, -1, -1, -1, -1});
  CHECK(Feed(path(), keys, pad, "x").first_failure().records.at(0).index == 3);
  const std::string pack = "{op='pack', field='x', length=3},";
  CHECK(read_all(path(), keys, "x", pack) == Numbers{1, 2, 3, 4, 5, 6, 7, 8, 9});
  CHECK(read_all(path(), keys, "next", pack) == Numbers{2, 3, 4, 5, 6, 7, 8, 9, 10});
  const Failure row =
      Feed(path(), keys, pack + "{op='one_hot', field='x', depth=6}, {op='batch', size=1}", "x")
          .first_failure();
  CHECK(row.records.size() == 2);
  write({Ints{1, 2, 3, 4}, "text", Ints{5, 6, 7}});
  CHECK(
      Feed(path(), keys, pack + "{op='batch', size=1}", "x").first_failure().records.at(0).index ==
      1);
}

TEST_CASE_FIXTURE(Stages, "a record that a filter cannot judge fails its own step") {
  write({Ints{1}, Ints{2}, "text", Ints{3}});
  Feed feed(path(), keys, "{op='filter', field='x', min=0}, {op='batch', size=1}, {op='prefetch'}",
            "x");
  CHECK(feed.first_failure().where == "pipeline[0] filter(x)");
  CHECK(feed.pipeline.batch_in_epoch() == 2);
}

TEST_CASE_FIXTURE(Stages, "the stages before a cache run once for each record") {
  write_range(0, 6);
  int calls = 0;
  const StageType counter{"count",
                          [&](const Settings&) { return [&](Field&, StageContext&) { ++calls; }; }};
  const RunFile file = RunFile::parse(
      keys + "\npipeline = [{op='count', field='x'}, {op='cache'}, {op='batch', size=4}]", "test");
  Compute compute({1});
  Pipeline pipeline(file.settings(), file.settings(), path(), 0, Purpose::kTraining, compute,
                    {&counter, 1});
  pipeline.start(pipeline.probe(std::vector<std::string>{"x"}));
  for (; pipeline.epoch() < 3; pipeline.advance()) CHECK(!pipeline.load().failure);
  CHECK(calls == 6);
}

TEST_CASE_FIXTURE(Stages, "a stage of one's own cannot hand on what the others would misread") {
  write({Ints{1, 2, 3}});
  const auto after_own = [&](const Transform& transform) -> std::string {
    const StageType own{"own", [&](const Settings&) { return transform; }};
    const RunFile file = RunFile::parse(
        keys +
            "\npipeline = [{op='own', field='x'}, {op='cast', field='x', dtype='float64'}, "
            "{op='batch', size=1}]",
        "test");
    Compute compute({1});
    Pipeline pipeline(file.settings(), file.settings(), path(), 0, Purpose::kTraining, compute,
                      {&own, 1});
    const std::string error =
        error_of([&] { pipeline.start(pipeline.probe(std::vector<std::string>{"x"})); });
    if (error != "no error") return error;
    const Batch::Column& column = pipeline.load().columns.at(0);
    return std::string(text_of({column.data.get(), column.spec.bytes()}));
  };
  CHECK_HAS(after_own([](Field& field, StageContext&) { field.rewrite<int64_t>(9); }),
            "left x as int64[3] with 72 bytes");
  CHECK_HAS(after_own([](Field& field, StageContext&) { field.rewrite(DType::kFloat16, 3); }),
            "got float16");
  CHECK(after_own([](Field& field, StageContext&) {
          std::ranges::copy(std::vector<int8_t>{1, 2, 3}, field.rewrite<int8_t>(3).begin());
          field.bytes = field.bytes.subspan(1);
          field.shape = {2};
        }) == raw(Numbers{2, 3}));
}

TEST_CASE_FIXTURE(Stages, "a record that a filter cannot judge is not packed") {
  overwrite(path() / "a", tfrecords({serialize_example({{"x", Ints{1, 2, 3}}, {"good", Ints{1}}}),
                                     serialize_example({{"x", Ints{4, 5, 6}}})}));
  Feed feed(
      path(), keys,
      "{op='filter', field='good', min=1}, {op='pack', field='x', length=2}, {op='batch', size=1}",
      "x");
  State cursor = feed.save();
  const Failure failure = feed.first_failure();
  CHECK(failure.where == "pipeline[0] filter(good)");
  CHECK(failure.records.at(0).index == 1);

  State forged;
  for (const std::string name : {"index", "offset"}) forged.put<int64_t>("data/pack_0/" + name, {});
  forged.put<uint32_t>("data/pack_0/file", {});
  forged.put_scalar<int64_t>("data/pack_0/used", 4);
  for (const auto& [name, entry] : cursor.entries()) {
    if (!forged.entries().contains(name)) forged.add(name, entry);
  }
  CHECK_HAS(error_of([&] { feed.pipeline.restore(forged); }), "used is of no record");
}

TEST_CASE_FIXTURE(Stages, "values at the ends of their range are not changed or dropped unasked") {
  write({Floats{INFINITY}, Floats{-INFINITY}});
  CHECK(after("{op='filter', field='x', min=0}") == Numbers{INFINITY});
  CHECK(after("{op='filter', field='x', max=0}") == Numbers{-INFINITY});
  write({"ab"});
  CHECK_HAS(error_of([&] {
              Feed(path(), keys,
                   "{op='decode_raw', field='x', dtype='uint8'}, {op='padded_batch', field='x', "
                   "size=1, length=3, value=-1}",
                   "x");
            }),
            "cannot pad x with -1");
}

TEST_CASE_FIXTURE(Stages, "each of thousands of features can have a mean of its own") {
  write({Floats(3000, 2.5F)});
  std::string means;
  for (int i = 0; i < 3000; ++i) means += "0.5,";
  CHECK(after("{op='normalize', field='x', std=1, mean=[" + means + "]}") == Numbers(3000, 2));
  CHECK_HAS(refusal("{op='take', count=2.0}"), "expected a whole number, got 2.0");
}

TEST_CASE("every class is exact as a float") {
  const RunFile file = RunFile::parse("loss = 'cross_entropy'", "test");
  CHECK(Loss(file.settings(), {1 << 24}, {}).classes() == 1 << 24);
  CHECK_HAS(error_of([&] { static_cast<void>(Loss(file.settings(), {(1 << 24) + 1}, {})); }),
            "the limit is 16777216");
}

}  // namespace
}  // namespace trainback::testing
