#include "tools/demo/demo_data.h"

#include <zlib.h>

#include <memory>

#include "base/error.h"
#include "engine/data/sources/example.h"
#include "engine/data/sources/tfrecord.h"
#include "engine/rng/stream.h"

namespace trainback {
namespace {

constexpr int64_t kSide = 28;
constexpr int64_t kPixels = kSide * kSide;
constexpr int64_t kClasses = 10;
constexpr int64_t kImages = 60000;
constexpr int64_t kShards = 8;
constexpr int64_t kPlantedShard = 5;
constexpr int64_t kPlantedIndex = 4321;
constexpr std::string_view kImageFile = "train-images-idx3-ubyte.gz";
constexpr std::string_view kLabelFile = "train-labels-idx1-ubyte.gz";

constexpr std::string_view kRunFile = R"(seed = 2026
epochs = 3

[data]
format = "tfrecord"
files = "train-*.tfrecord"
pipeline = [
  { op = "shuffle_files" },
  { op = "interleave", cycle = 4 },
  { op = "shuffle", buffer = 10000 },
  { op = "decode_raw", field = "image", dtype = "uint8" },
  { op = "reshape", field = "image", shape = [28, 28, 1] },
  { op = "rescale", field = "image", divide = 255 },
  { op = "batch", size = 32 },
]

[model]
input = "image"
target = "label"
loss = "cross_entropy"
layers = [
  { type = "flatten" },
  { type = "dense", units = 512, activation = "relu" },
  { type = "dropout", rate = 0.2 },
  { type = "dense", units = 10 },
]

[optimizer]
type = "adam"
lr = 1e-3

[snapshot]
every = 500
)";

struct Images {
  std::string pixels;
  std::string labels;
};

std::string read_idx(const Path& path, unsigned header, unsigned size) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  std::string bytes(header + size, '\0');
  if (!file || gzread(file.get(), bytes.data(), header + size) != std::ssize(bytes)) {
    throw Error("{} is not the whole of Fashion-MNIST's file of that name", path.string());
  }
  return bytes.erase(0, header);
}

// Noise, in which each class is a little brighter along a line of its own.
Images generate_images() {
  Images images;
  Stream random(0, "demo");
  for (int64_t i = 0; i < kImages; ++i) {
    const auto label = static_cast<int64_t>(random.below(kClasses));
    images.labels += static_cast<char>(label);
    for (int64_t pixel = 0; pixel < kPixels; pixel += sizeof(uint32_t)) {
      const uint32_t brighter = pixel / kSide == 4 + 2 * label ? 0x20202020 : 0;
      const uint32_t four = (random.word() & 0x7F7F7F7F) + brighter;
      images.pixels += text_of(std::as_bytes(std::span(&four, 1)));
    }
  }
  return images;
}

}  // namespace

DemoData write_demo_data(const Path& folder, const Path& fashion_mnist) {
  DemoData demo{.run_file = folder / "demo.toml",
                .generated = !path_exists(fashion_mnist / kImageFile) ||
                             !path_exists(fashion_mnist / kLabelFile)};
  const Images images = demo.generated
                            ? generate_images()
                            : Images{read_idx(fashion_mnist / kImageFile, 16, kImages * kPixels),
                                     read_idx(fashion_mnist / kLabelFile, 8, kImages)};
  make_folders(folder);
  for (int64_t shard = 0; shard < kShards; ++shard) {
    const std::string name = fmt::format("train-{}-of-{}.tfrecord", shard, kShards);
    Buffer file;
    for (int64_t index = 0; index < kImages / kShards; ++index) {
      const int64_t i = shard * (kImages / kShards) + index;
      const bool planted = shard == kPlantedShard && index == kPlantedIndex;
      if (planted) demo.planted = {name, index, std::ssize(file)};
      append_tfrecord(
          file,
          bytes_of(serialize_example(
              {{"image", images.pixels.substr(i * kPixels, planted ? kPixels - kSide : kPixels)},
               {"label", std::vector<int64_t>{images.labels[i]}}})));
    }
    write_file(folder / name, file);
  }
  write_file(demo.run_file, bytes_of(kRunFile));
  return demo;
}

}  // namespace trainback
