#include "debug/record.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "debug/runners/python_command.h"
#include "debug/runners/record_settings.h"
#include "replay/privacy/redaction.h"
#include "replay/verify/launches.h"
#include "replay/verify/portability.h"
#include "replay/verify/record_facts.h"
#include "snapshot/run/run_writer.h"
#include "tests/support/check.h"
#include "tests/support/disk.h"

namespace trainback::testing {
namespace {

// The recorder's two words read as @.
std::string rewritten(const std::string& line) {
  std::vector<std::string> words;
  std::istringstream in(line);
  for (std::string word; in >> word;) words.push_back(word);
  const std::vector<std::string> made = debug::with_recorder(words);
  CHECK(debug::with_recorder(made) == made);
  std::string text = fmt::format("{}", fmt::join(made, " "));
  const std::string_view own = "-m trainback._record";
  return text.replace(text.find(own), own.size(), "@");
}

TEST_CASE("the recorder goes just before the script or its module") {
  for (const char* expected : {
           "python @ train.py -m x",
           "/env/bin/python3.12 -u -X dev -Wignore -W error @ train -c 1",
           "python --check-hash-based-pycs never @ train.py",
           "python -u @ -m pkg.train a.py",
           "env HOME=/python A=b.py srun -n 2 python @ train.py python",
           "conda run -n python3 python @ train.py",
           "uv run --python python3.11 --frozen python @ train.py",
           "uv run --with torch @ train.py --in python x",
           "uv run @ -m pkg.train",
           "torchrun --nproc-per-node 2 @ train.py -m",
           "torchrun --nnodes=1 --standalone @ train --lr 1",
           "torchrun -r 3 @ -m pkg.train",
           "python /env/bin/torchrun --nproc-per-node 2 @ train.py",
           "python -m torch.distributed.run --nproc-per-node 2 @ -m pkg.train",
           "python -m pdb -c continue @ train.py",
           "python -m cProfile -o out -m torch.distributed.run @ train.py",
           "python -m debugpy --listen 5678 --wait-for-client @ train.py",
           "accelerate launch --num_processes 2 --some_flag @ train.py x",
       }) {
    std::string line = expected;
    CHECK(rewritten(line.erase(line.find('@'), 2)) == expected);
  }
  CHECK(rewritten("python -mpkg.train a") == "python @ -m pkg.train a");
  CHECK(rewritten("python -Bum pkg.train") == "python -Bu @ -m pkg.train");
  CHECK(rewritten("python -- train.py") == "python @ train.py");
  CHECK(rewritten("torchrun --module --nproc-per-node 2 pkg.train a") ==
        "torchrun --nproc-per-node 2 @ -m pkg.train a");
}

TEST_CASE("any other command is told what to write") {
  for (const char* line :
       {"bash run.sh python a.py", "make train", "python", "python -", "python -uc pass",
        "python -m", "python -X", "torchrun --no-python ./a", "torchrun --nnodes=1"}) {
    CHECK_HAS(error_of([&] { rewritten(line); }), "`python FILE`");
  }
  CHECK_HAS(error_of([&] { rewritten("./train.py"); }), "`python ./train.py`");
  CHECK_HAS(error_of([&] { rewritten(""); }), "name the script");
}

struct RecordedScript : Scratch {
  const std::string entropy = debug::new_entropy();
  const Path folder = path() / "run";
  Environment environment{.facts = {{kRecordFact, entropy}}, .hash_seed = hash_seed_from(entropy)};

  static Snapshot with_route(int64_t step, const std::string& route) {
    Snapshot snapshot{.step = step};
    snapshot.state.put("@record/route", std::vector<uint8_t>(route.begin(), route.end()));
    return snapshot;
  }
  nlohmann::json settings() const {
    const auto command = debug::prepare_record({.command = {"python", "a.py"}, .out = folder});
    return nlohmann::json::parse(command.variables.at(debug::kRecordVariable));
  }
};

TEST_CASE_FIXTURE(RecordedScript, "a run gives its entropy, and its newest whole route") {
  CHECK(settings()["entropy"] != settings()["entropy"]);
  CHECK_FALSE(path_exists(folder));
  RunWriter writer = RunWriter::create(folder, {"python", environment}, "");
  CHECK(settings()["route"].is_null());

  const std::string odd = std::string("\"\\\n\0\xc3\xa9", 6);
  writer.add_snapshot(with_route(1, odd));
  writer.add_snapshot(with_route(2, "newer"));
  CHECK(settings()["entropy"] == entropy);
  CHECK(settings()["folder"] == folder.string());
  CHECK(settings()["route"] == "newer");
  flip_byte(writer.folder().snapshot_file(2), 21);
  CHECK(settings()["route"] == odd);

  writer.add_snapshot(with_route(3, std::string((64 << 10) + 1, 'a')));
  CHECK(settings()["route"].is_null());
  writer.add_snapshot(with_route(4, std::string(64 << 10, '\n')));  // Too long once it is quoted.
  CHECK(settings()["route"].is_null());
}

TEST_CASE("neither our version nor one that only one launch has noted excuses other bits") {
  const Environment before{.facts = {{"torch", "2.5.1"}, {"trainback", "0.1.0"}}};
  Environment now{.facts = {{"torch", "2.5.1"}, {"trainback", "0.2.0"}, {"accelerate", "1.16.0"}}};
  CHECK(excuses_for_other_bits(before, now, kWasAndIs).empty());
  CHECK(excuses_for_other_bits(now, before, kWasAndIs).empty());
  now.facts["torch"] = "2.6.0";
  now.facts["OMP_NUM_THREADS"] = "2";
  CHECK(excuses_for_other_bits(before, now, kWasAndIs).size() == 2);
}

TEST_CASE_FIXTURE(RecordedScript, "the entropy reaches a bundle, and is no change of environment") {
  const Environment shared = redacted_info({"python", environment}, 0, false).environment;
  CHECK(shared == environment);

  const std::string second = debug::new_entropy();
  Environment other{.facts = {{kRecordFact, second}}, .hash_seed = hash_seed_from(second)};
  CHECK(differing_environments(environment, other, kWasAndIs).empty());
  other.hash_seed = "0";
  CHECK(differing_environments(environment, other, kWasAndIs).size() == 1);

  environment.facts[kRecordFact] = "1; rm";
  RunWriter::create(folder, {"python", environment}, "");
  CHECK_HAS(error_of([&] { settings(); }), "is not 32 hexadecimal digits");
}

}  // namespace
}  // namespace trainback::testing
