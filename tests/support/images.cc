#include "tests/support/images.h"

#include "engine/data/sources/tfrecord.h"
#include "engine/rng/stream.h"
#include "tests/support/check.h"

namespace trainback::testing {
namespace {

constexpr std::string_view kRunFile = R"(seed = 11
epochs = 3

[data]
format = "tfrecord"
files = "train-*.tfrecord"
pipeline = [
  { op = "shuffle_files" },
  { op = "interleave", cycle = 2 },
  { op = "shuffle", buffer = 50 },
  { op = "decode_raw", field = "image", dtype = "uint8" },
  { op = "reshape", field = "image", shape = [6, 6, 1] },
  { op = "rescale", field = "image", divide = 255 },
  { op = "batch", size = 16 },
]

[validation]
files = "test.tfrecord"

[model]
input = "image"
target = "label"
loss = "cross_entropy"
layers = [
  { type = "flatten" },
  { type = "dense", name = "hidden", units = 24, activation = "relu" },
  { type = "dropout", rate = 0.1 },
  { type = "dense", name = "logits", units = 4 },
]

[optimizer]
type = "adam"
lr = 0.02

[snapshot]
every = 10
)";

// The label is the line that is bright.
Features make_image(Stream& random) {
  const auto label = static_cast<int64_t>(random.below(4));
  std::string image(36, '\0');
  for (int64_t i = 0; i < 36; ++i)
    image[i] = static_cast<char>(random.below(128) + (i / 6 == label ? 127 : 0));
  return {{"image", image}, {"label", std::vector{label}}};
}

}  // namespace

void write_examples(const Path& file, const std::vector<Features>& examples) {
  Buffer bytes;
  for (const Features& features : examples)
    append_tfrecord(bytes, bytes_of(serialize_example(features)));
  overwrite(file, text_of(bytes));
}

Path write_image_run(const Path& folder, const Tamper& tamper) {
  std::filesystem::create_directories(folder);
  Stream random(3, "images");
  for (int shard = 0; shard <= kShards; ++shard) {
    std::vector<Features> examples;
    for (int index = 0; index < kRecordsInShard; ++index) {
      examples.push_back(make_image(random));
      if (tamper) tamper(shard, index, examples.back());
    }
    write_examples(
        folder / (shard < kShards ? fmt::format("train-{}.tfrecord", shard) : "test.tfrecord"),
        examples);
  }
  overwrite(folder / "run.toml", kRunFile);
  return folder / "run.toml";
}

Path write_padded_run(const Path& folder) {
  std::vector<Features> examples;
  for (int64_t i = 0; i < 12; ++i) {
    std::vector<int64_t> tags{0, 1, 1, 1};
    tags.resize(i % 5);
    examples.push_back({{"ids", std::vector{i, i % 3, i % 2, i}}, {"tags", tags}});
  }
  write_examples(folder / "tags.tfrecord", examples);
  write_file(folder / "tags.toml", bytes_of(R"(epochs = 3
[data]
format = "tfrecord"
files = "tags.tfrecord"
pipeline = [{ op = "padded_batch", field = "tags", length = 4, size = 5 }]
[model]
input = "ids"
target = "tags"
loss = "cross_entropy"
layers = [
  { type = "embedding", vocabulary = 12, width = 3 },
  { type = "dense", name = "last", units = 2, init = { type = "constant", value = 0 } },
]
[optimizer]
type = "sgd"
lr = 1
)"));
  return folder / "tags.toml";
}

int64_t offset_of(const Path& file, int index) {
  const std::string contents = contents_of(file);
  int64_t offset = 0;
  for (int i = 0; i < index; ++i) offset += 16 + load<int64_t>(&bytes_of(contents)[offset]);
  return offset;
}

}  // namespace trainback::testing
