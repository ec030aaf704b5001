// Runs what README.md and docs/ show, from the pages' own text. Each page starts in a new folder.
//
//   console  Each command after "$ " is run, and must print the lines under it. "..." is anything.
//   sh       Each line that starts trainback on a run file's run must succeed, on a small dataset.
//   toml     With "# NAME.toml" as its first line, it is written for the commands. Any other is
//            completed to a run file, and trained.
//
// A page's shell blocks are for Python from one that names `python` up to one that names a run
// file. tests/python follows those.
#include <algorithm>

#include "tests/support/formats.h"
#include "tests/support/images.h"
#include "tests/support/program.h"
#include "tests/support/text.h"

namespace trainback::testing {
namespace {

struct Block {
  std::string language;
  std::string text;
};

std::vector<Block> blocks_of(const std::string& page) {
  std::vector<Block> blocks;
  bool within = false;
  for (const std::string& line : lines_of(page)) {
    if (line.starts_with("```")) {
      within = !within;
      if (within) blocks.push_back({line.substr(3)});
    } else if (within) {
      blocks.back().text += line + "\n";
    }
  }
  return blocks;
}

bool has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool shows(const std::string& output, std::string_view line) {
  size_t at = 0;
  while (at != std::string::npos && !line.empty()) {
    const std::string_view part = line.substr(0, line.find("..."));
    at = output.find(part, at);
    line.remove_prefix(std::min(line.size(), part.size() + 3));
  }
  return at != std::string::npos;
}

// The files that the examples of run files name.
struct ExampleData : Scratch {
  ExampleData() {
    const Features image{{"image", std::string(784, 'x')}, {"label", std::vector<int64_t>{9}}};
    const Features text{{"ids", std::vector<int64_t>(300, 1)}};
    write_examples(path() / "train-0.tfrecord", {image, image});
    write_examples(path() / "test-0.tfrecord", {image});
    write_examples(path() / "web-0", {text});
    write_lmdb(path() / "books", {{"first", serialize_example(text)}});
    overwrite(path() / "x-0.npy", npy("<f4", "2, 1", raw<float>({1, 2})));
    overwrite(path() / "y-0.npy", npy("|u1", "2,", raw<uint8_t>({0, 1})));
    overwrite(path() / "iris.csv", "length,width,species\n5.1,3.5,setosa\n6.3,3.3,virginica\n");
  }
};

// Many examples show only [data], or one key of it.
std::string completed(std::string example) {
  if (has(example, "[model]")) return example;
  if (!has(example, "[data]")) {
    example = "[data]\nformat = 'npy'\npipeline = [{ op = 'batch', size = 2 }]\n" + example;
  }
  std::string model = "input = 'image'\ntarget = 'label'\nlayers = [{ type = 'flatten' }, ";
  if (has(example, "\"ids\"")) {
    model =
        "input = 'ids'\ntarget = 'next'\nlayers = [{ type = 'embedding', vocabulary = 2, width = 2 "
        "}, ";
  } else if (has(example, "x = ")) {
    model = "input = 'x'\ntarget = 'y'\nlayers = [";
  }
  return fmt::format(
      "epochs = 1\noptimizer.type = 'sgd'\n{}\n[model]\nloss = 'cross_entropy'\n{}{{ type = "
      "'dense', units = 10 }}]\n",
      example, model);
}

constexpr std::string_view kShell = R"(cd "$0"; export PATH=$1:$2:$PATH HOME=$0 TMPDIR=$0; exec 2>&1
emulated=$3; shift 3; launcher=$*
trainback() { case $* in *cuda*) "$emulated" "$@" ;; *) command trainback "$@" ;; esac; }
mpirun() { if [ "$launcher" ]; then command $launcher "$@"; else shift 2; "$@"; fi; }
)";

struct Reader : Scratch {
  int commands = 0;
  int run_files = 0;
  bool is_for_python = false;

  Reader() {
    std::filesystem::create_directory_symlink(in_source("examples"), path() / "examples");
  }

  void follow(const Block& block) {
    INFO(block.text);
    if (block.language == "console" || block.language == "sh") {
      is_for_python |= has(block.text, "python ") || has(block.text, "torchrun ");
      is_for_python &= !has(block.text, ".toml");
      if (is_for_python) return;
    }
    if (block.language == "console") follow_transcript(block.text);
    if (block.language == "sh") follow_commands(block.text);
    if (block.language == "toml") follow_run_file(block.text);
  }

  Finished type(const std::string& command) {
    ++commands;
    Words words{"sh",
                "-c",
                std::string(kShell) + command,
                path(),
                Path(TRAINBACK_PROGRAM).parent_path(),
                Path(OWN_LOOP_PROGRAM).parent_path(),
                EMULATED_PROGRAM};
    for (const std::string& word : mpi_launcher()) words.push_back(word);
    Finished done = Program(words).wait();
    CHECK_MESSAGE(!has(done.out, "Sanitizer"), done.out);
    return done;
  }

  void follow_transcript(const std::string& text) {
    if (has(text, " demo.toml") && !path_exists(path() / "demo.toml")) take_the_demos_data();
    Finished done;
    for (const std::string& line : lines_of(text)) {
      if (line.starts_with("$ ")) {
        done = type(line.substr(2));
        const bool error_is_shown = has(text, line + "\ntrainback: ");
        const bool abort_is_shown = has(text, line + "\nAborted\n");
        CHECK_MESSAGE((abort_is_shown || done.exit_code < (error_is_shown ? 3 : 2)), line, "\n",
                      done.out);
      } else {
        CHECK_MESSAGE(shows(done.out, line), line, "\nis not in\n", done.out);
      }
    }
  }

  void follow_commands(const std::string& text) {
    for (const std::string& line : lines_of(text)) {
      if (!line.starts_with("trainback ") && !line.starts_with("mpirun ")) continue;
      for (const std::string& word : words_of(line, "._-")) {
        if (word.ends_with(".toml") && !path_exists(path() / word)) {
          std::filesystem::rename(write_image_run(path()), path() / word);
        }
      }
      const Finished done = type(line);
      CHECK_MESSAGE(done.exit_code == 0, line, "\n", done.out);
    }
  }

  void follow_run_file(const std::string& text) {
    ++run_files;
    const std::string first = lines_of(text).at(0);
    if (first.starts_with("# ") && first.ends_with(".toml"))
      return overwrite(path() / first.substr(2), text);
    const ExampleData data;
    overwrite(data / "example.toml", completed(text));
    const Finished trained =
        run({"train", data / "example.toml", "--out", data / "run", "--until", "1"});
    CHECK_MESSAGE(trained.number("/step") == 1, trained.out);
  }

  void take_the_demos_data() const {
    const Scratch demo;
    REQUIRE(run({"demo", "--out", demo.path()}).exit_code == 0);
    std::filesystem::copy(demo / "data", path());
  }
};

TEST_CASE("the commands and the run files of each page do what it says") {
  std::vector<Path> pages{"README.md"};
  for (const Path name : list_folder(in_source("docs"))) {
    if (name.extension() == ".md") pages.push_back("docs" / name);
  }
  int commands = 0;
  int run_files = 0;
  for (const Path& page : pages) {
    INFO(page.string());
    Reader reader;
    for (const Block& block : blocks_of(contents_of(in_source(page)))) reader.follow(block);
    commands += reader.commands;
    run_files += reader.run_files;
  }
  CHECK(commands >= 35);
  CHECK(run_files >= 5);
}

}  // namespace
}  // namespace trainback::testing
