#include "engine/train/trainer.h"

#include <cmath>

#include "replay/verify/divergence.h"
#include "snapshot/state/digest.h"
#include "tests/support/allocations.h"
#include "tests/support/check.h"
#include "tests/support/images.h"

namespace trainback::testing {
namespace {

using Changes = std::vector<std::string>;

const Changes kEverything{
    "shards=3", "epochs=2",
    "model.layers=[{type='conv2d', filters=3, kernel=3, padding=1}, {type='batch_norm', "
    "activation='relu'},"
    "{type='max_pool', size=2}, {type='residual', layers=[{type='layer_norm'}, {type='dropout', "
    "rate=0.2}]},"
    "{type='flatten'}, {type='dense', units=5, frozen=true}, {type='dense', units=4}]",
    "optimizer={type='adamw', lr=0.01, clip_norm=1, average=0.9, schedule={type='cosine', "
    "warmup=3}}"};

struct Images : Scratch {
  Path run_file = write_image_run(path());

  std::unique_ptr<Trainer> start(const Changes& changes = {}, int threads = 2) const {
    auto trainer = std::make_unique<Trainer>(RunFile::load(run_file, changes), path(),
                                             TrainerOptions{{threads}});
    trainer->initialize();
    return trainer;
  }

  State state_after(int steps, const Changes& changes = {}) const {
    const auto trainer = start(changes);
    for (int step = 0; step < steps; ++step) REQUIRE(!trainer->step().failure);
    State state = trainer->capture();
    state.own_all();
    return state;
  }
};

// A run that never stopped, which a resumed one has to repeat.
struct Unbroken {
  std::vector<State> states;
  std::vector<JournalEntry> journal;
  Metrics last_metrics;

  explicit Unbroken(Trainer& trainer) {
    while (true) {
      states.emplace_back(trainer.capture()).own_all();
      if (trainer.finished()) break;
      const StepReport report = trainer.step();
      REQUIRE(!report.failure);
      journal.push_back(report.entry);
    }
    last_metrics = trainer.metrics();
  }

