// Uses each name that docs/cpp.md makes public, as a user's program would. Such programs must go on
// compiling, so add to this file and change nothing in it.
#include <trainback/engine.h>
#include <trainback/loop.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "tests/support/check.h"
#include "tests/support/images.h"

namespace tb = trainback;

namespace {

class Counter : public tb::Client {
 public:
  int64_t total = 0;
  std::array<float, 2> weights{1, 2};
  std::vector<int32_t> order{3, 1, 2};

  tb::State capture() override {
    tb::State state;
    state.put_scalar("total", total);
    state.lend<float>("weights", weights, tb::Shape{2});
    state.put("order", order);
    state.put("matrix", std::vector<double>{1, 2}, {1, 2});
    state.add("raw", tb::Entry{.dtype = tb::DType::kFloat32,
                               .shape = {2},
                               .bytes = std::as_bytes(std::span(weights)),
                               .owner = nullptr});
    return state;
  }
  void restore(const tb::State& state) override {
    total = state.scalar<int64_t>("total");
    state.read_into<float>("weights", weights, state.at("weights").shape);
    order = state.vector<int32_t>("order");
  }
  tb::Metrics metrics() const override { return {{"total", static_cast<double>(total)}}; }
  std::vector<tb::RecordOrigin> last_batch() const override {
    return {{.file = "numbers", .index = total, .offset = -1}};
  }
};

tb::Outcome count_to(int64_t end, const std::filesystem::path& folder, Counter& counter) {
  tb::Run run(folder, counter,
              tb::RunOptions{.name = "counter",
                             .cadence = {.every = 2, .seconds = 0, .keep = 0, .budget = 0},
                             .handle_signals = false,
                             .notify = tb::Notify([](const std::string&) {})});
  while (run.running() && run.step() < end) {
    const tb::StepOptions& options = run.step_options();
    CHECK((!options.batch && !options.rows && !options.probe && !options.keep_batch));
    CHECK((!run.skips().leaves_out("numbers", 0) && run.skips().batches_before(run.step()) == 0));

    tb::JournalEntry entry{.cursor = 1, .rng = 2};
    entry.data.add(0, tb::hash64(std::as_bytes(std::span(counter.order))));
    run.begin_step(entry, counter.last_batch());
    run.keep_batch(tb::State(), counter.last_batch());
    tb::StepReport report{.entry = entry};
    if (run.step() == 7) {
      report.failure = tb::Failure{.kind = tb::FailureKind::kData,
                                   .where = "count",
                                   .message = "seven",
                                   .expected = "6",
                                   .actual = "7",
                                   .records = counter.last_batch()};
      report.state_intact = true;
    } else {
      ++counter.total;
      report.entry.update = tb::digest_of(counter.capture()).low;
      report.entry.loss = 0.5;
      report.entry.metrics = counter.metrics();
    }
    run.report(report);
  }
  return run.finish();
}

TEST_CASE_FIXTURE(tb::testing::Scratch, "the names of loop.h") {
  Counter first;
  const tb::Outcome stopped = count_to(3, path() / "run", first);
  CHECK((stopped.status == tb::Status::kOk && stopped.step == 3 && stopped.loss == 0.5));
  CHECK(stopped.digest.value().hex() == tb::digest_of(first.capture()).hex());

  Counter second;
  const tb::Outcome failed = count_to(9, path() / "run", second);
  CHECK((tb::name_of(failed.status) == "failed" && tb::exit_code(failed) == 1));
  CHECK((failed.failure.value().step == 7 && failed.metrics.at("total") == 7));
  CHECK(second.capture().count("total") == 7);
  CHECK_THROWS_AS(tb::Run(path() / "run", second), tb::Error);

  CHECK(tb::non_finite_failure("loss", "the loss", 0.0).kind == tb::FailureKind::kNonFinite);
  [[maybe_unused]] const tb::SeenOperation seen{
      .phase = tb::Phase::kForward,
      .name = "scale",
      .inputs = {tb::seen_tensor("weights", second.weights.data(), {2})},
      .outputs = {tb::seen_tensor("activation", second.weights.data(), {2}, 0)}};
  using enum tb::Phase;
  using enum tb::Status;
  using enum tb::FailureKind;
  using enum tb::DType;
  [[maybe_unused]] const std::tuple names{
      &tb::Probe::see, kInput, kBackward,  kGradients, kOptimizer, kFailed, kInterrupted,
      kDiverged,       kShape, kException, kBool,      kUInt8,     kInt8,   kInt16,
      kInt32,          kInt64, kFloat16,   kBFloat16,  kFloat64};
}

// Adds a trained offset to each value.
class Shift : public tb::Operation {
 public:
  explicit Shift(int64_t size) : size_(size) {}

