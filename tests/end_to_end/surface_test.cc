// What is public stays supported. tests/surface lists it, and these tests hold the program and the
// docs to those lists.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "engine/train/trainer.h"
#include "snapshot/run/run_writer.h"
#include "tests/support/planted.h"
#include "tests/support/text.h"

namespace trainback::testing {
namespace {

using Surface = std::map<std::string, WordSet>;  // "NAME: WORD WORD" is a line of a list.

void check_is_as_listed(const Surface& found, const std::string& list) {
  WordSet lines;
  for (const auto& [name, words] : found) {
    lines.insert(fmt::format("{}:{}{}", name, words.empty() ? "" : " ", fmt::join(words, " ")));
  }
  for (const std::string& line : lines_of(contents_of(in_source("tests/surface/" + list)))) {
    if (!line.starts_with('#'))
      CHECK_MESSAGE(lines.erase(line) == 1, list, " has, and the program has not: ", line);
  }
  for (const std::string& line : lines)
    FAIL_CHECK("the program has, and ", list, " has not: ", line);
}

std::string page(const std::string& name) { return contents_of(in_source("docs/" + name)); }

WordSet words_in_code(const std::string& markdown, std::string_view also = "_") {
  WordSet words;
  for (const std::string& span : code_spans(markdown)) {
    for (const std::string& word : words_of(span, also)) words.insert(word);
  }
  return words;
}

// An error lists what it would have taken, after its last colon.
WordSet listed_in(const std::string& error) {
  REQUIRE_MESSAGE(
      (error.find(" are: ") != std::string::npos || error.find(" these: ") != std::string::npos),
      error);
  const Words words = words_of(error.substr(error.rfind(": ")));
  return {words.begin(), words.end()};
}

// With "--" among the options of those that take a program.
Surface commands_and_options() {
  Surface surface;
  for (const std::string& command : listed_in(plain({"unknown"}).log)) {
    const Finished help = plain({command, "--help"});
    CHECK(help.exit_code == 0);
    CHECK_HAS(help.out.substr(help.out.find("Examples:")), "trainback " + command);
    WordSet& options = surface[command];
    for (const std::string& line : lines_of(help.out)) {
      if (line.ends_with("[-- COMMAND...]")) options.insert("--");
      for (const std::string& word : words_of(line, "-")) {
        if (!word.starts_with('-')) break;
        if (word != "-h" && word != "--help") options.insert(word);
      }
    }
  }
  return surface;
}

// Of a text that may have "trainback COMMAND OPTION..." in it.
void check_options_exist(const std::string& text, const Surface& surface) {
  const Words words = words_of(text.substr(0, text.find("   ")), "-./_");
  const auto start = std::ranges::find(words, "trainback");
  if (words.end() - start < 2 || !surface.contains(start[1])) return;
  for (auto word = start + 2; word != words.end() && word[-1] != "--"; ++word) {
    if (!word->starts_with("--") || *word == "--help") continue;
    CHECK_MESSAGE(surface.at(start[1]).contains(*word), *word, " in: ", text);
  }
}

TEST_CASE(
    "the commands and their options are the listed ones, and the docs have those and no others") {
  const Surface surface = commands_and_options();
  check_is_as_listed(surface, "commands.txt");

  const std::string manual = page("command-line.md");
  WordSet shared =
      words_in_code(section_of(manual, "## Options of the commands that compute"), "-");
  shared.insert("--json");
  for (const auto& listed : surface) {
    const std::string& command = listed.first;
    const WordSet& options = listed.second;
    const std::string section = section_of(manual, "### `" + command);
    CHECK_MESSAGE(!section.empty(), command);
    const WordSet described = words_in_code(section, "-");
    for (const std::string& option : options) {
      CHECK_MESSAGE((described.contains(option) || shared.contains(option)), command, " ", option);
    }
    for (const std::string& line : lines_of(section)) {
      if (line.starts_with("### ")) check_options_exist("trainback " + line.substr(4), surface);
      if (line.starts_with("| `--"))
        check_options_exist(fmt::format("trainback {} {}", command, code_spans(line)[0]), surface);
    }
    for (const std::string& line : lines_of(plain({command, "--help"}).out))
      check_options_exist(line, surface);
  }

  std::string all = contents_of(in_source("README.md"));
  for (const std::string& name : list_folder(in_source("docs"))) {
    if (name.ends_with(".md")) all += page(name);
  }
  for (const std::string& span : code_spans(all)) check_options_exist(span, surface);
  for (const std::string& line : lines_of(all)) {
    if (line.starts_with("trainback ") || line.starts_with("$ "))
      check_options_exist(line, surface);
  }
}

struct EveryResult : PlantedRun {
  Surface surface;