  // What first goes otherwise after `state` is restored as state `step`.
  std::string first_difference(Trainer& resumed, const State& state, size_t step) const {
    resumed.restore(state);
    for (; step < journal.size(); ++step) {
      const JournalEntry entry = resumed.step().entry;
      if (const auto cause = first_to_move(journal[step], entry))
        return std::string(name_of(*cause));
      if (entry.metrics != journal[step].metrics) return "metrics";
    }
    const bool ends_alike = resumed.finished() && resumed.metrics() == last_metrics &&
                            digest_of(resumed.capture()) == digest_of(states.back());
    return ends_alike ? "nothing" : "the end";
  }
};

Hash128 bits_of(const State& state, const std::string& path) {
  return hash128(state.at(path).bytes);
}

TEST_CASE_FIXTURE(
    Images, "a trainer with another seed, restored at any step, ends where the unbroken one does") {
  for (Changes changes :
       {kEverything, Changes{"epochs=2", "optimizer={type='sgd', lr=0.1, momentum=0.9}"}}) {
    const Unbroken unbroken(*start(changes));
    changes.emplace_back("seed=999");
    for (size_t step = 0; step < unbroken.journal.size(); ++step) {
      const auto resumed = start(changes, 1 + static_cast<int>(step % 3));
      CHECK(unbroken.first_difference(*resumed, unbroken.states[step], step) == "nothing");
    }
  }
}

TEST_CASE_FIXTURE(Images,
                  "that check notices each part of the state, if it is left as it started") {
  struct Omission {
    std::string prefix;
    std::string shows_in;
    Changes changes = kEverything;
  };
  // Both go by the count of steps, so each is tried with an optimizer that lacks the other.
  const Changes adam_alone{"epochs=2"};
  const Changes schedule_alone{"epochs=2", "optimizer={type='sgd', lr=0.1, schedule='cosine'}"};
  for (const Omission& omission : std::vector<Omission>{
           {"rng/model/", "rng"},
           {"rng/data/shuffle_0", "rng"},
           {"data/shuffle_0/", "data"},
           {"data/files/order", "data"},
           {"optimizer/step", "arithmetic", adam_alone},
           {"optimizer/step", "arithmetic", schedule_alone},
           {"model/batch_norm_0.running_", "metrics"},
           {"metrics/epoch/", "metrics"},
       }) {
    CAPTURE(omission.prefix);
    const Unbroken unbroken(*start(omission.changes));
    const size_t step = kStepsInEpoch + 1;
    State partial;
    for (const auto& [name, entry] : unbroken.states[step].entries()) {
      partial.add(name, name.starts_with(omission.prefix) ? unbroken.states[0].at(name) : entry);
    }
    CHECK(unbroken.first_difference(*start(omission.changes), partial, step) == omission.shows_in);
  }
}

TEST_CASE_FIXTURE(Images, "a state that lacks any one entry is refused, by that entry's name") {
  const State whole = state_after(5, kEverything);
  const auto trainer = start(kEverything);
  for (const auto& missing : whole.entries()) {
    State partial;
    for (const auto& [name, entry] : whole.entries()) {
      if (name != missing.first) partial.add(name, entry);
    }
    CHECK_HAS(error_of([&] { trainer->restore(partial); }), missing.first);
  }
}

TEST_CASE_FIXTURE(Images,
                  "a rate that drops with the fourth epoch does so after a resume around it") {
  Changes changes{"epochs=5", "optimizer={type='sgd', lr=0.1}"};
  const Unbroken constant(*start(changes));
  const size_t drop = 3 * size_t{kStepsInEpoch};
  changes.push_back(fmt::format("optimizer.schedule={{type='step', every={}}}", drop));
  const Unbroken dropping(*start(changes));
  CHECK(dropping.journal[drop - 1].update == constant.journal[drop - 1].update);
  CHECK(dropping.journal[drop].update != constant.journal[drop].update);
  for (const size_t step : {drop - kStepsInEpoch, drop, drop + kStepsInEpoch}) {
    CHECK(dropping.first_difference(*start(changes), dropping.states[step], step) == "nothing");
  }
}

TEST_CASE_FIXTURE(Images,
                  "adding a layer disturbs no other's stream, and validation disturbs nothing") {
  const State plain = state_after(0);
  const State more = state_after(0, {"model.layers.0={type='residual', layers=[{type='dense', "
                                     "units=1}, {type='dropout', rate=0.5}]}",
                                     "model.layers.1={type='flatten'}",
                                     "model.layers.3={type='dense', name='hidden', units=24}"});
  for (const char* entry :
       {"model/hidden.weight", "rng/model/dropout_0", "data/next_batch/index"}) {
    CHECK(bits_of(plain, entry) == bits_of(more, entry));
  }
  CHECK(digest_of(state_after(20, kEverything)) == [&] {
    std::string text = contents_of(run_file);
    overwrite(run_file, text.erase(text.find("[validation]"),
                                   text.find("[model]") - text.find("[validation]")));
    return digest_of(state_after(20, kEverything));
  }());
}

TEST_CASE_FIXTURE(Images, "a frozen layer keeps its weights, and has no moments") {
  const State before = state_after(0, kEverything);
  const State after = state_after(4, kEverything);
  CHECK(bits_of(before, "model/dense_0.weight") == bits_of(after, "model/dense_0.weight"));
  CHECK(bits_of(before, "model/conv2d_0.weight") != bits_of(after, "model/conv2d_0.weight"));
  CHECK(!after.entries().contains("optimizer/exp_avg/dense_0.weight"));
}

TEST_CASE_FIXTURE(Images, "the initializers have their scales") {
  const auto spread = [&](const std::string& init) {
    std::vector<float> weights(36 * size_t{400});
    state_after(0, {"model.layers.1.units=400", "model.layers.1.init=" + init})
        .read_into<float>("model/hidden.weight", weights, {36, 400});
    double squares = 0;
    for (const float weight : weights) squares += weight * weight;
    return std::sqrt(squares / static_cast<double>(weights.size()));
  };
  CHECK(spread("glorot") == doctest::Approx(std::sqrt(2.0 / 436)).epsilon(0.02).scale(0));
  CHECK(spread("he") == doctest::Approx(std::sqrt(2.0 / 36)).epsilon(0.02).scale(0));
  CHECK(spread("{type='truncated_normal', std=0.5}") ==
        doctest::Approx(0.5 * 0.8796).epsilon(0.02).scale(0));
  CHECK(spread("{type='constant', value=0.25}") == 0.25);
}

TEST_CASE("the schedules warm up and then fall") {
  const auto factors = [](const std::string& schedule) {
    const RunFile file = RunFile::parse("schedule = " + schedule, "test");
    const Schedule parsed(file.settings(), [] { return 6; });
    std::string text;
    for (int step = 0; step < 6; ++step) text += fmt::format("{:.3g} ", parsed.factor(step));
    return text;
  };
  CHECK(factors("{type='constant', warmup=4}") == "0.25 0.5 0.75 1 1 1 ");
  CHECK(factors("{type='step', every=2, factor=0.5}") == "1 1 0.5 0.5 0.25 0.25 ");
  CHECK(factors("{type='linear', warmup=2, final=0.2}") == "0.5 1 1 0.8 0.6 0.4 ");
  CHECK(factors("'cosine'") == "1 0.933 0.75 0.5 0.25 0.067 ");
}

TEST_CASE_FIXTURE(Images, "a schedule spans the epochs, with their short last batches") {
  const std::string schedule = "optimizer.schedule=linear";
  CHECK(digest_of(state_after(5, {schedule})) ==
        digest_of(state_after(5, {schedule, "epochs=99", fmt::format("steps={}", kStepsInRun)})));
}

TEST_CASE_FIXTURE(Images, "the model and the optimizer allocate nothing in a step") {
  const auto trainer = start(kEverything);
  const RunFile file = RunFile::load(run_file, kEverything);
  Optimizer optimizer(file.settings().table("optimizer"), trainer->model().graph(),
                      trainer->compute(), [] { return 9; });
  const Batch& batch = trainer->pipeline().load();
  const int64_t before = allocation_count();
  trainer->model().differentiate(batch);
  const bool failed = optimizer.step(trainer->model().gradients()).has_value();
  const int64_t after = allocation_count();
  CHECK(!failed);
  CHECK(before > 0);
  CHECK(after == before);
}

TEST_CASE_FIXTURE(Images, "padding is left out of the loss, its gradient and the accuracy") {
  run_file = write_padded_run(path());
  // The first batch has 4 tags that are 0, 6 that are 1, and 10 of padding. All outputs are 0.
  const auto check_first_step = [&](const Changes& changes, double loss, double bias,
                                    double accuracy) {
    const auto trainer = start(changes);
    CHECK(trainer->step().entry.loss == doctest::Approx(loss));
    CHECK(trainer->metrics()["accuracy"] == accuracy);
    const Graph& graph = trainer->model().graph();
    const auto last = std::ranges::find(graph.parameters(), "last.bias", &Parameter::name);
    CHECK(graph.values_of(*last).back() == doctest::Approx(bias));
  };
  check_first_step({}, std::log(2), 0.1, 0.4);
  check_first_step({"shards=3"}, std::log(2), 0.1, 0.4);
  check_first_step({"model.layers.1.units=1", "model.loss=binary_cross_entropy"}, std::log(2), 0.1,
                   0.4);
  check_first_step({"model.layers.1.units=1", "model.loss=mean_squared_error"}, 0.6, 1.2, 0);
  check_first_step({"data.pipeline.0.mask=false"}, std::log(2), -0.2, 0.7);
  check_first_step({"edition=1"}, std::log(2), -0.2, 0.7);
  CHECK(digest_of(state_after(9, {"data.pipeline.0.value=-100"})) == digest_of(state_after(9)));

  const StepReport nothing_but_padding = start({"data.pipeline.0.size=1"})->step();
  CHECK(!nothing_but_padding.failure);
  CHECK(nothing_but_padding.entry.loss == 0);
}

TEST_CASE_FIXTURE(Images, "what does not fit is refused before training, with its line") {
  const auto error = [&](const std::string& change) { return error_of([&] { start({change}); }); };
  CHECK_HAS(error("model.layers.0={type='relu'}"),
            "run.toml:24: model.layers: the last layer does not fit the target");
  CHECK_HAS(error("model.layers.2={type='conv2d', filters=2, kernel=3}"),
            "takes [height, width, channels], and gets [24]");
  CHECK_HAS(error("model.layers.0={type='max_pool', size=7}"),
            "the window is 7 x 7, and the image [6, 6, 1]");
  CHECK_HAS(error("model.layers.2={type='embedding', vocabulary=5, width=2}"),
            "it must come first");
  CHECK_HAS(error("model.layers.2={type='residual', layers=[{type='dense', units=3}]}"),
            "they give [3], which does not fit the [24]");
  CHECK_HAS(error("model.layers.2.name=hidden"), "two layers are named \"hidden\"");
  CHECK_HAS(error("model.layers.2.rate=1"), "must be below 1");
  CHECK_HAS(error("model.layers=[{type='flatten'}]"), "nothing to train");
  CHECK_HAS(error("model.layers=[{type='flatten'}, {type='dense', units=9999999}, {type='dense', "
                  "units=9999999}]"),
            "MiB of memory");
  CHECK_HAS(error("model.input=imag"), "expected a field \"imag\", got only image, label");
  CHECK_HAS(error("data.pipeline.4.shape=[5, 5]"), "expected 25 values, got 36 values");
  CHECK_HAS(error("data.pipeline.3={op='shuffle_files'}"), "before any shuffle");
  CHECK_HAS(error("data.pipeline.6={op='shuffle', buffer=2}"), "must end with a batch stage");
  CHECK_HAS(error("data={format='tfrecord', files='*.tfrecord'}"), "The shortest is pipeline = ");
  CHECK_HAS(error("data.pipeline.6={op='batch', size=201, drop_remainder=true}"),
            "200 records, which do not fill one batch");
  CHECK_HAS(error("optimizer.momentum=0.9"), "unknown key optimizer.momentum");
  CHECK_HAS(error("optimizer.learning_rate=0.1"), "did you mean \"lr\"?");
  CHECK_HAS(error("model.loss=mse"), "did you mean \"mean_squared_error\"?");
}

}  // namespace
}  // namespace trainback::testing
