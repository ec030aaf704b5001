#include "engine/config/run_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <charconv>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "engine/config/encoding.h"
#include "engine/kernels/float_mode.h"

namespace trainback {
namespace {

constexpr uint64_t kMaxBytes = uint64_t{1} << 20;
// toml++ recurses on each part of a dotted key, with no limit of its own.
constexpr size_t kMaxDots = 2048;

// The length of the string or comment that `text` starts with, or else 1.
size_t token_length(std::string_view text) {
  if (text[0] == '#') return text.find('\n');
  if (text[0] != '"' && text[0] != '\'') return 1;
  const std::string_view quote = text.substr(0, text.starts_with(std::string(3, text[0])) ? 3 : 1);
  size_t at = quote.size();
  while (at < text.size() && !text.substr(at).starts_with(quote)) {
    at += text[at] == '\\' && text[0] == '"' ? 2 : 1;
  }
  return text.find_first_not_of(text[0], at);  // A long string may end with quotes of its own.
}

// A number has one dot, so only the further ones between two separators count.
void check_key_depth(std::string_view text, const std::string& name) {
  size_t dots = 0;
  for (bool has_dot = false; !text.empty();
       text.remove_prefix(std::min(token_length(text), text.size()))) {
    if (text[0] == ',' || text[0] == '=' || text[0] == '\n') has_dot = false;
    if (text[0] == '.' && std::exchange(has_dot, true) && ++dots > kMaxDots) {
      throw Error("{} has too many dots in its keys; the limit is {}", name, kMaxDots);
    }
  }
}

// A bare word is taken as text, since the shell has usually eaten its quotes.
toml::table parse_value(const std::string& change, const std::string& value) {
  try {
    toml::table holder = toml::parse("value = " + value);
    if (holder.size() == 1) return holder;
  } catch (const toml::parse_error& error) {
    if (value.empty() || std::string_view("[{\"'").find(value[0]) != std::string_view::npos) {
      throw Error("--set {}: the value is not TOML: {}", change, error.description());
    }
  }
  return toml::table{{"value", value}};
}

size_t position_in(const toml::array& list, const std::string& part, const std::string& change) {
  size_t position = 0;
  const char* end = part.data() + part.size();
  const auto [stop, problem] = std::from_chars(part.data(), end, position);
  if (problem != std::errc() || stop != end || position >= list.size()) {
    throw Error("--set {}: \"{}\" is no position in a list of {}, counted from 0", change, part,
                list.size());
  }
  return position;
}

void apply(const std::string& change, toml::table& root) {
  check_key_depth(change, "--set");
  const size_t equals = change.find('=');
  if (equals == std::string::npos) throw Error("--set {}: expected KEY=VALUE", change);
  const toml::table holder = parse_value(change, change.substr(equals + 1));
  const toml::node& value = *holder.get("value");

  std::istringstream key(change.substr(0, equals));
  toml::node* node = &root;
  for (std::string part; !key.eof();) {
    part.clear();
    std::getline(key >> std::ws, part, '.');
    part.erase(part.find_last_not_of(' ') + 1);
    if (part.empty()) throw Error("--set {}: the key has an empty part", change);
    if (toml::array* list = node->as_array()) {
      const size_t position = position_in(*list, part, change);
      if (key.eof()) list->replace(list->cbegin() + static_cast<ptrdiff_t>(position), value);
      node = list->get(position);
    } else if (toml::table* table = node->as_table()) {
      if (key.eof()) table->insert_or_assign(part, value);
      node = &table->emplace<toml::table>(part).first->second;
    } else {
      throw Error("--set {}: what comes before \"{}\" is not a table or a list", change, part);
    }
  }
}

Setting convert(const toml::node& node, const std::string& key, const std::string& parent) {
  Setting setting{.key = key, .path = parent.empty() ? key : parent + "." + key, .origin = "--set"};
  if (const auto& source = node.source(); source.path) {
    setting.origin = fmt::format("{}:{}", *source.path, source.begin.line);
  }
  if (const toml::table* table = node.as_table()) {
    for (const auto& [name, child] : *table) {
      setting.children.push_back(convert(child, std::string(name.str()), setting.path));
    }
  } else if (const toml::array* list = node.as_array()) {
    setting.value = Setting::Group::kArray;
    for (const toml::node& child : *list) {
      setting.children.push_back(
          convert(child, std::to_string(setting.children.size()), setting.path));
    }
  } else if (const auto flag = node.value_exact<bool>()) {
    setting.value = *flag;
  } else if (const auto whole = node.value_exact<int64_t>()) {
    setting.value = *whole;
  } else if (const auto number = node.value_exact<double>()) {
    setting.value = *number;
  } else if (const auto text = node.value_exact<std::string>()) {
    setting.value = *text;
  } else {
    throw Error("{}: {}: no setting is a date or a time", setting.origin, setting.path);
  }
  return setting;
}

void set_edition(Setting& setting, Edition edition) {
  setting.edition = edition;
  for (Setting& child : setting.children) set_edition(child, edition);
}

// toml++ names the character that it did not expect. These say how it came there.
std::string_view likely_cause(std::string_view text, size_t line) {
  if (!is_utf8(text)) return ". The file is not UTF-8; save it again as that";
  if (text.find('\n') == std::string_view::npos && text.find('\r') != std::string_view::npos)
    return ". Its lines end with CR alone; save it again with LF or CRLF";
  for (; line > 1; --line) text.remove_prefix(text.find('\n') + 1);
  text = text.substr(0, text.find('\n'));
  if (text.starts_with("```")) return ". Remove the lines of the code fence";
  for (const auto& [mark, cause] :
       {std::pair{"\xC2\xA0", ". The line has a no-break space; type a plain one"},
        {"\xE2\x80\x9C", ". The line has curly quotes; type straight ones"},
        {"\\", ". Between double quotes a backslash is an escape; separate folders with /"}}) {
    if (text.find(mark) != std::string_view::npos) return cause;
  }
  return "";
}

void list_values(const Setting& setting, std::map<std::string, std::string>& values) {
  for (const Setting& child : setting.children) list_values(child, values);
  std::visit(
      [&]<class T>(const T& value) {
        if constexpr (!std::is_same_v<T, Setting::Group>)
          values[setting.path] = fmt::format("{}", value);
      },
      setting.value);
}

}  // namespace

std::map<std::string, std::string> RunFile::values() const {
  std::map<std::string, std::string> values;
  list_values(root_, values);
  return values;
}

RunFile RunFile::load(const Path& path, std::span<const std::string> changes, Edition edition) {
  return parse(read_text(path, kMaxBytes), path.string(), changes, edition);
}

RunFile RunFile::parse(std::string_view text, const std::string& name,
                       std::span<const std::string> changes, Edition edition) {
  const StandardFloatMode mode;  // Reading a number rounds.
  if (has_utf16_mark(text))
    throw Error("{} is UTF-16, and TOML must be UTF-8: save it again as that", name);
  check_key_depth(text, name);
  toml::table root;
  try {
    root = toml::parse(text, name);
  } catch (const toml::parse_error& error) {
    const size_t line = error.source().begin.line;
    throw Error("{}:{}: not valid TOML: {}{}", name, line, error.description(),
                likely_cause(text, line));
  }
  for (const std::string& change : changes) apply(change, root);

  RunFile file;
  file.root_ = convert(root, "", "");
  file.root_.origin = name;
  if (edition < Edition::kFirst || edition > Edition::kLatest)
    throw Error("{} has edition {}, which needs a later trainback", name,
                static_cast<int>(edition));
  set_edition(file.root_, static_cast<Edition>(file.settings().integer(
                              "edition", {1, static_cast<int64_t>(Edition::kLatest)},
                              static_cast<int64_t>(edition))));
  if (changes.empty()) {
    file.resolved_ = text;
  } else {
    std::ostringstream out;
    out << root << '\n';
    file.resolved_ = out.str();
  }
  return file;
}

}  // namespace trainback