  // The keys of an object go under the key that holds it.
  void collect(const std::string& holder, const nlohmann::json& value) {
    for (const auto& [key, item] : value.items()) {
      if (value.is_object() && has_free_keys(holder, key)) continue;
      if (value.is_object()) surface[holder].insert(key);
      if (item.is_structured()) collect(value.is_object() ? key : holder, item);
    }
  }

  Finished expect(int exit_code, const std::string& status, Words words,
                  const Words& program = {}) {
    words.emplace_back("--json");
    if (!program.empty()) words.emplace_back("--");
    words.insert(words.end(), program.begin(), program.end());
    Finished done = plain(words);
    INFO(done.out, done.log);
    CHECK(done.exit_code == exit_code);
    CHECK(done.text("/status") == status);
    collect(exit_code == 2 ? "an error" : "trainback " + words.front(), done.json);
    return done;
  }

  void on_a_sound_run() {
    const std::string other = path() / "other";
    expect(0, "ok", {"train", run_file, "--out", folder, "--until", "15"});
    expect(0, "ok", {"resume", folder});
    expect(2, "error", {"resume", other});
    expect(0, "ok", {"replay", folder, "--watch", "*", "--break", "step > 1"});
    expect(0, "ok", {"replay", folder, "--from", "38", "--watch", "gradient_norm"});
    expect(0, "ok", {"pin", folder});
    expect(0, "ok", {"inspect", folder, "--step", "5"});
    expect(0, "ok", {"export", folder, "-o", path() / "weights"});
    expect(0, "ok", {"fork", folder, "--at", "5", "--out", other, "--set", "optimizer.lr=0.1"});
    expect(0, "ok", {"resume", other});
    expect(0, "ok", {"diff", folder, other, "--step", "5"});
    for (const char* command : {"diff", "bisect"}) expect(1, "diverged", {command, folder, other});

    write_image_run(data, change("image", std::string(36, 'x')));
    expect(3, "diverged", {"replay", folder});
    std::filesystem::rename(data, path() / "gone");
    for (const char* command : {"diff", "bisect"}) expect(1, "diverged", {command, folder, other});
    flip_byte(Path(other) / "snapshots/000000000020.tbs", 100);
    expect(1, "failed", {"verify", other});
    expect(0, "ok", {"verify", other, "--repair"});
  }

  void on_a_bad_record() {
    const std::string failed = path() / "failed";
    const std::string skipping = path() / "skipping";
    const std::string bundle = path() / "failure.tbk";
    const std::string exploded = path() / "exploded";
    write_image_run(data);
    expect(1, "failed", {"train", run_file, "--out", exploded, "--set", "optimizer.lr=1e30"});
    expect(1, "failed", {"explain", exploded});

    write_image_run(data, with_floats(NAN));
    const std::string step = std::to_string(
        expect(1, "failed", {"train", run_file, "--out", failed, "--set", "model.input=x"})
            .number("/step"));
    for (const char* command : {"resume", "replay", "explain"})
      expect(1, "failed", {command, failed});
    expect(0, "failed", {"inspect", failed});
    expect(0, "ok", {"bundle", failed, "-o", bundle});
    expect(0, "failed", {"inspect", bundle});
    expect(0, "ok", {"report", bundle, "-o", path() / "page.html"});

    write_image_run(data, change("label", std::vector<int64_t>{4}));
    expect(0, "ok", {"records", data / kBadFile});
    expect(1, "failed", {"records", run_file});
    expect(0, "ok", {"train", run_file, "--out", skipping, "--set", "data.on_bad_record=skip"});
    expect(0, "ok", {"records", skipping, "--step", step});
  }

