#include "replay/privacy/masking.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <sstream>
#include <utility>

namespace trainback {
namespace {

constexpr size_t kLongestNumber = 24;
constexpr size_t kLongestName = 80;
constexpr size_t kNowhere = std::string_view::npos;

bool is_lower(char letter) { return letter >= 'a' && letter <= 'z'; }
bool is_upper(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

// Whether it is not empty, and has only letters, digits and `others`.
bool is_made_of(std::string_view text, std::string_view others) {
  return !text.empty() && std::ranges::all_of(text, [&](char letter) {
    return is_lower(letter) || is_upper(letter) || is_digit(letter) ||
           others.find(letter) != kNowhere;
  });
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (is_upper(letter)) letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

bool is_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  // from_chars would take any letters in "nan(...)".
  if (text.size() > kLongestNumber || text.find('(') != kNowhere) return false;
  double value = 0;
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), value);
  return problem == std::errc() && end == text.end();
}

bool is_name(std::string_view text) {
  return text.size() <= kLongestName && is_made_of(text, "_-.+~");
}

// This check only applies to numbers and booleans, so a false alarm costs little.
bool is_named_like_secret(std::string_view name) {
  const std::string lower = lower_case(name);
  for (const char* part : {"key", "token", "secret", "pass", "pwd", "auth", "cred", "cookie",
                           "session", "signature", "private", "bearer", "licen", "account"}) {
    if (lower.find(part) != kNowhere) return true;
  }
  // These are short enough to be a part of harmless names, so they count only as whole words.
  for (const std::string& word : words_in_name(name)) {
    if (is_one_of(word, {"pw", "pin", "pincode", "otp", "totp", "mfa", "sig", "sas", "pat", "psk",
                         "jwt", "salt", "code", "cvv", "ssn"})) {
      return true;
    }
  }
  return name == "-p" || name == "-P";
}

bool is_python(std::string_view name) {
  for (const std::string_view stem : {"python", "pypy"}) {
    if (name.starts_with(stem) && name.find_first_not_of("0123456789.t", stem.size()) == kNowhere) {
      return true;
    }
  }
  return false;
}

// Programs and modules that start another, whose name is then among their arguments.
bool is_launcher(std::string_view name) {
  return is_one_of(name, {"env", "nice", "nohup", "time", "timeout", "taskset", "numactl", "gdb",
                          "mpirun", "mpiexec", "srun", "torchrun", "accelerate", "deepspeed", "uv",
                          "poetry", "pdb", "torch.distributed.run", "torch.distributed.launch"});
}

std::string without_folder(const std::string& path) { return path.substr(path.rfind('/') + 1); }

// "KEY=VALUE" as its two parts. The key is empty for anything else, such as padded base64.
std::pair<std::string, std::string> as_assignment(const std::string& word) {
  const size_t equals = word.find('=');
  if (equals == kNowhere || word.find_first_not_of('=', equals) == kNowhere ||
      !is_name(word.substr(0, equals))) {
    return {};
  }
  return {word.substr(0, equals), word.substr(equals + 1)};
}

// The value of `option`. In `--set lr=0.1` it is an assignment itself.
std::string masked_value(const std::string& option, const std::string& value) {
  const auto [key, assigned] = as_assignment(value);
  const bool harmless = key.empty() ? is_harmless(option, value)
                                    : !is_named_like_secret(option) && is_harmless(key, assigned);
  return harmless ? value : kMasked;
}

std::string masked_assignment(const std::string& word) {
  const auto [key, value] = as_assignment(word);
  return key.empty() ? masked_value("", word) : key + "=" + masked_value(key, value);
}

// Takes a command's words in turn, and knows whose argument each one is.
class WordMasker {
 public:
  std::string next(const std::string& word) {
    const std::string before = std::exchange(before_, "");
    if (place_ == Place::kProgram) {
      return as_assignment(word).first.empty() ? program(word) : masked_assignment(word);
    }
    if (place_ == Place::kModule) return module(word);
    if (place_ == Place::kPython) return of_python(word, before);
    if (word.size() > 1 && word.starts_with('-') && !is_number(word)) return option(word, before);
    if (place_ == Place::kLauncher && !is_named_like_secret(before)) {
      if (names_program(word)) return program(word);
      if (is_one_of(word, {"run", "launch"})) return word;
    }
    if (word == "{}") return word;  // It stands for the run's path.
    // An option may take several values.
    const bool is_value = !before.empty() || is_named_like_secret(option_);
    return is_value ? masked_value(option_, word) : masked_assignment(word);
  }

 private:
  enum class Place : uint8_t { kProgram, kLauncher, kPython, kModule, kArguments };

  static bool names_program(const std::string& word) {
    const std::string name = without_folder(word);
    return word.find_first_of("=:") == kNowhere &&
           (is_python(name) || is_launcher(name) || name.ends_with(".py"));
  }

