#include "replay/privacy/script_state.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "replay/privacy/state_tree.h"

namespace trainback {
namespace {

using Names = std::set<std::string>;

constexpr const char* kPlace = "@record/place";
constexpr const char* kShortcut = "@shortcut";
constexpr const char* kVariables = "the script's variables";

// No count of records or bytes gets there, so a larger number is taken for data.
constexpr int64_t kLargestCounter = int64_t{1} << 40;
// A framework's object has a few names in its lists, and a buffer has more.
constexpr size_t kMostNames = 8;
constexpr size_t kLongestKey = 64;
// A dict with more numbers than this is a table, whose keys may come from the data.
constexpr ptrdiff_t kMostNumbers = 32;
constexpr size_t kLongestSecret = 8192;  // A longer text is a document.

bool is_text(const Node& node) {
  return node.is("str") || node.is("bytes") || node.is("bytearray");
}

// Whether a mapping's keys are names that the script gave, and not what it counts or looks up.
bool has_plain_keys(const Node& node) {
  return std::ranges::count(node.children, "number", &Node::kind) <= kMostNumbers &&
         std::ranges::all_of(node.children, [](const Node& child) {
           return child.key.size() <= kLongestKey && child.key.find(' ') == std::string::npos;
         });
}

// Whether the node is the engine's cursor, which holds only references, and rows that blank_rows()
// handles.
bool is_cursor(const Node& node) { return node.child("data/next_batch/file") != nullptr; }

// What an adapter adds to a module, and an optimizer's settings, have texts that are no data.
size_t count_texts(const Node& node) {
  if (node.key.starts_with('@') || node.key == "param_groups") return 0;
  size_t count = is_text(node) ? 1 : 0;
  for (const Node& child : node.children) count += count_texts(child);
  return count;
}

bool has_buffer_of_texts(const Node& node) {
  if (node.is_sequence()) return count_texts(node) > kMostNames;
  return count_texts(node) > kMostNames && std::ranges::any_of(node.children, has_buffer_of_texts);
}

// Under these keys, schedulers and generators name their own variants.
bool names_a_variant(std::string_view key) {
  constexpr std::array<std::string_view, 6> kEndings{"mode", "strategy",  "_func_type",
                                                     "_lr",  "_momentum", "bit_generator"};
  return std::ranges::any_of(kEndings, [&](std::string_view end) { return key.ends_with(end); });
}

bool has_free_text(const Node& node) {
  if (node.key.starts_with('@') || node.key == "param_groups") return false;
  if (is_text(node)) return !names_a_variant(node.key);
  return node.is("set") || node.is("frozenset") || (node.is_mapping() && !has_plain_keys(node)) ||
         std::ranges::any_of(node.children, has_free_text);
}

// Our integrations save a trainer's progress, whose few texts name its callbacks and checkpoints.
bool may_hold_records(const Node& object_state) {
  const bool is_progress =
      object_state.child("global_step") != nullptr && object_state.child("progress") != nullptr;
  return is_progress ? has_buffer_of_texts(object_state) : has_free_text(object_state);
}

// Tells the states of different classes apart.
Names keys_of(const Node& node) {
  Names keys{node.kind};
  for (const Node& child : node.children) {
    if (node.is_mapping()) keys.insert(child.key);
  }
  return keys;
}

// Nobody chose the variables that `trainback record` stores, so they may hold anything. So may
// their names, which have the keys of the dicts that hold them.
Names variables_in(const StateTree& tree) {
  const Node record = tree.read("@record");
  if (record.is("")) return {};
  Names variables;
  for (const std::string& name : tree.names()) {
    if (!name.starts_with('@')) variables.insert(name);
  }
  if (const Node* objects = record.child("objects")) {
    for (const Node& object : objects->children) variables.erase(object.key);
  }
  return variables;
}

void find_shortcuts(const Node& node, Names& found) {
  if (node.key == kShortcut) found.insert(node.path);
  for (const Node& child : node.children) find_shortcuts(child, found);
}

// A set, and under `record` a list of texts, is stored as one text in JSON.
std::string masked_text(const std::string& name, std::string_view text, const Secrets& secrets) {
  const auto masked_item = [&](std::string_view item) {
    return item.size() <= kLongestSecret && secrets.is_in(name, item) ? kMaskedText : item;
  };
  if (!text.starts_with('[') || !text.ends_with(']')) return std::string(masked_item(text));
  std::string result;
  for (size_t start = text.find('"'); start != text.npos; start = text.find('"')) {
    size_t end = ++start;
    while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
    if (end >= text.size()) break;
    result.append(text.substr(0, start)).append(masked_item(text.substr(start, end - start)));
    result += '"';
    text.remove_prefix(end + 1);
  }
  return result.append(text);
}

// Adds the new content of each entry under `node` that holds a credential.
void find_secrets(const StateTree& tree, const Node& node, const Secrets& secrets,
                  std::map<const Entry*, std::string>& found) {
  // These describe the script's variables, and hold none of their values.
  if (node.key == "@" || node.path == "@record" || node.path.ends_with("(keys)")) return;
  for (const Node& child : node.children) find_secrets(tree, child, secrets, found);
  const Entry* entry = is_text(node) ? tree.entry(node.entry) : nullptr;
  if (entry == nullptr) return;
  std::string masked = masked_text(node.path, text_of(entry->bytes), secrets);
  if (masked != text_of(entry->bytes)) found[entry] = std::move(masked);
}

class Finder {
 public:
  Finder(const StateTree& tree, Names& found) : tree_(tree), found_(found) {}

