#include "replay/privacy/state_tree.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace trainback {
namespace {

constexpr const char* kStructure = "@structure";
constexpr std::string_view kRanks = "@ranks/";
constexpr int kDeepest = 200;
constexpr std::string_view kSpace = " \n\r\t";

[[noreturn]] void refuse() {
  throw Error("the snapshot's {} is not well formed, or is nested too deeply", kStructure);
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// The items of a JSON array, or an object's keys and values in turn. Python also writes NaN, lone
// surrogates and integers of any size, so the text is split and not parsed.
std::vector<std::string_view> items_of(std::string_view text) {
  if (!text.starts_with('[') && !text.starts_with('{')) refuse();
  std::vector<std::string_view> items;
  bool in_string = false;
  size_t depth = 0;
  for (size_t at = 1, start = 1; at < text.size(); ++at) {
    const char letter = text[at];
    const bool closes = letter == ']' || letter == '}';
    if (in_string) {
      at += letter == '\\' ? 1 : 0;
      in_string = letter != '"';
    } else if (depth == 0 && (closes || letter == ',' || letter == ':')) {
      const std::string_view item = trimmed(text.substr(start, at - start));
      if (!item.empty()) items.push_back(item);
      if (closes) return items;
      start = at + 1;
    } else {
      in_string = letter == '"';
      depth += letter == '[' || letter == '{' ? 1 : 0;
      depth -= closes ? 1 : 0;
    }
  }
  refuse();
}

// A string's value, and anything else as it is written.
std::string text_in(std::string_view item) {
  if (!item.starts_with('"')) return std::string(item);
  const auto parsed = nlohmann::json::parse(item, nullptr, false);
  return parsed.is_string() ? parsed.get<std::string>() : std::string(item);
}

// Calls `visit` on each node, with its text, before its children.
using Visit = std::function<void(const Node& node, std::string_view text)>;

Node parse(std::string_view text, Node node, const Visit& visit, int depth = 0) {
  if (depth > kDeepest) refuse();
  const std::vector<std::string_view> parts =
      text == "null" ? std::vector<std::string_view>() : items_of(text);
  if (!parts.empty()) node.kind = text_in(parts[0]);
  if (parts.size() > 1 && parts[1].starts_with('"')) node.entry = text_in(parts[1]);
  if (node.is("array") && parts.size() > 3) {
    node.is_stored_as_bytes = parts[3].find(R"("dtype")") != std::string_view::npos;
  }
  if (visit) visit(node, text);
  if (parts.size() < 2 || parts[1].starts_with('"')) return node;
  const auto add = [&](std::string_view inner, const std::string& key) {
    node.children.push_back(
        parse(inner, {.key = key, .path = node.path + "/" + key}, visit, depth + 1));
  };
  if (node.is_mapping()) {
    for (const std::string_view pair : items_of(parts[1])) {
      const std::vector<std::string_view> both = items_of(pair);
      if (both.size() != 2) refuse();
      add(both[1], text_in(both[0]));
    }
  } else if (node.is_sequence()) {
    for (const std::string_view item : items_of(parts[1])) {
      add(item, std::to_string(node.children.size()));
    }
  } else {
    node.children.push_back(parse(parts[1], {.path = node.path}, visit, depth + 1));
  }
  return node;
}

// "@ranks/2/" of a path under it, and else nothing.
std::string rank_prefix_of(const std::string& path) {
  return path.starts_with(kRanks) ? path.substr(0, path.find('/', kRanks.size()) + 1) : "";
}

bool lies_under(std::string_view path, const std::set<std::string>& tops) {
  for (size_t end = 0; end != std::string_view::npos;) {
    end = path.find_first_of("/'", end + 1);  // The writer adds ' to a path that is taken.
    if (tops.contains(std::string(path.substr(0, end)))) return true;
  }
  return false;
}

// One name's JSON with those nodes withheld. Adds the entries that the rest refers to.
std::string withheld_in(std::string_view json, const std::string& name,
                        const std::set<std::string>& paths, std::set<std::string>& needed) {
  std::string result;
  const char* copied = json.data();
  parse(json, {.path = name}, [&](const Node& node, std::string_view text) {
    if (text.data() < copied) return;  // It is within one that was withheld.
    if (!paths.contains(node.path)) {
      needed.insert(node.entry);
      return;
    }
    result.append(copied, text.data()).append(fmt::format(R"(["{}"])", kWithheldKind));
    copied = text.data() + text.size();
  });
  return result.append(copied, json.data() + json.size());
}

}  // namespace

const Node* Node::child(std::string_view name) const {
  const auto found = std::ranges::find(children, name, &Node::key);
  return is_mapping() && found != children.end() ? &*found : nullptr;
}

StateTree::StateTree(const State& state, std::string prefix)
    : state_(&state), prefix_(std::move(prefix)) {
  const std::vector<std::string_view> items = items_of(text_of(entry(kStructure)->bytes));
  if (items.size() % 2 != 0) refuse();
  for (size_t at = 0; at < items.size(); at += 2) members_.emplace_back(items[at], items[at + 1]);
}

std::vector<StateTree> StateTree::of_each_rank(const State& state) {
  if (!state.entries().contains(kStructure)) return {};
  std::set<std::string> prefixes;
  for (const auto& [path, entry] : state.entries()) prefixes.insert(rank_prefix_of(path));
  std::vector<StateTree> trees;
  trees.reserve(prefixes.size());
  for (const std::string& prefix : prefixes) trees.push_back({state, prefix});
  return trees;
}

const Entry* StateTree::entry(const std::string& path) const {
  auto found = state_->entries().find(prefix_ + path);
  if (found == state_->entries().end()) found = state_->entries().find(path);
  return found == state_->entries().end() ? nullptr : &found->second;
}

std::vector<std::string> StateTree::names() const {
  std::vector<std::string> names;
  names.reserve(members_.size());
  for (const auto& [name, json] : members_) names.push_back(text_in(name));
  return names;
}

Node StateTree::read(const std::string& name) const {
  for (const auto& [quoted, json] : members_) {
    if (text_in(quoted) == name) return parse(json, {.path = name}, {});
  }
  return {};
}

State StateTree::without(const State& state, std::set<std::string> paths,
                         const std::set<std::string>& names) {
  const std::vector<StateTree> trees = of_each_rank(state);
  paths.insert(names.begin(), names.end());
  if (trees.empty() || paths.empty()) return state;
  State rest;
  std::set<std::string> needed;  // Arrays that are tied share an entry.
  for (const StateTree& tree : trees) {
    if (!state.entries().contains(tree.prefix_ + kStructure)) continue;
    std::vector<std::string> members;
    for (const auto& [quoted, json] : tree.members_) {
      const std::string name = text_in(quoted);
      if (names.contains(name)) continue;
      members.push_back(fmt::format("{}: {}", quoted, withheld_in(json, name, paths, needed)));
    }
    const std::string json = fmt::format("{{{}}}", fmt::join(members, ", "));
    rest.put(tree.prefix_ + kStructure, std::vector<uint8_t>(json.begin(), json.end())).incidental =
        true;
  }
  for (const auto& [whole, entry] : state.entries()) {
    const std::string path = whole.substr(rank_prefix_of(whole).size());
    if (path != kStructure && (!lies_under(path, paths) || needed.contains(path))) {
      rest.add(whole, entry);
    }
  }
  return rest;
}

}  // namespace trainback
