#include "replay/privacy/secrets.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "replay/privacy/masking.h"

namespace trainback {
namespace {

using Texts = std::vector<std::string>;
using WordSet = std::set<std::string_view>;

constexpr size_t kShortestQuoted = 4;
// From this length on, a value does not occur inside another word by chance.
constexpr size_t kDistinctLength = 8;
constexpr size_t kRandomLength = 20;
constexpr size_t kUuidLength = 36;

bool is_alphanumeric(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

// As a generated key does, and a word, a number of a record or a file's name does not.
bool looks_random(std::string_view text) {
  if (text.size() == kUuidLength && std::ranges::count(text, '-') == 4) return true;
  size_t run = 0;
  return std::ranges::any_of(text, [&](char letter) {
    run = is_alphanumeric(letter) ? run + 1 : 0;
    return run >= kRandomLength;
  });
}

// A false alarm takes a text from the steps. So a name such as `token` or `key`, which a loop over
// text uses for its data, counts only with a word before it that settles it, or a random value.
bool is_credential(std::string_view name, std::string_view value) {
  static const WordSet kSure{"password",      "passwd",     "passphrase", "apikey",
                             "authorization", "credential", "credentials"};
  static const WordSet kDoubtful{"key",    "keys", "token", "tokens",
                                 "secret", "auth", "pass",  "cookie"};
  static const WordSet kSettling{"api",    "access", "auth",    "secret", "private", "client",
                                 "bearer", "oauth",  "refresh", "hf",     "hub",     "wandb"};
  const Texts words = words_in_name(name);
  if (words.empty() || value.empty()) return false;
  if (kSure.contains(words.back())) return true;
  const std::string before = words.size() > 1 ? words[words.size() - 2] : "";
  if (before == "secrets" || before == "credentials") return true;
  return kDoubtful.contains(words.back()) && (kSettling.contains(before) || looks_random(value));
}

// Those that show by their form: the password in a URL, and the keys of well-known services.
Texts evident_credentials(std::string_view text) {
  Texts found;
  for (size_t at = text.find("://"); at != text.npos; at = text.find("://", at + 1)) {
    std::string_view host = text.substr(at + 3);
    host = host.substr(0, host.find_first_of("/ \n'\""));
    const size_t colon = host.find(':');
    const size_t sign = host.rfind('@');
    if (sign != host.npos && colon < sign) found.emplace_back(host.substr(0, sign));
  }
  for (size_t start = 0, end = 0; start < text.size(); start = ++end) {
    while (end < text.size() &&
           (is_alphanumeric(text[end]) || text[end] == '_' || text[end] == '-')) {
      ++end;
    }
    const std::string_view word = text.substr(start, end - start);
    for (const char* prefix : {"hf_", "sk-", "ghp_", "github_pat_", "glpat-", "xoxb-", "AKIA"}) {
      if (word.starts_with(prefix) && looks_random(word)) found.emplace_back(word);
    }
  }
  return found;
}

size_t find_quoted(std::string_view text, std::string_view value, size_t from = 0) {
  if (value.size() < kShortestQuoted) return text.npos;
  const auto is_within_word = [&](size_t at) {
    const size_t end = at + value.size();
    return value.size() < kDistinctLength && ((at > 0 && is_alphanumeric(text[at - 1])) ||
                                              (end < text.size() && is_alphanumeric(text[end])));
  };
  size_t at = text.find(value, from);
  while (at != text.npos && is_within_word(at)) at = text.find(value, at + 1);
  return at;
}

}  // namespace

Secrets::Secrets(const Texts& command) {
  const Texts shown = masked_words(command);
  for (size_t i = 0; i < command.size(); ++i) {
    const size_t start = shown[i].find(kMasked);
    if (start == std::string::npos || start >= command[i].size()) continue;
    std::string name = start > 0 || i == 0 ? shown[i].substr(0, start) : shown[i - 1];
    std::string value = arguments_.emplace_back(command[i].substr(start));
    if (const size_t sign = value.find('='); value.find_first_not_of('=', sign) != value.npos) {
      name = value.substr(0, sign);  // As in `--set wandb.key=VALUE`.
      value = arguments_.emplace_back(value.substr(sign + 1));
    }
    if (name == "--token" || name == "--token=" || is_credential(name, value)) {
      credentials_.push_back(value);
    }
  }
  for (char** line = environ; *line != nullptr; ++line) {
    const std::string_view text(*line);
    const size_t sign = text.find('=');
    const std::string_view value = text.substr(sign + 1);
    if (value.size() >= kDistinctLength && is_credential(text.substr(0, sign), value)) {
      credentials_.emplace_back(value);
    }
  }
}

bool Secrets::is_in(std::string_view name, std::string_view text) const {
  return is_credential(name, text) || !evident_credentials(text).empty() ||
         std::ranges::any_of(credentials_, [&](const std::string& known) {
           return find_quoted(text, known) != text.npos;
         });
}

Texts Secrets::quoted_by(const Failure& failure) const {
  const std::string text = failure.message + '\n' + failure.expected + '\n' + failure.actual;
  Texts quoted = evident_credentials(text);
  for (const Texts* known : {&credentials_, &arguments_}) {
    for (const std::string& value : *known) {
      if (find_quoted(text, value) != text.npos) quoted.push_back(value);
    }
  }
  return quoted;
}

void Secrets::mask(Failure& failure, Texts more) const {
  // A signal's message is trainback's own, and tells a replay which signal to expect.
  if (failure.kind == FailureKind::kSignal) return;
  for (std::string& value : quoted_by(failure)) more.push_back(std::move(value));
  // The longest first, since one may be a part of another.
  std::ranges::sort(more, std::greater(), [](const std::string& it) { return it.size(); });
  for (std::string* text : {&failure.message, &failure.expected, &failure.actual}) {
    for (const std::string& value : more) {
      for (size_t at = find_quoted(*text, value); at != text->npos;
           at = find_quoted(*text, value, at + 1)) {
        text->replace(at, value.size(), kMasked);
      }
    }
  }
}

}  // namespace trainback