  std::string program(const std::string& word) {
    const std::string name = without_folder(word);
    place_ = is_python(name) ? Place::kPython : place_after(name);
    option_.clear();
    return is_name(name) ? name : kMasked;
  }

  std::string module(const std::string& name) {
    place_ = place_after(name);
    return is_name(name) ? name : kMasked;
  }

  static Place place_after(const std::string& name) {
    return is_launcher(name) ? Place::kLauncher : Place::kArguments;
  }

  // The interpreter's own options are letters, of which only the last may take a value.
  std::string of_python(const std::string& word, const std::string& before) {
    if (!before.empty()) return kMasked;
    if (!word.starts_with('-')) return program(word);
    if (word == "-") place_ = Place::kArguments;
    const size_t letter = word.find_first_not_of("bBdEiIOPqsSuvx", 1);
    if (letter == kNowhere) return word;
    if (word[letter] == '-') return option(word, before);
    const std::string flags = word.substr(0, letter + 1);
    const std::string value = word.substr(letter + 1);
    if (word[letter] == 'm') {
      place_ = Place::kModule;
      return value.empty() ? word : flags + module(value);
    }
    if (word[letter] == 'c') place_ = Place::kArguments;
    if (!value.empty()) return flags + kMasked;
    return before_ = option_ = word;
  }

  std::string option(const std::string& word, const std::string& before) {
    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    // A secret may itself start with a dash.
    const bool surely_option = name.starts_with("--") &&
                               name.find_first_not_of("abcdefghijklmnopqrstuvwxyz_-.") == kNowhere;
    if (is_named_like_secret(before) && !surely_option) return kMasked;
    if (!word.starts_with("--") && word.size() > 2) {
      // Nothing tells the option -lr from the option -l with the value r.
      const std::string letter = word.substr(0, 2);
      const std::string value = word.substr(2);
      option_ = is_named_like_secret(word) ? word : letter;
      if (!is_name(letter)) return kMasked;
      return is_harmless(letter, value) ? word : letter + kMasked;
    }
    if (!is_name(name)) return kMasked;
    if (equals == kNowhere) return before_ = option_ = word;
    option_.clear();
    return name + "=" + masked_value(name, word.substr(equals + 1));
  }

  Place place_ = Place::kProgram;
  std::string option_;  // The last one, which the words since may be values of.
  std::string before_;  // The same, if it was the word just before.
};

std::vector<std::string> split_words(std::string_view line) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (const char letter : line) {
    if (quote == 0 && letter == ' ') {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (quote == 0 ? letter == '\'' || letter == '"' : letter == quote) {
      quote = quote == 0 ? letter : '\0';
    } else {
      words.back() += letter;
    }
  }
  return words;
}

// The values that choose a library's kernels, which a reader of a report needs.
bool names_a_choice(std::string_view value) {
  return is_one_of(lower_case(value),
                   {"default", "auto", "all", "compatible", "random", "sse41", "avx", "avx2",
                    "avx512", "avx512_core", "tensorflow", "torch", "jax", ":4096:8", ":16:8"});
}

}  // namespace

std::vector<std::string> words_in_name(std::string_view name) {
  const std::string lower = lower_case(name);
  std::string spaced;
  for (size_t i = 0; i < name.size(); ++i) {
    if (i > 0 && is_upper(name[i]) && is_lower(name[i - 1])) spaced += ' ';
    spaced += is_lower(lower[i]) ? lower[i] : ' ';
  }
  std::istringstream stream(spaced);
  std::vector<std::string> words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

bool is_harmless(std::string_view name, std::string_view value) {
  return (is_number(value) || is_one_of(lower_case(value), {"true", "false"})) &&
         !is_named_like_secret(name);
}

std::vector<std::string> masked_words(const std::vector<std::string>& words) {
  WordMasker masker;
  std::vector<std::string> shown;
  shown.reserve(words.size());
  for (const std::string& word : words) shown.push_back(masker.next(word));
  return shown;
}

std::string masked_command(std::string_view line) {
  std::vector<std::string> words = masked_words(split_words(line));
  for (std::string& word : words) {
    // What is left of a word has no quote in it.
    if (!is_made_of(word, "_-.+=")) word = fmt::format("'{}'", word);
  }
  return fmt::format("{}", fmt::join(words, " "));
}

Environment masked(Environment environment) {
  const auto mask = [](std::string_view name, std::string& value) {
    if (!is_harmless(name, value) && !names_a_choice(value)) value = kMasked;
  };
  for (auto& [name, value] : environment.facts) {
    const bool is_variable = std::ranges::none_of(name, is_lower);
    if (is_variable) mask(name, value);
  }
  if (environment.hash_seed) mask("", *environment.hash_seed);
  if (environment.command) environment.command = masked_command(*environment.command);
  return environment;
}

std::optional<ForkOrigin> masked(std::optional<ForkOrigin> fork) {
  if (!fork) return fork;
  fork->parent = kMasked;
  for (std::string& change : fork->changes) change = masked_assignment(change);
  return fork;
}

}  // namespace trainback