  void look() {
    const Node data = tree_.read("@data");
    if (const Node* position = data.child("position")) in_position(*position);
    const Node* collections = data.child("collections");
    const Names variables = variables_in(tree_);
    if (!variables.empty()) found_.insert(kVariables);
    for (const Node& field : tree_.read("@record").children) {
      static const Names kHashesAndNames{"loops", "objects", "route"};
      if (!kHashesAndNames.contains(field.key) && !field.is(kWithheldKind)) {
        found_.insert(field.path);
      }
    }
    for (const std::string& name : tree_.names()) {
      if (name.starts_with('@') || variables.contains(name)) continue;
      const Node node = tree_.read(name);
      const bool is_collection = collections != nullptr && collections->child(name) != nullptr;
      // Such as an array of batches that is both tracked and iterated over.
      if (is_collection && (node.is("array") || node.is_sequence())) found_.insert(name);
      in_tracked(node, is_collection, found_);
    }
  }

 private:
  bool is_counter(const Node& node) const {
    if (node.is("") || node.is(kWithheldKind) || is_cursor(node)) return true;
    if (node.is_sequence() || node.is_mapping()) return node.children.empty() && node.entry.empty();
    const Entry* entry = node.is("number") ? tree_.entry(node.entry) : nullptr;
    if (entry == nullptr || entry->dtype == DType::kBool) return entry != nullptr;
    if (entry->dtype != DType::kInt64 || entry->bytes.size() != sizeof(int64_t)) return false;
    const auto value = load<int64_t>(entry->bytes.data());
    return value > -kLargestCounter && value < kLargestCounter;
  }

  // Of a state_dict that the script wrote.
  bool only_counts(const Node& node) const {
    return is_counter(node) || (node.is("dict") && has_plain_keys(node) &&
                                std::ranges::all_of(node.children, [&](const Node& child) {
                                  return is_counter(child);
                                }));
  }

  void in_own(const Node& node) {
    own_keys_.insert(keys_of(node));
    if (!only_counts(node)) found_.insert(node.path);
  }

  void allow_counter(const Node& node) {
    if (!is_counter(node)) found_.insert(node.path);
  }

  void in_position(const Node& node) {
    if (!node.is_mapping()) return allow_counter(node);
    for (const Node& field : node.children) in_field(field, node.key == "start");
  }

  // A field that is not named here may hold anything.
  void in_field(const Node& field, bool of_start) {
    static const Names kHashesAndCounts{"counts", "deal",   "first",  "generators",
                                        "last",   "sample", "tracked"};
    const std::string& key = field.key;
    if (kHashesAndCounts.contains(key) || key == kShortcut) return;
    // A Keras PyDataset has only its attributes at the start.
    if (key == "attributes" || (key == "start" && field.is("list"))) {
      in_each(field, &Finder::in_attributes);
    } else if (key == "start" || key == "inner") {
      in_position(field);
    } else if (key == "passes" || key == "workers" || key == "anchors") {
      in_each(field, &Finder::in_position);
    } else if (key == "own" && of_start) {
      in_each(field, &Finder::in_own);  // One for each sampler.
    } else if (key == "own") {
      in_own(field);
    } else {
      allow_counter(field);
    }
  }

