#include "debug/runners/python_command.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace trainback::debug {
namespace {

using Words = std::vector<std::string>;

constexpr const char* kRecorder = "trainback._record";

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, word) != choices.end();
}

std::string_view base_name(std::string_view word) { return word.substr(word.rfind('/') + 1); }

// Such as python, python3.12, python3.13t and python3-dbg.
bool is_python(std::string_view word) {
  std::string_view name = base_name(word);
  if (!name.starts_with("python") || word.find('=') != word.npos) return false;
  name.remove_prefix(std::string_view("python").size());
  if (name.ends_with("-dbg")) name.remove_suffix(std::string_view("-dbg").size());
  return name.find_first_not_of("0123456789.dmt") == name.npos;
}

// These take options of their own, and then a script or `-m MODULE`.
bool is_launcher_module(std::string_view name) {
  return is_one_of(name, {"torch.distributed.run", "torch.distributed.launch", "pdb", "cProfile",
                          "debugpy", "accelerate.commands.launch"});
}

// The launchers' options that take no value, and that may stand just before a script's name.
bool is_launcher_flag(std::string_view word) {
  return is_one_of(word, {"--standalone", "--use-env", "--use_env", "--virtual-local-rank",
                          "--virtual_local_rank", "--wait-for-client", "--multi_gpu", "--multi-gpu",
                          "--cpu", "--quiet", "--debug", "--use_fsdp", "--use_deepspeed"});
}

class Rewriter {
 public:
  explicit Rewriter(Words words) : words_(std::move(words)), first_(words_.front()) {}

  Words rewrite() && {
    bool in_uv = false;
    for (size_t at = 0; at < words_.size(); ++at) {
      const std::string& word = words_[at];
      if (at > 0 && in_uv && is_one_of(words_[at - 1], {"-p", "--python"})) continue;
      if (enter(at)) return std::move(words_);
      if (in_uv && (word.ends_with(".py") || is_one_of(word, {"-m", "--module"}))) {
        after_launcher(at);
        return std::move(words_);
      }
      // What follows are that program's own arguments.
      if ((word.ends_with(".py") || word.ends_with(".sh")) && word.find('=') == word.npos) {
        refuse_script(word);
      }
      in_uv = in_uv || (base_name(word) == "uv" && is_at(at + 1, "run"));
    }
    refuse(fmt::format("`{}` is not known to start a Python script", shell_word(first_)));
  }

 private:
  bool is_at(size_t at, std::string_view word) const {
    return at < words_.size() && words_[at] == word;
  }

  // Rewrites the rest, if the word at `at` is Python or a launcher.
  bool enter(size_t at) {
    const std::string_view name = base_name(words_[at]);
    if (is_python(words_[at])) {
      after_python(at + 1);
    } else if (is_one_of(name, {"torchrun", "accelerate-launch"})) {
      after_launcher(at + 1);
    } else if (name == "accelerate" && is_at(at + 1, "launch")) {
      after_launcher(at + 2);
    } else {
      return false;
    }
    return true;
  }

  void after_python(size_t at) {
    for (; at < words_.size(); ++at) {
      const std::string word = words_[at];
      if (word == "--") {
        erase(at);
        break;
      }
      if (word.size() < 2 || word.front() != '-') break;
      if (word.starts_with("--")) {
        at += word == "--check-hash-based-pycs" ? 1 : 0;
        continue;
      }
      // Python's options may be joined, as in -um, and these four end such a word.
      const size_t letter = word.find_first_of("cmWX");
      if (letter == word.npos) continue;
      const std::string value = word.substr(letter + 1);
      if (word[letter] == 'c') refuse("`python -c` runs no file, so put the code in one");
      if (word[letter] != 'm') {
        at += value.empty() ? 1 : 0;
        continue;
      }
      erase(at);
      if (letter > 1) insert(at++, {word.substr(0, letter)});
      if (!value.empty()) insert(at, {value});
      return at_module(at);
    }
    at_script(at);
  }

  void after_launcher(size_t at) {
    bool runs_module = false;
    while (at < words_.size() && words_[at].size() > 1 && words_[at].front() == '-') {
      const std::string word = words_[at];
      if (is_one_of(word, {"--no-python", "--no_python", "--run-path", "--run_path"})) {
        refuse(fmt::format("the launcher must start Python itself, so leave out {}", word));
      }
      // torchrun's -m is a flag, which may stand before its other options.
      if (word == "--module" || word.starts_with("-m")) {
        runs_module = true;
        erase(at);
        if (word.starts_with("-m") && word != "-m") insert(at, {word.substr(2)});
        continue;
      }
      if (word == "--") {
        erase(at);
        break;
      }
      ++at;
      const bool may_take_value = word.find('=') == word.npos && !is_launcher_flag(word);
      if (may_take_value && at + 1 < words_.size() && !words_[at].starts_with('-') &&
          !words_[at].ends_with(".py")) {
        ++at;
      }
    }
    runs_module ? at_module(at) : at_script(at);
  }

  // The module's `-m` has been taken out.
  void at_module(size_t at) {
    if (at >= words_.size()) refuse("-m is not followed by a module");
    const std::string module = words_[at];
    insert(at, {"-m"});
    if (is_launcher_module(module)) return after_launcher(at + 2);
    if (module != kRecorder) insert(at, {"-m", kRecorder});
  }

  void at_script(size_t at) {
    if (at >= words_.size() || words_[at] == "-") {
      refuse("the command names no script, and standard input cannot be recorded");
    }
    if (!enter(at)) insert(at, {"-m", kRecorder});
  }

  void erase(size_t at) { words_.erase(words_.begin() + static_cast<ptrdiff_t>(at)); }
  void insert(size_t at, std::initializer_list<std::string> more) {
    words_.insert(words_.begin() + static_cast<ptrdiff_t>(at), more);
  }

  [[noreturn]] static void refuse_script(const std::string& word) {
    if (word.ends_with(".sh")) {
      refuse(fmt::format("trainback cannot see into {}, so give it the Python command from there",
                         shell_word(word)));
    }
    throw Error("{0} has to be started by Python: after --, write `python {0}`", shell_word(word));
  }

  [[noreturn]] static void refuse(const std::string& why) {
    throw Error(
        "{}. After --, write `python FILE`, `python -m MODULE`, or the same under torchrun or "
        "`accelerate launch`",
        why);
  }

  Words words_;
  std::string first_;
};

}  // namespace

Words with_recorder(Words words) {
  if (words.empty()) {
    throw Error("name the script after --, as in `trainback record -- python train.py`");
  }
  return Rewriter(std::move(words)).rewrite();
}

}  // namespace trainback::debug
