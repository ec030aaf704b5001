// A pipeline stage of your own, with random numbers that resume and replay like the built-in ones:
//
//   custom_stage RUN.toml DIR
//   trainback replay DIR --from 0 -- custom_stage RUN.toml DIR
//
// The run file can then say { op = "add_noise", field = "image", std = 0.1 }.
#include <trainback/engine.h>

#include <cstdio>

namespace tb = trainback;

namespace {

// The result may depend on the field and on context.random, and on nothing else: it is called on
// any thread, and again for the same record after a restore.
tb::Transform add_noise(const tb::Settings& settings) {
  settings.allow({"std"});
  const auto deviation = static_cast<float>(settings.number("std", tb::kNotNegative));
  return [deviation](tb::Field& field, tb::StageContext& context) {
    for (float& value : tb::floats_of(field, context)) value += deviation * context.random.normal();
  };
}

}  // namespace

int main(int count, char** words) try {
  if (count != 3) throw tb::Error("usage: custom_stage RUN.toml DIR");
  const tb::Outcome outcome = tb::train(
      words[1], words[2], {.stages = {{.name = "add_noise", .make = add_noise, .random = true}}});
  fmt::print("{}, with the digest {}\n", tb::name_of(outcome.status),
             outcome.digest.value_or(tb::Hash128{}).hex());
  return tb::exit_code(outcome);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
