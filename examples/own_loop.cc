// A training loop of your own, with none of the engine, recorded and debugged like any run:
//
//   own_loop DIR [--rate R] [--fixed]
//
// It fits a line with an intercept for each of four groups. One sample has a group that does not
// exist, and the program aborts on it unless it is --fixed. Then try:
//
//   trainback replay DIR -- own_loop DIR
#include <trainback/loop.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <numeric>

namespace tb = trainback;

namespace {

constexpr int64_t kSamples = 1000;
constexpr int64_t kBatchSize = 10;
constexpr int64_t kSteps = 3 * kSamples / kBatchSize;
constexpr int64_t kBadSample = 777;

struct Sample {
  double index;
  double group;
  double x;
  double y;
};
using Batch = std::vector<Sample>;

Sample read_sample(int64_t index) {
  const auto group = static_cast<double>(index == kBadSample ? 9 : index % 4);
  const double x = static_cast<double>(index * 37 % 101) / 50 - 1;
  return {static_cast<double>(index), group, x, 2 * x + group};
}

class Loop : public tb::Client {
 public:
  Loop(double rate, bool fixed) : rate_(rate), fixed_(fixed) {}

  // These two are all that recording and replaying need.
  tb::State capture() override {
    tb::State state;
    state.put_scalar("model/slope", slope_);
    state.lend<double>("model/intercepts", intercepts_, {std::ssize(intercepts_)});
    state.put_scalar("data/position", position_);
    return state;
  }
  void restore(const tb::State& state) override {
    slope_ = state.scalar<double>("model/slope");
    state.read_into<double>("model/intercepts", intercepts_, {std::ssize(intercepts_)});
    position_ = state.count("data/position");
  }

  std::vector<tb::RecordOrigin> last_batch() const override { return records_; }

  tb::Outcome train(const std::filesystem::path& folder) {
    tb::Run run(folder, *this,
                {.name = "own_loop", .cadence = {.every = 50}, .handle_signals = true});
    while (run.running() && run.step() < kSteps) {
      const Batch batch = next_batch(run);
      tb::StepReport report{.entry = {.cursor = static_cast<uint64_t>(position_)}};
      records_.clear();
      for (const Sample& sample : batch) {
        report.entry.data.add(records_.size(), tb::hash64(std::as_bytes(std::span(&sample, 1))));
        records_.push_back({.index = std::llround(sample.index)});
      }
      run.begin_step(report.entry, records_);  // From here on, a crash is known by its step.
      run.keep_batch(as_state(batch), records_);

      const double loss = update(batch, run.step_options().probe);
      report.entry.loss = loss;
      report.entry.update = tb::digest_of(capture()).low;
      if (!std::isfinite(loss)) report.failure = tb::non_finite_failure("loss", "the loss", loss);
      run.report(std::move(report));
    }
    return run.finish();
  }

 private:
  static tb::State as_state(const Batch& batch) {
    tb::State state;
    state.add("samples",
              {tb::DType::kFloat64, {std::ssize(batch), 4}, std::as_bytes(std::span(batch))});
    return state;
  }

  // Obeying the run here is what bundles, --minimize and forks take.
  Batch next_batch(const tb::Run& run) {
    const tb::StepOptions& options = run.step_options();
    position_ += kBatchSize * (1 + run.skips().batches_before(run.step()));
    Batch all;
    if (options.batch != nullptr) {
      const tb::Entry& kept = options.batch->at("samples");
      all.resize(kept.bytes.size() / sizeof(Sample));
      std::memcpy(all.data(), kept.bytes.data(), all.size() * sizeof(Sample));
    } else {
      for (int64_t i = position_ - kBatchSize; i < position_; ++i) {
        if (!run.skips().leaves_out("", i % kSamples)) all.push_back(read_sample(i % kSamples));
      }
    }
    if (!options.rows) return all;
    Batch chosen;
    for (const size_t row : *options.rows) chosen.push_back(all.at(row));
    return chosen;
  }

  double update(const Batch& batch, tb::Probe* probe) {
    const auto rows = static_cast<double>(batch.size());
    std::vector<double> squares;
    double slope_gradient = 0;
    std::array<double, 4> gradients{};
    for (const Sample& sample : batch) {
      const size_t group = std::llround(sample.group) % (fixed_ ? 4 : 100);
      const double error = slope_ * sample.x + intercepts_.at(group) - sample.y;
      squares.push_back(error * error);
      slope_gradient += 2 * error * sample.x / rows;
      gradients[group] += 2 * error / rows;
    }
    if (probe != nullptr) {  // For --watch, and to explain a NaN.
      probe->see({tb::Phase::kForward,
                  "squared error",
                  {tb::seen_tensor("model/slope", &slope_, {}),
                   tb::seen_tensor("model/intercepts", intercepts_.data(), {4})},
                  {tb::seen_tensor("activation/squares", squares.data(), {std::ssize(batch)}, 0)}});
      probe->see({.phase = tb::Phase::kGradients,
                  .outputs = {tb::seen_tensor("gradient/slope", &slope_gradient, {}),
                              tb::seen_tensor("gradient/intercepts", gradients.data(), {4})}});
    }
    slope_ -= rate_ * slope_gradient;
    for (size_t group = 0; group < 4; ++group) intercepts_[group] -= rate_ * gradients[group];
    return std::accumulate(squares.begin(), squares.end(), 0.0) / rows;
  }

  double rate_;
  bool fixed_;
  double slope_ = 0;
  std::array<double, 4> intercepts_{};
  int64_t position_ = 0;
  std::vector<tb::RecordOrigin> records_;
};

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> given(words + 1, words + count);
  if (given.empty()) throw tb::Error("usage: own_loop DIR [--rate R] [--fixed]");
  const auto rate = std::find(given.begin(), given.end() - 1, "--rate") + 1;
  Loop loop(rate == given.end() ? 0.1 : std::stod(*rate), std::ranges::count(given, "--fixed") > 0);
  const tb::Outcome outcome = loop.train(given.front());
  fmt::print("{} at state {}\n", tb::name_of(outcome.status), outcome.step);
  return tb::exit_code(outcome);
} catch (const tb::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