  int64_t plan(tb::Compute& /*compute*/, int64_t max_rows) override { return max_rows; }

  void forward(const tb::Call& call) override {
    call.compute.for_each(call.rows, size_, [&](int64_t row, int /*thread*/) {
      call.saved[row] = call.training ? static_cast<float>(call.first_row) : 0;
      for (int64_t i = row * size_; i < (row + 1) * size_; ++i)
        call.output.value[i] = call.inputs[0].value[i] + call.inputs[1].value[i % size_];
    });
  }
  void backward(const tb::Call& call) override {
    const tb::Operand input = call.inputs[0];
    float* offset = call.inputs[1].gradient;
    std::fill_n(offset, size_, 0.0F);
    for (int64_t i = 0; i < call.rows * size_; ++i) {
      if (input.gradient != nullptr) input.gradient[i] = call.output.gradient[i];
      offset[i % size_] += call.output.gradient[i];
    }
  }

 private:
  int64_t size_;
};

tb::Value shift(const tb::Scope& scope, const tb::Settings& settings, const tb::Value& input) {
  settings.allow({"start", "size", "on", "label"});
  if (settings.has("label") && settings.text("label").empty()) settings.fail("label", "is empty");
  CHECK((settings.flag("on", true) && settings.integer("size", tb::kSize, 1) == 1));
  [[maybe_unused]] const std::tuple others{
      tb::Initializer::glorot(2, 3), tb::Initializer::truncated_normal(0.1), tb::kNotNegative};
  const tb::Value offset = scope.parameter(
      "offset", input.shape, tb::Initializer::constant(settings.number("start", tb::kFraction, 0)));
  return scope.apply<Shift>({input, offset}, input.shape, input.size());
}

tb::Transform jitter(const tb::Settings& /*settings*/) {
  return [](tb::Field& field, tb::StageContext& context) {
    if (field.shape.empty() || field.dtype != tb::DType::kFloat32)
      throw tb::BadRecord(tb::FailureKind::kShape, "cannot jitter " + field.name, "floats",
                          "other");
    tb::Stream& random = context.random;
    const float by = random.bernoulli(0.5) ? random.uniform() : random.normal();
    const std::span<float> values = tb::floats_of(field, context);
    values[random.below(values.size())] += by;
  };
}

TEST_CASE_FIXTURE(tb::testing::Scratch, "the names of engine.h") {
  const std::filesystem::path run_file = tb::testing::write_image_run(path());
  std::string text = tb::testing::contents_of(run_file);
  text.insert(text.find(R"({ op = "batch")"), R"({ op = "jitter", field = "image" }, )");
  text.insert(text.find(R"({ type = "dense")"), R"({ type = "shift", start = 0.5 }, )");
  tb::testing::overwrite(run_file, text);

  const auto digest_on = [&](int threads) {
    const tb::TrainOptions options{
        .layers = {tb::LayerType{.name = "shift", .build = shift}},
        .stages = {tb::StageType{.name = "jitter", .make = jitter, .random = true}},
        .threads = threads,
        .notify = [](const std::string&) {}};
    const tb::Outcome outcome = tb::train(run_file, path() / std::to_string(threads), options);
    CHECK(outcome.status == tb::Status::kOk);
    return outcome.digest.value();
  };
  CHECK(digest_on(1) == digest_on(3));
}

}  // namespace
