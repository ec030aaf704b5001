// The CUDA back end, emulated, against the CPU.
#include <numeric>
#include <utility>

#include "engine/cuda/cuda.h"
#include "engine/selftest/selftest.h"
#include "engine/train/trainer.h"
#include "snapshot/state/digest.h"
#include "tests/emulator/emulator.h"
#include "tests/support/check.h"
#include "tests/support/images.h"

namespace trainback::testing {
namespace {

using Changes = std::vector<std::string>;

const ComputeOptions kCpu{.threads = 1};
const ComputeOptions kCuda{.threads = 1, .open_device = open_cuda};

const Changes kCnn{
    "model.layers=[{type='conv2d', filters=3, kernel=3, padding=1}, {type='batch_norm', "
    "activation='relu'}, {type='max_pool', size=2}, {type='conv2d', filters=5, kernel=2}, "
    "{type='flatten'}, {type='dropout', rate=0.5}, {type='dense', units=4}]",
    "optimizer={type='sgd', lr=0.05, momentum=0.9, average=0.9}"};

constexpr std::string_view kGpt = R"(
steps = 10
data = { format = "tokens", files = "text", dtype = "uint8", window = 35, pipeline = [
  { op = "shuffle", buffer = 5 }, { op = "batch", size = 3, drop_remainder = true }] }
optimizer = { type = "adamw", lr = 0.01, clip_norm = 1, schedule = { type = "cosine", warmup = 2 } }
model = { input = "tokens", target = "next", loss = "cross_entropy", layers = [
  { type = "embedding", vocabulary = 128, width = 12, positions = 35 },
  { type = "transformer", blocks = 2, heads = 2, causal = true, dropout = 0.1 },
  { type = "layer_norm" }, { type = "dense", units = 128 }] }
)";

struct Emulated : Scratch {
  Path images = write_image_run(path());

  ~Emulated() {
    emulator::machine = {};
    CHECK(emulator::live_objects() == 0);
  }

  std::unique_ptr<Trainer> start(const Path& run_file, const Changes& changes,
                                 const ComputeOptions& options) const {
    auto trainer = std::make_unique<Trainer>(RunFile::load(run_file, changes), path(),
                                             TrainerOptions{options});
    trainer->initialize();
    return trainer;
  }

  void compare(const Path& run_file, Changes changes, int shards, int steps) const {
    CAPTURE(shards);
    changes.push_back(fmt::format("shards={}", shards));
    const auto cpu = start(run_file, changes, kCpu);
    const auto gpu = start(run_file, changes, kCuda);
    for (int step = 0; step < steps; ++step) {
      const StepReport expected = cpu->step();
      const StepReport actual = gpu->step();
      REQUIRE(!actual.failure);
      REQUIRE(actual.entry.loss == expected.entry.loss);
      REQUIRE(actual.entry.update == expected.entry.update);
      REQUIRE(actual.entry.rng == expected.entry.rng);
    }
    CHECK(digest_of(gpu->capture()) == digest_of(cpu->capture()));
    CHECK(gpu->metrics() == cpu->metrics());
  }
};

TEST_CASE_FIXTURE(Emulated,
                  "each layer, loss and optimizer gives the CPU's bits on any size of GPU") {
  for (const SelftestCase& test : device_cases()) {
    CAPTURE(test.name);
    const Hash128 expected = test.run(kCpu);
    for (const int processors : {1, 20}) {
      emulator::machine.processors = processors;
      CHECK(test.run(kCuda) == expected);
    }
  }
}

TEST_CASE_FIXTURE(Emulated, "products of ragged sizes and all layouts give the CPU's bits") {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    emulator::machine.processors = seed % 2 == 0 ? 1 : 8;
    const auto bits = [&](const ComputeOptions& options) {
      Compute compute(options);
      Stream random(seed, "products");
      const auto up_to = [&](uint64_t most) {
        return static_cast<int64_t>(1 + random.below(most));
      };
      const int64_t m = up_to(seed % 5 == 0 ? 140 : 40);
      const int64_t n = up_to(70);
      const int64_t k = seed % 3 == 0 ? up_to(2300) : 16 * up_to(17) + up_to(3) - 2;
      std::vector<Array<float>> arrays;
      const auto filled = [&](int64_t count) {
        const std::span<float> array(arrays.emplace_back(compute.allocate(count)).get(), count);
        compute.write(array, [&](std::span<float> values) {
          for (float& x : values) x = random.uniform() - 0.5F;
        });
        return array;
      };
      const auto matrix = [&](int64_t rows, int64_t columns) {
        const float* data = filled(rows * columns).data();
        return random.bernoulli(0.5) ? Matrix::row_major(data, columns)
                                     : Matrix::row_major(data, rows).transposed();
      };
      const std::span<float> c =
          filled((m + 1) * (n + 1));  // With gaps that must stay as they are.
      Product p{m, n, k, matrix(m, k), matrix(k, n), c.data(), n + 1};
      if (random.bernoulli(0.5)) p.bias = filled(n).data();
      if (p.b.columns.stride == 1) p.column_sums = &c[m * (n + 1)];
      compute.matmul(p);
      std::vector<float> room;
      return hash128(std::as_bytes(compute.read(c, room)));
    };
    CHECK(bits(kCuda) == bits(kCpu));
  }
}

