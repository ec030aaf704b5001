#include "engine/config/run_file.h"

#include <bit>

#include "engine/rng/stream.h"
#include "tests/support/check.h"

namespace trainback::testing {
namespace {

constexpr std::string_view kText =
    "seed = 1\n\n[model]\nlayers = [{ units = 3 }, { rate = 0.5 }]\n";

RunFile changed(const std::vector<std::string>& changes) {
  return RunFile::parse(kText, "a.toml", changes);
}

TEST_CASE("--set takes TOML values, list positions, new tables and bare words") {
  const RunFile file = changed(
      {"model.layers.1.rate=0", "model.layers.0={units=9}", "optimizer.type=sgd", "seed = -4"});
  const RunFile again = RunFile::parse(file.resolved(), "resolved");
  for (const Settings& settings : {file.settings(), again.settings()}) {
    const std::vector<Settings> layers = settings.table("model").tables("layers");
    CHECK(layers[0].integer("units", kSize) == 9);
    CHECK(layers[1].number("rate", kFraction) == 0);
    CHECK(settings.table("optimizer").text("type") == "sgd");
    CHECK(settings.integer("seed", {}) == -4);
  }
}

TEST_CASE("the resolved run file keeps every bit of a number") {
  Stream random(6, "numbers");
  for (int round = 0; round < 300; ++round) {
    const double value =
        round == 0 ? 1e30
                   : std::bit_cast<double>(0x3000000000000000 + random.below(0x1800000000000000));
    const RunFile resolved =
        RunFile::parse(changed({fmt::format("lr={:.17e}", value)}).resolved(), "resolved");
    CHECK(std::bit_cast<uint64_t>(resolved.settings().number("lr", {})) ==
          std::bit_cast<uint64_t>(value));
  }
}

TEST_CASE("a wrong --set says what is wrong") {
  CHECK_HAS(error_of([] { changed({"seed"}); }), "expected KEY=VALUE");
  CHECK_HAS(error_of([] { changed({"model.layers.2.rate=0"}); }), "no position in a list of 2");
  CHECK_HAS(error_of([] { changed({"seed.x=0"}); }), "not a table or a list");
  CHECK_HAS(error_of([] { changed({"model.=0"}); }), "empty part");
  CHECK_HAS(error_of([] { changed({"seed=[1,"}); }), "not TOML");
  CHECK_HAS(error_of([] {
              changed({"sed=2"}).settings().allow({"seed", "model"});
            }),
            "--set: unknown key sed; did you mean \"seed\"?");
}

TEST_CASE_FIXTURE(Scratch, "a run file is read as Windows saves it, or the cause is named") {
  const auto seed_in = [&](const std::string& text) {
    overwrite(path() / "a.toml", text);
    return RunFile::parse(RunFile::load(path() / "a.toml").resolved(), "")
        .settings()
        .integer("s", {});
  };
  CHECK(seed_in("\xEF\xBB\xBFs = 4\r\n") == 4);
  CHECK_HAS(error_of([&] { seed_in("# caf\xE9\ns = 4"); }), "not UTF-8");
  CHECK_HAS(error_of([&] { seed_in("t = 1\rs = 4\r"); }), "CR alone");
  CHECK_HAS(error_of([&] { seed_in("```toml\ns = 4\n```\n"); }), "code fence");
  CHECK_HAS(error_of([&] { seed_in("t = 1\ns = \xE2\x80\x9Cx\xE2\x80\x9D\n"); }), "curly quotes");
  CHECK_HAS(error_of([&] { seed_in("t = \"C:\\Users\"\n"); }), "separate folders with /");
}

TEST_CASE("a run file has the edition that it names, or else its run's") {
  const auto edition_of = [](const char* text, Edition stored) {
    return RunFile::parse(text, "a", {}, stored).settings().table("data").edition();
  };
  CHECK(edition_of("[data]", Edition::kFirst) == Edition::kFirst);
  CHECK(edition_of("edition = 2\n[data]", Edition::kFirst) == Edition::kSecond);
  CHECK(edition_of("edition = 1\n[data]", Edition::kLatest) == Edition::kFirst);
  CHECK_HAS(error_of([&] { edition_of("[data]", Edition{9}); }), "needs a later trainback");
}

TEST_CASE("a wrong value is named with its line") {
  const RunFile file = changed({});
  const Settings layer = file.settings().table("model").tables("layers")[1];
  CHECK(error_of([&] { layer.integer("rate", kSize); }) ==
        "a.toml:4: model.layers.1.rate: expected a whole number, got 0.5");
  CHECK(error_of([&] {
          layer.number("rate", {1, 2});
        }) == "a.toml:4: model.layers.1.rate: must be at least 1, got 0.5");
  CHECK(error_of([&] { layer.text("field"); }) ==
        "a.toml:4: model.layers.1: the key \"field\" is missing");
  const std::string_view modes[] = {"up", "down"};
  CHECK_HAS(error_of([&] { layer.choice("mode", modes); }), "missing. The choices are: up, down");
  CHECK_HAS(error_of([] { changed({"lr=nan"}).settings().number("lr", kNotNegative); }), "got nan");
  CHECK_HAS(error_of([] { RunFile::parse("a = 1\nb = = 2", "b.toml"); }),
            "b.toml:2: not valid TOML");
}

TEST_CASE("a run file may come from Windows, and may not nest without end") {
  CHECK(RunFile::parse("\xEF\xBB\xBFseed = 5\r\n", "a").settings().integer("seed", {}) == 5);
  CHECK_HAS(error_of([] { RunFile::parse("\xFF\xFEs", "a"); }), "UTF-16");
  const std::string dots(5000, '.');
  CHECK_NOTHROW(RunFile::parse(fmt::format("# {0}\na = '{0}'\nb = \"\\\"{0}\"", dots), "a"));
  for (const std::string part : {"a.", "'a,'.", "\"\".", "a . "}) {
    std::string key;
    for (int i = 0; i < 100000; ++i) key += part;
    CHECK_HAS(error_of([&] { RunFile::parse(key + "a = 1", "a"); }), "too many dots");
  }
  CHECK_HAS(error_of([] { RunFile::parse("a = " + std::string(100000, '['), "a"); }),
            "not valid TOML");
}

}  // namespace
}  // namespace trainback::testing