  void on_a_program() {
    const std::string crashed = path() / "crashed";
    const Words program{OWN_LOOP_PROGRAM, crashed};
    Program(program).wait();
    for (const char* command : {"replay", "explain"})
      expect(1, "failed", {command, crashed}, program);
    const Words mended{
        "env", "TRAINBACK_ON_CHANGE=accept", program[0], crashed, "--fixed", "--rate", "0.2"};
    expect(0, "ok", {"resume", crashed}, mended);
    expect(0, "ok", {"inspect", crashed});
    expect(0, "ok", {"check"}, program);
    // Its rate follows its process's number.
    expect(3, "diverged", {"check"},
           {"sh", "-c", R"("$0" "$1" --rate 0.0$$)", program[0], crashed});

    RunWriter writer = RunWriter::open(folder);
    RunInfo info = writer.folder().info();
    info.launches = {{.sources = {{"train.py", "hash"}}}};
    info.source_texts["hash"] = "pass\n";
    writer.set_info(info);
    expect(0, "ok", {"inspect", folder, "--source", "train.py"});
    const auto marker = writer.start_marker(kStepsInRun);
    marker->begin(kStepsInRun, {}, {});
    expect(0, "ok", {"inspect", folder});
  }
};

TEST_CASE_FIXTURE(EveryResult,
                  "the exit codes and the JSON keys are the listed ones, and documented") {
  on_a_sound_run();
  on_a_bad_record();
  on_a_program();
  expect(0, "ok", {"selftest", "--isa", std::string(name_of(available_isas().back()))});
  check_is_as_listed(surface, "json.txt");

  const std::string section = section_of(page("command-line.md"), "## JSON");
  const WordSet described = words_in_code(section);
  WordSet all;
  for (const auto& listed : surface) {
    const std::string& holder = listed.first;
    const WordSet& keys = listed.second;
    for (const std::string& key : keys) CHECK_MESSAGE(described.contains(key), key, " of ", holder);
    all.insert(keys.begin(), keys.end());
  }
  for (const std::string& row : lines_of(section)) {
    if (!row.starts_with("| `")) continue;
    for (const std::string& key : words_in_code(row.substr(0, row.find('|', 1))))
      CHECK_MESSAGE(all.contains(key), key);
  }
}

// Learns a run file's keys and choices from what it says to one that it does not know.
struct EveryKey : PlantedRun {
  Surface surface;

  WordSet listed_after(const Words& changes) const {
    return listed_in(error_of([&] { Trainer(RunFile::load(run_file, changes), data, {{1}}); }));
  }
  void keys(const std::string& name, const std::string& table, Words changes = {}) {
    changes.push_back(table + "unknown=0");
    surface[name] = listed_after(changes);
  }
  void choices(const std::string& name, const std::string& key, Words changes = {}) {
    changes.push_back(key + "=unknown");
    surface[name + " ="] = listed_after(changes);
  }
  // For a table whose key `tag` decides which others it takes.
  void kinds(const std::string& name, const std::string& table, const std::string& tag) {
    const auto as = [&](const std::string& kind) {
      return fmt::format("{}={{{}='{}'}}", table, tag, kind);
    };
    for (const std::string& kind : listed_after({as("unknown")}))
      keys(name + " " + kind, table + ".", {as(kind)});
  }
};

TEST_CASE_FIXTURE(EveryKey, "a run file's keys and choices are the listed ones, and documented") {
  keys("top", "");
  for (const std::string table : {"model", "validation", "snapshot"}) keys(table, table + ".");
  keys("mix", "data.", {"data={sources=[]}"});
  keys("source", "data.sources.0.", {"data={sources=[{format='tfrecord'}]}"});
  kinds("format", "data", "format");
  kinds("op", "data.pipeline.0", "op");
  kinds("layer", "model.layers.0", "type");
  kinds("init", "model.layers.1.init", "type");
  kinds("optimizer", "optimizer", "type");
  kinds("schedule", "optimizer.schedule", "type");
  choices("loss", "model.loss");
  choices("activation", "model.layers.1.activation");
  choices("padding", "model.layers.0.padding",
          {"model.layers.0={type='conv2d', filters=1, kernel=1}"});
  choices("dtype", "data.pipeline.3.dtype");
  choices("payload", "data.payload");
  choices("on_bad_record", "data.on_bad_record");
  check_is_as_listed(surface, "run_file.txt");

  const WordSet described =
      words_in_code(page("run-file.md") + page("data.md") + page("data-formats.md"));
  for (const auto& listed : surface) {
    const std::string& name = listed.first;
    const WordSet& words = listed.second;
    const Words parts = words_of(name);
    if (parts.size() == 2) CHECK_MESSAGE(described.contains(parts[1]), name);
    for (const std::string& word : words)
      CHECK_MESSAGE(described.contains(word), word, " of ", name);
  }
}

}  // namespace
}  // namespace trainback::testing