TEST_CASE_FIXTURE(Emulated, "a convolution too large for one pass gives the CPU's bits") {
  emulator::machine.processors = 1;
  compare(images,
          {"model.layers=[{type='dense', units=32}, {type='conv2d', filters=1, kernel=5, "
           "padding=2}, {type='flatten'}, {type='dense', units=4}]"},
          1, 1);
}

TEST_CASE_FIXTURE(Emulated, "ten steps and more of each kind of model give the CPU's digest") {
  // The epoch ends with a short batch, of which some shards are empty, and then with validation.
  for (const int shards : {1, 11}) compare(images, {"model.layers.1.units=130"}, shards, 14);
  for (const int shards : {1, 3}) compare(images, kCnn, shards, 14);
  overwrite(path() / "text", std::string(kGpt) + std::string(kGpt));
  overwrite(path() / "gpt.toml", kGpt);
  for (const int shards : {1, 2}) compare(path() / "gpt.toml", {}, shards, 10);
}

TEST_CASE_FIXTURE(Emulated, "a state goes from either device to the other, and outlives its GPU") {
  const auto cpu = start(images, kCnn, kCpu);
  auto gpu = start(images, kCnn, kCuda);
  cpu->step();
  gpu->restore(cpu->capture());
  cpu->step();
  gpu->step();
  const Hash128 expected = digest_of(cpu->capture());
  State saved = gpu->capture();
  saved.own_all();
  gpu->step();
  const State later = gpu->capture();
  gpu.reset();
  CHECK(digest_of(saved) == expected);
  cpu->restore(saved);
  cpu->step();
  CHECK(digest_of(later) == digest_of(cpu->capture()));
}

TEST_CASE_FIXTURE(Emulated, "a snapshot leaves beside training, and sees none of what follows") {
  const auto gpu = start(images, kCnn, kCuda);
  const auto cpu = start(images, kCnn, kCpu);
  State first = cpu->capture();
  first.own_all();
  for (const bool restoring : {false, true}) {
    cpu->step();
    gpu->step();
    PendingCopies late;
    State early = gpu->capture_early(late);
    early.own_all();
    CHECK(digest_of(early) != digest_of(cpu->capture()));  // Nothing has waited for it.
    restoring ? gpu->restore(first) : void(gpu->step());
    gpu->step();
    for (const auto& wait : late) wait();
    CHECK(digest_of(early) == digest_of(cpu->capture()));
    cpu->restore(gpu->capture());
  }
}

