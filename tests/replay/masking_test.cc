#include "replay/privacy/masking.h"

#include <sstream>

#include "replay/privacy/redaction.h"
#include "replay/verify/launches.h"
#include "tests/support/check.h"

namespace trainback::testing {
namespace {

std::vector<std::string> words_of(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

TEST_CASE("a secret is masked however it is spelt, and the words keep their number") {
  const std::pair<std::string, std::string> kSpellings[] = {
      {"--token HUSH", "--token ***"},
      {"--anything=HUSH", "--anything=***"},
      {"--hfToken HUSH", "--hfToken ***"},
      {"HUSH", "***"},
      {"HUSH==", "***"},
      {"HUSH=", "***"},
      {"wandb.key=HUSH", "wandb.key=***"},
      {"+db.user=HUSH", "+db.user=***"},
      {"--override=hub.token=HUSH", "--override=***"},
      {"--override HUSH=x", "--override ***"},
      {"--data https://user:HUSH@host.invalid/x", "--data ***"},
      {"https://host.invalid/HUSH?size=3", "***"},
      {"--header Bearer HUSH", "--header *** ***"},
      {R"(--json {"a":"HUSH"})", "--json ***"},
      {"-pHUSH", "-p***"},
      {"-pHUSH=1", "-p***"},
      {"-password HUSH", "-p*** ***"},
      {"--password -HUSH", "--password ***"},
      {"--password --HUSH", "--password ***"},
      {"--user:HUSH", "***"},
      {"--config HUSH.py", "--config ***"},
      {"-m HUSH", "-m ***"},
      {"-- HUSH", "-- ***"},
      {"--x nan(HUSH)", "--x ***"},
      {"--x 0xBEEF", "--x ***"},
      {"--x 1234567890123456789012345678", "--x ***"},
      {"--pin 1234 5678", "--pin *** ***"},
      {"--userPin=1234", "--userPin=***"},
      {"--aws-secret-access-key 1234", "--aws-secret-access-key ***"},
      {"-passwd 1234", "-p*** ***"},
      {"-p1234", "-p***"},
      {"-p 1234", "-p ***"},
      {"db.PASSWORD=1234", "db.PASSWORD=***"},
      {"--set api_key=1234", "--set ***"},
      {"--cookie id=1234", "--cookie ***"},
  };
  for (const auto& spelling : kSpellings) {
    const auto masked = masked_words(words_of("python train.py " + spelling.first));
    CHECK_MESSAGE(masked == words_of("python train.py " + spelling.second), spelling.first);
    CHECK_MESSAGE(masked_words(masked) == masked, spelling.first);
  }
}

TEST_CASE("names, numbers and booleans stay") {
  const auto words = words_of(
      "python3.11 -u train.py 7 --lr 1e-3 --shift -0.5 --amp=True --sizes 8 16 --spin 2 -j4 -v "
      "--no-auth --epochs=3 depth=12 --set model.width=64 {}");
  CHECK(masked_words(words) == words);
  CHECK(masked_words({}).empty());
}

TEST_CASE("the program is named without its folder, under any launcher") {
  const std::pair<std::string, std::string> kCommands[] = {
      {"/home/HUSH/bin/python /home/HUSH/train.py", "python train.py"},
      {"./HUSH/own_loop HUSH", "own_loop ***"},
      {"python -c HUSH HUSH.py", "python -c *** ***"},
      {"python -ucHUSH", "python -uc***"},
      {"python -X HUSH -W HUSH train.py", "python -X *** -W *** train.py"},
      {"python -m pkg.train HUSH.py", "python -m pkg.train ***"},
      {"env A=HUSH KEY=1 N=2 python train.py", "env A=*** KEY=*** N=2 python train.py"},
      {"sh -c HUSH", "sh -c ***"},
      {"torchrun --rdzv-endpoint HUSH:1 HUSH/t.py HUSH.py",
       "torchrun --rdzv-endpoint *** t.py ***"},
      {"python -m torch.distributed.run --standalone t.py",
       "python -m torch.distributed.run --standalone t.py"},
  };
  for (const auto& command : kCommands) {
    CHECK_MESSAGE(masked_words(words_of(command.first)) == words_of(command.second), command.first);
  }
}

TEST_CASE("stored facts are masked too") {
  const auto masked_facts = [](const Facts& facts) {
    return to_facts(masked(environment_from(facts)), masked(fork_from(facts)));
  };
  const Facts shown = masked_facts({{"command", R"(python t.py 'a --HUSH '"'"' --HUSH' --n 3 'x)"},
                                    {"XLA_FLAGS", "--xla_dump_to=/HUSH"},
                                    {"OMP_NUM_THREADS", "4"},
                                    {"KERAS_BACKEND", "tensorflow"},
                                    {"torch", "2.13.0+cpu"},
                                    {"hash seed", "HUSH"},
                                    {"fork.step", "3"},
                                    {"fork.digest", "ab"},
                                    {"fork.parent", "/HUSH"},
                                    {"fork.changes", "optimizer.lr=0.1\ndata.files=HUSH"}});
  CHECK(shown == Facts{{"command", "python t.py '***' --n 3 '***'"},
                       {"XLA_FLAGS", "***"},
                       {"OMP_NUM_THREADS", "4"},
                       {"KERAS_BACKEND", "tensorflow"},
                       {"torch", "2.13.0+cpu"},
                       {"hash seed", "***"},
                       {"fork.step", "3"},
                       {"fork.digest", "ab"},
                       {"fork.parent", "***"},
                       {"fork.changes", "optimizer.lr=0.1\ndata.files=***"}});
  CHECK(masked_facts(shown) == shown);
  CHECK(differing_facts({{"XLA_FLAGS", "***"}}, {{"XLA_FLAGS", "x"}}, "{}{}{}").empty());
  CHECK(differing_facts({{"XLA_FLAGS", "***"}}, {}, "{}{}{}").size() == 1);
}

TEST_CASE("a bundle keeps one launch, and its source only on request") {
  const auto launch = [](int64_t step, const std::string& hash) {
    return Launch{.step = step,
                  .environment = {.facts = {{"XLA_FLAGS", "HUSH"}}},
                  .argument_hashes = {1, 2},
                  .settings = {{"lr", "0.1"}, {"nesterov", "True"}, {"name", "HUSH"}},
                  .packages = {{"numpy", "2.0"}},
                  .sources = {{"train.py", hash}},
                  .changes = {"name was HUSH"}};
  };
  const RunInfo info{.data_folder = "/HUSH",
                     .launches = {launch(0, "a"), launch(5, "b"), launch(9, "c")},
                     .source_texts = {{"a", "first"}, {"b", "second"}, {"c", "third"}}};
  const RunInfo kept = redacted_info(info, 5, false);
  CHECK(kept.launches == std::vector{Launch{.step = 5,
                                            .environment = {.facts = {{"XLA_FLAGS", "***"}}},
                                            .settings = {{"lr", "0.1"}, {"nesterov", "True"}},
                                            .packages = {{"numpy", "2.0"}},
                                            .sources = {{"train.py", "b"}}}});
  CHECK(kept.data_folder.empty());
  CHECK(kept.source_texts.empty());
  CHECK(redacted_info(info, 8, true).source_texts == Facts{{"b", "second"}});
}

TEST_CASE("of a message, only the rank and the exception's type stay") {
  const auto withheld = [](const std::string& message) {
    Failure failure{.message = message, .expected = "HUSH", .actual = "HUSH"};
    withhold_message(failure);
    CHECK((failure.expected + failure.actual).empty());
    return failure.message.substr(0, failure.message.find("the message is left out"));
  };
  CHECK(withheld("KeyError: 'HUSH'") == "KeyError: ");
  CHECK(withheld("rank 1: AssertionError") == "rank 1: AssertionError: ");
  CHECK(withheld("HUSH: bad").empty());
  CHECK(withheld("HUSH is an Error: bad").empty());
}

}  // namespace
}  // namespace trainback::testing
