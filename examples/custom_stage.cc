// A pipeline stage of your own, with random numbers that resume and replay like the built-in ones:
//
//   custom_stage RUN.toml DIR      trains, or replays DIR from the start if it holds a run
//
// The run file can then say { op = "add_noise", field = "image", std = 0.1 }.
#include <cstdio>

#include "engine/data/numbers.h"
#include "engine/train/trainer.h"
#include "replay/drive.h"

namespace tb = trainback;

namespace {

// The result may depend on the field and on context.random, and on nothing else: it is called on
// any thread, and again for the same record after a restore.
tb::Transform add_noise(const tb::Settings& settings) {
  settings.allow({"std"});
  const auto deviation = static_cast<float>(settings.number("std", tb::kNotNegative));
  return [deviation](tb::Field& field, tb::StageContext& context) {
    tb::convert_to_float(context.kernels, field, 1);  // Throws BadRecord, which names the record.
    const std::byte* from = field.bytes.data();
    for (float& value : field.rewrite<float>(field.count())) {
      value = tb::load<float>(from) + deviation * context.random.normal();
      from += sizeof(float);
    }
  };
}

}  // namespace

int main(int count, char** words) try {
  if (count != 3) throw tb::Error("usage: custom_stage RUN.toml DIR");
  const tb::Path run = words[2];
  tb::Trainer trainer(tb::RunFile::load(words[1]),
                      std::filesystem::absolute(words[1]).parent_path(),
                      {.stages = {{.name = "add_noise", .make = add_noise, .random = true}}});
  tb::Outcome outcome;
  if (tb::RunFolder::holds_run(run)) {
    tb::Replayer replayer(tb::RunFolder(run), trainer, {.from = 0});
    outcome = tb::drive(replayer, trainer);
  } else {
    trainer.initialize();
    tb::Recorder recorder(tb::RunWriter::create(run, {.client = "custom_stage"}, ""), trainer,
                          {.cadence = trainer.cadence()});
    outcome = tb::drive(recorder, trainer);
  }
  fmt::print("{}, with the digest {}\n", tb::name_of(outcome.status),
             outcome.digest.value_or(tb::Hash128{}).hex());
  return tb::exit_code(outcome);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
