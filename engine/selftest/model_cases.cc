#include <array>

#include "engine/data/sources/example.h"
#include "engine/data/sources/tfrecord.h"
#include "engine/selftest/selftest.h"
#include "engine/train/trainer.h"
#include "snapshot/state/digest.h"

namespace trainback {
namespace {

constexpr std::string_view kImages = R"(
[data]
format = "tfrecord"
files = "images-*"
pipeline = [
  { op = "shuffle_files" }, { op = "interleave", cycle = 2 }, { op = "shuffle", buffer = 9 },
  { op = "decode_raw", field = "image", dtype = "uint8" },
  { op = "reshape", field = "image", shape = [10, 9, 2] },
  { op = "rescale", field = "image", divide = 255 },
  { op = "random_flip", field = "image" }, { op = "batch", size = 13 },
]
)";

constexpr std::string_view kText = R"(
[data]
format = "tokens"
files = "text"
dtype = "uint8"
window = 37
pipeline = [{ op = "shuffle", buffer = 5 }, { op = "batch", size = 3, drop_remainder = true }]
)";

struct ModelCase {
  std::string_view name;
  std::string_view settings;
  std::string_view data;
};

constexpr std::array<ModelCase, 5> kModels{{
    {"mlp", R"(
optimizer = { type = "adam", lr = 0.01 }
model = { input = "image", target = "label", loss = "cross_entropy", layers = [
  { type = "flatten" }, { type = "dense", units = 21, activation = "relu" },
  { type = "dropout", rate = 0.25 }, { type = "dense", units = 5 }] })",
     kImages},
    {"cnn", R"(
shards = 3
optimizer = { type = "sgd", lr = 0.05, momentum = 0.9, weight_decay = 0.001, average = 0.9 }
model = { input = "image", target = "label", loss = "cross_entropy", layers = [
  { type = "conv2d", filters = 6, kernel = 3, padding = 1, init = "he", activation = "relu" },
  { type = "max_pool", size = 2 },
  { type = "residual", layers = [{ type = "conv2d", filters = 6, kernel = 3, padding = "same" },
                                 { type = "batch_norm", activation = "silu" }] },
  { type = "conv2d", filters = 7, kernel = 2, stride = 2 }, { type = "avg_pool", size = 2 },
  { type = "flatten" }, { type = "dense", units = 5 }] })",
     kImages},
    {"transformer", R"(
optimizer = { type = "adamw", lr = 0.01, clip_norm = 0.5, schedule = { type = "cosine", warmup = 2 } }
model = { input = "tokens", target = "next", loss = "cross_entropy", layers = [
  { type = "embedding", vocabulary = 19, width = 12, positions = 37 },
  { type = "transformer", heads = 2, causal = true, dropout = 0.1 },
  { type = "attention", heads = 3 }, { type = "layer_norm" }, { type = "dense", units = 19 }] })",
     kText},
    {"regression", R"(
optimizer = { type = "sgd", lr = 0.1, momentum = 0.5, nesterov = true, schedule = "linear" }
model = { input = "image", target = "scores", loss = "mean_squared_error", layers = [
  { type = "flatten" }, { type = "dense", units = 9, activation = "tanh", frozen = true },
  { type = "dense", units = 3, activation = "softmax" }] })",
     kImages},
    {"tagging", R"(
optimizer = { type = "adam", lr = 0.01, schedule = { type = "step", every = 2, factor = 0.5 } }
model = { input = "image", target = "scores", loss = "binary_cross_entropy", layers = [
  { type = "flatten" }, { type = "dense", units = 9, activation = "sigmoid" },
  { type = "dense", units = 3, init = "truncated_normal" }] })",
     kImages},
}};

void write_data(const Path& folder) {
  Stream random(2, "selftest");
  const auto bytes = [&](size_t count, uint64_t bound) {
    std::string text(count, '\0');
    for (char& byte : text) byte = static_cast<char>(random.below(bound));
    return text;
  };
  write_file(folder / "text", bytes_of(bytes(400, 19)));
  for (int shard = 0; shard < 3; ++shard) {
    Buffer file;
    for (int record = 0; record < 10 + shard; ++record) {
      append_tfrecord(
          file,
          bytes_of(serialize_example(
              {{"image", bytes(180, 256)},
               {"label", std::vector{static_cast<int64_t>(random.below(5))}},
               {"scores", std::vector{random.uniform(), random.uniform(), random.uniform()}}})));
    }
    write_file(folder / fmt::format("images-{}", shard), file);
  }
}

Hash128 train(const ModelCase& model, const Path& folder, const ComputeOptions& options) {
  const std::string text = fmt::format("seed = 7\nsteps = 5{}{}", model.settings, model.data);
  Trainer trainer(RunFile::parse(text, "selftest"), folder, {options});
  trainer.initialize();
  Buffer journal;
  while (!trainer.finished()) {
    const StepReport report = trainer.step();
    if (report.failure) break;
    const JournalEntry& entry = report.entry;
    for (const uint64_t hash :
         {entry.data.sum, entry.data.weighted, entry.cursor, entry.rng, entry.update})
      append(journal, hash);
    append(journal, entry.loss.value_or(0));
  }
  append(journal, digest_of(trainer.capture()));
  return hash128(journal);
}

}  // namespace

std::vector<SelftestCase> model_cases(const Path& folder) {
  {
    const StandardFloatMode mode;
    write_data(folder);
  }
  std::vector<SelftestCase> cases;
  cases.reserve(kModels.size());
  for (const ModelCase& model : kModels) {
    cases.push_back(
        {fmt::format("models/{}", model.name), [&model, folder](const ComputeOptions& options) {
           return train(model, folder, options);
         }});
  }
  return cases;
}

}  // namespace trainback
