// Explanations, --watch, --break and inspect.
#include <algorithm>
#include <cmath>

#include "tests/support/planted.h"

namespace trainback::testing {
namespace {

struct Explaining : PlantedRun {
  int64_t step_of_bad_record() const {
    const PlantedRun other;
    return other.train_into_shape_error().number("/step");
  }

  void check_replay_agrees(const Finished& failed) const {
    for (const char* command : {"replay", "explain"}) {
      const Finished again = run({command, folder, "--threads", "2"});
      CHECK(again.exit_code == 1);
      CHECK(again.text("/reproduced") == "identical");
      for (const char* key : {"failure", "explanation", "onset"})
        CHECK(again.json[key] == failed.json[key]);
    }
  }
};

TEST_CASE_FIXTURE(Explaining,
                  "a learning rate of 1e30 is traced to a step and a layer, not a record") {
  const Finished failed = train({"--set", "optimizer.lr=1e30"});
  CHECK(failed.number("/step") == 1);
  CHECK(failed.text("/failure/where") == "forward dense(logits)");
  CHECK(failed.json["failure"]["records"].empty());
  CHECK(failed.number("/onset") == 0);
  const nlohmann::json& inputs = failed.json["explanation"]["inputs"];
  CHECK(inputs[1]["path"] == "model/logits.weight");
  CHECK(inputs[1]["shape"] == nlohmann::json{24, 4});
  CHECK(inputs[1]["max"].get<double>() > 1e29);
  for (const auto& input : inputs) CHECK(input["nonfinite"] == 0);
  check_replay_agrees(failed);
  CHECK(run({"replay", folder, "--set", "optimizer.lr=0.01"}).exit_code == 0);
}

TEST_CASE_FIXTURE(Explaining,
                  "a huge record is blamed although the loss stays finite for a while") {
  write_image_run(data, with_floats(1e26F));
  const Finished failed =
      train({"--set", "model.input=x", "--set", "optimizer={type='sgd', lr=0.1}", "--set",
             "model.layers.1.activation=none"});
  CHECK(failed.text("/failure/kind") == "nonfinite");
  const Finished batch =
      run({"records", folder, "--step", std::to_string(failed.number("/onset"))});
  CHECK_HAS(batch.json["records"].dump(), R"("file":"train-2.tfrecord","index":43)");
  CHECK(failed.number("/step") > failed.number("/onset"));
  check_blames_the_record(failed.json["failure"]["records"]);
  check_replay_agrees(failed);
}

TEST_CASE_FIXTURE(Explaining, "an odd record is not blamed if the run fails without it too") {
  write_image_run(data, with_floats(1e3F));
  const std::string at = std::to_string(step_of_bad_record());
  train({"--set", "model.input=x", "--until", at});
  const std::string fork = path() / "fork";
  run({"fork", folder, "--at", at, "--out", fork, "--set", "optimizer.lr=1e30"});
  const Finished failed = run({"resume", fork});
  CHECK(failed.text("/failure/kind") == "nonfinite");
  CHECK(failed.json["failure"]["records"].empty());
}

TEST_CASE_FIXTURE(Explaining, "an overflow in the optimizer or in a running statistic is named") {
  write_image_run(data, with_floats(1e25F));
  std::string where = "optimizer adam(";
  Words options{"--set", "model.input=x"};
  SUBCASE("Adam's second moment") {}
  SUBCASE("batch norm") {
    options.insert(options.end(), {"--set", "model.layers.0={type='batch_norm'}"});
    where = "forward batch_norm(batch_norm_0)";
  }
  const Finished failed = train(options);
  CHECK(failed.number("/step") == step_of_bad_record());
  CHECK_HAS(failed.text("/failure/where"), where);
  CHECK_HAS(failed.text("/failure/message"), options.size() > 2 ? "running_var" : "exp_avg_sq");
  CHECK(failed.text("/failure/actual") == "inf");
  check_blames_the_record(failed.json["failure"]["records"]);
}

TEST_CASE_FIXTURE(Explaining,
                  "an infinity that only the update turns into a NaN is traced to its layer") {
  write_image_run(data, with_floats(1e30F));
  // tanh keeps the loss finite, and the third layer's gradient is infinity times zero.
  const Finished failed = train({"--set", "model.input=x", "--set", R"(model.layers=[
      {type='dense', units=1, frozen=true, init={type='constant', value=1}},
      {type='dense', units=1, frozen=true, init={type='constant', value=1e10}, name='second'},
      {type='dense', units=1, activation='tanh'}, {type='dense', units=4}])"});
  CHECK(failed.number("/step") == step_of_bad_record());
  CHECK(failed.text("/explanation/phase") == "forward");
  CHECK(failed.text("/explanation/operation") == "dense(second)");
  CHECK(failed.text("/explanation/value") == "inf");
  check_blames_the_record(failed.json["failure"]["records"]);
  check_replay_agrees(failed);
}

TEST_CASE_FIXTURE(Explaining, "--watch shows what nobody logged, and changes no bit") {
  const Finished trained = train({"--set", "shards=3"});
  const Finished all = run({"replay", folder, "--from", "0", "--watch", "*"});
  CHECK(all.text("/reproduced") == "identical");
  CHECK(all.digest() == trained.digest());
  CHECK(all.json["watched"].size() == kStepsInRun);

  const Finished some =
      run({"replay", folder, "--from", "4", "--to", "6", "--watch", "gradient/*.*", "--watch",
           "activation/logits", "--watch", "model/logits.bias", "--watch", "gradient_norm"});
  const nlohmann::json& step = some.json["watched"][1];
  CHECK(step["step"] == 5);
  std::map<std::string, nlohmann::json> tensors;
  for (const auto& tensor : step["tensors"]) tensors[tensor["path"]] = tensor;
  CHECK(tensors["activation/logits"]["shape"] == nlohmann::json{16, 4});  // Of all three shards.
  double squares = 0;
  for (const std::string name : {"hidden.weight", "hidden.bias", "logits.weight", "logits.bias"}) {
    squares += std::pow(tensors.at("gradient/" + name)["norm"].get<double>(), 2);
  }
  CHECK(std::sqrt(squares) == doctest::Approx(step["gradient_norm"].get<double>()));
  const nlohmann::json entries = run({"inspect", folder, "--step", "5"}).json["entries"];
  CHECK(std::count(entries.begin(), entries.end(), tensors["model/logits.bias"]) == 1);
  CHECK_HAS(run({"replay", folder, "--watch", "hiden"}).log, "activation/hidden");
}

TEST_CASE_FIXTURE(Explaining, "--break finds a spike, and its step lists the record") {
  write_image_run(data, with_floats(300));
  CHECK(train({"--set", "model.input=x"}).exit_code == 0);
  const Finished stopped = run({"replay", folder, "--break", "absmax(batch/x) > 100"});
  CHECK(stopped.exit_code == 0);
  CHECK(stopped.number("/step") == step_of_bad_record());
  CHECK(stopped.json["break"]["value"] == 300);
  CHECK_HAS(stopped.json["break"]["records"].dump(), R"("file":"train-2.tfrecord","index":43)");
  CHECK(run({"replay", folder, "--break", "loss > 3"}).json["step"] == stopped.json["step"]);
  const Finished never = run({"replay", folder, "--break", "los > 5"});
  CHECK(never.number("/step") == kStepsInRun);
  CHECK_HAS(never.log, "never tested");
  CHECK(run({"replay", folder, "--break", "loss >"}).exit_code == 2);
}

TEST_CASE_FIXTURE(Explaining, "inspect shows the streams, the cursor and the shuffle buffer") {
  train();
  const Finished state = run({"inspect", folder, "--step", "3"});
  CHECK(state.number("/cursor/position") == 3 * 16);
  CHECK(state.json["cursor"]["shuffle_0"].size() == 49);
  CHECK(state.json["cursor"]["next_batch"] ==
        run({"records", folder, "--step", "3"}).json["records"]);
  CHECK(state.text("/streams/2/name") == "model/dropout_0");
  CHECK(state.number("/streams/2/counter") == 3 * 16 * 24);
}

}  // namespace
}  // namespace trainback::testing
