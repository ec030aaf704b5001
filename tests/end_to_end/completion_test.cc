// Types into real shells, and looks at what Tab makes of it.
#include "tests/support/program.h"

namespace trainback::testing {
namespace {

struct Typing : Scratch {
  Typing() {
    std::filesystem::create_directory(path() / "my run");
    overwrite(path() / "my.toml", "");
    overwrite(path() / "other.toml", "");
  }

  void write_script(const std::string& shell) const {
    const Finished printed = plain({"completion", shell});
    REQUIRE(printed.exit_code == 0);
    overwrite(path() / "script", printed.out);
  }

  // The words that the command gets, when `typed` and a Tab and Enter are pressed.
  std::string in_bash(const std::string& typed) const {
    overwrite(
        path() / "keys",
        "source ./script; trainback() { printf '<%s>' \"$@\"; }\ntrainback " + typed + "\t\n");
    return Program({"sh", "-c",
                    R"(cd "$0"; TERM=dumb HISTFILE= INPUTRC=/dev/null bash --norc -i +m < keys)",
                    path()})
        .wait()
        .out;
  }
};

TEST_CASE_FIXTURE(Typing, "bash completes commands, options, choices and paths") {
  write_script("bash");
  CHECK(in_bash("bis") == "<bisect>");
  CHECK(in_bash("--v") == "<--version>");
  CHECK(in_bash("bundle a --mi") == "<bundle><a><--minimize>");
  CHECK(in_bash("replay a --mi") == "<replay><a><--mi>");
  CHECK(in_bash("train --isa sc") == "<train><--isa><scalar>");
  CHECK(in_bash("train --device=cu") == "<train><--device=cuda>");
  CHECK(in_bash("completion z") == "<completion><zsh>");
  CHECK(in_bash("train ot") == "<train><other.toml>");
  CHECK(in_bash("train --until ot") == "<train><--until><ot>");
  CHECK(in_bash("resume my") == "<resume><my run/>");
  CHECK(in_bash("replay my\\ r") == "<replay><my run/>");
  CHECK(in_bash("replay a -- mkfif") == "<replay><a><--><mkfifo>");
  CHECK(in_bash("replay a -- python ot") == "<replay><a><--><python><other.toml>");
}

TEST_CASE("each shell gets its own script, and another shell is refused") {
  CHECK(plain({"completion", "zsh"}).out.starts_with("#compdef trainback\n"));
  CHECK_HAS(plain({"completion", "zsh"}).out, "\"--device=[What to compute on");
  CHECK_HAS(plain({"completion", "fish"}).out, "'__trainback_in bundle' -s o -l out -r -F");
  const Finished refused = plain({"completion", "csh"});
  CHECK(refused.exit_code == 2);
  CHECK_HAS(refused.log, "bash, zsh or fish");
}

}  // namespace
}  // namespace trainback::testing