TEST_CASE_FIXTURE(Emulated, "a probe sees the same on both devices") {
  struct Everything : Probe {
    std::vector<std::string> lines;

    void see(const SeenOperation& operation) override {
      for (const auto* tensors : {&operation.inputs, &operation.outputs}) {
        for (const SeenTensor& tensor : *tensors)
          lines.push_back(operation.name + tensor.name + hash128(tensor.values.bytes).hex());
      }
    }
  };
  const auto seen = [&](const ComputeOptions& options) {
    Changes changes = kCnn;
    changes.insert(changes.end(), {"shards=2", "model.layers.3.frozen=true"});
    const auto trainer = start(images, changes, options);
    Everything probe;
    trainer->prepare_step({.probe = &probe});
    trainer->step();
    return probe.lines;
  };
  CHECK(seen(kCpu).size() > 100);
  CHECK(seen(kCuda) == seen(kCpu));
}

TEST_CASE_FIXTURE(Emulated, "copies of several pinned buffers' worth go both ways") {
  Compute compute(kCuda);
  std::vector<float> values(700'001);
  std::iota(values.begin(), values.end(), 0.0F);
  const Array<float> array = compute.allocate(std::ssize(values));
  const std::span all(array.get(), values.size());
  compute.write(all, [&](std::span<float> room) { std::ranges::copy(values, room.begin()); });
  std::vector<float> back;
  compute.read(all, back);
  CHECK(back == values);
}

TEST_CASE_FIXTURE(Emulated, "a run that overflows fails as it does on the CPU") {
  for (const char* optimizer : {"optimizer={type='sgd', lr=1e30}", "optimizer.lr=1e38",
                                "optimizer={type='sgd', lr=1e18, clip_norm=1e30}"}) {
    const auto failure = [&](const ComputeOptions& options) {
      const auto trainer = start(images, {optimizer}, options);
      for (int step = 0; step < 10; ++step) {
        if (const auto found = trainer->step().failure)
          return fmt::format("{} {} {}", step, found->where, found->message);
      }
      return std::string("none");
    };
    CHECK_HAS(failure(kCpu), "not finite");
    CHECK(failure(kCuda) == failure(kCpu));
  }
}

TEST_CASE_FIXTURE(Emulated, "a GPU that is missing, old or too small is named") {
  const auto error_on = [&](const emulator::Machine& machine) {
    emulator::machine = machine;
    return error_of([&] { start(images, {"model.layers.1.units=100000"}, kCuda); });
  };
  CHECK_HAS(error_on({.driver_version = 0}), "no NVIDIA driver");
  CHECK_HAS(error_on({.driver_version = 12040}),
            "for CUDA 12.4, and this build needs one for 13.0");
  CHECK_HAS(error_on({.gpus = 0}), "shows no GPU");
  CHECK_HAS(error_on({.capability = 70}), "compute capability 7.0, and 7.5 is needed");
  CHECK_HAS(error_on({.memory = 10 << 20}), "more of the GPU's memory");
}

TEST_CASE_FIXTURE(Emulated, "a failure of any CUDA call is an error, and leaks nothing") {
  for (int64_t call = 0;; ++call) {
    emulator::machine.calls_before_failure = call;
    std::unique_ptr<Trainer> trainer;
    const std::string error = error_of([&] {
      trainer = start(images, {"optimizer={type='sgd', clip_norm=1}"}, kCuda);
      trainer->step();
      trainer->capture();
    });
    if (std::exchange(emulator::machine.calls_before_failure, -1) >= 0) {
      CHECK(error == "no error");
      CHECK(call > 50);
      return;
    }
    CHECK_HAS(error, "the failure that the test asked for");
  }
}

TEST_CASE_FIXTURE(Emulated, "a layer that has no device version is refused by name") {
  struct Mine : Operation {
    void forward(const Call&) override {}
    void backward(const Call&) override {}
  };
  const LayerType mine{"mine", [](const Scope& scope, const Settings&, const Value& input) {
                         return scope.apply<Mine>({input}, input.shape);
                       }};
  const RunFile file = RunFile::load(images, Changes{"model.layers.2={type='mine'}"});
  CHECK_HAS(error_of([&] {
              Trainer(file, path(), {kCuda, {mine}});
            }),
            "mine(mine_0) runs only on the CPU");
}

}  // namespace
}  // namespace trainback::testing