  void in_each(const Node& list, void (Finder::*look_in)(const Node&)) {
    if (!list.entry.empty()) found_.insert(list.path);  // A list of numbers has no children.
    for (const Node& item : list.children) (this->*look_in)(item);
  }

  void in_attributes(const Node& owner) {
    for (const Node& attribute : owner.children) {
      const bool is_generator = attribute.is("object");
      if (!is_generator) allow_counter(attribute);
    }
  }

  void in_tracked(const Node& node, bool in_collection, Names& found) const {
    if (node.is("object") && !node.children.empty()) {
      const Node& state = node.children.front();
      // The first release did not name the collections, but the data's own has the data's keys.
      const bool is_data = in_collection || own_keys_.contains(keys_of(state));
      if (is_data ? !only_counts(state) : may_hold_records(state)) found.insert(node.path);
    } else if (node.is_mapping() && has_plain_keys(node) && !node.is("Counter")) {
      for (const Node& child : node.children) in_tracked(child, in_collection, found);
    } else if (node.is("list") || node.is("tuple")) {
      // A list is withheld as a whole, since the script may have made it of another length.
      const auto is_suspect = [&](const Node& child) {
        Names within;
        in_tracked(child, in_collection, within);
        return !within.empty();
      };
      if (std::ranges::any_of(node.children, is_suspect)) found.insert(node.path);
    } else if (is_text(node) || node.is("set") || node.is("frozenset") ||
               ((node.is_mapping() || node.is("deque")) && !node.children.empty())) {
      found.insert(node.path);
    }
  }

  const StateTree& tree_;
  Names& found_;
  std::set<Names> own_keys_;
};

}  // namespace

std::vector<std::string> parts_with_records(const State& state) {
  Names found;
  for (const StateTree& tree : StateTree::of_each_rank(state)) Finder(tree, found).look();
  return {found.begin(), found.end()};
}

State left_to_script(const State& state, const std::vector<std::string>& parts) {
  for (const std::string& path : parts) {
    const auto has = [&](const char* part) { return path.find(part) != std::string::npos; };
    // The other fields of a data position are trainback's own, so the script cannot recreate them.
    if (path.starts_with('@') && path != kPlace && !has("/own") && !has("/attributes/") &&
        !has("/start/")) {
      throw Error("cannot bundle without data: even state 0 may hold records in {}", path);
    }
  }
  Names variables;
  for (const StateTree& tree : StateTree::of_each_rank(state)) variables.merge(variables_in(tree));
  return StateTree::without(state, {parts.begin(), parts.end()}, variables);
}

MaskedState with_secrets_masked(const State& state, const Secrets& secrets) {
  std::map<const Entry*, std::string> found;
  for (const StateTree& tree : StateTree::of_each_rank(state)) {
    for (const std::string& name : tree.names())
      find_secrets(tree, tree.read(name), secrets, found);
  }
  MaskedState masked;
  for (const auto& [path, entry] : state.entries()) {
    const auto text = found.find(&entry);
    if (text == found.end()) {
      masked.state.add(path, entry);
      continue;
    }
    masked.state.put(path, std::vector<uint8_t>(text->second.begin(), text->second.end()))
        .incidental = entry.incidental;
    masked.paths.push_back(path);
    masked.has_other_digest |= !entry.incidental;
  }
  return masked;
}

State without_shortcuts(const State& state) {
  Names found;
  for (const StateTree& tree : StateTree::of_each_rank(state)) {
    for (const std::string& name : tree.names()) find_shortcuts(tree.read(name), found);
  }
  return StateTree::without(state, found, {});
}

State without_script_facts(const State& state) {
  const std::string name = "@script";
  for (const StateTree& tree : StateTree::of_each_rank(state)) {
    if (std::ranges::count(tree.names(), name) > 0) return StateTree::without(state, {}, {name});
  }
  return state;
}

}  // namespace trainback
