// A Python loop's state as the nested values that its entry @structure describes.
#pragma once

#include <set>

#include "snapshot/state/state.h"

namespace trainback {

// The kind of a node whose value was taken out.
inline constexpr const char* kWithheldKind = "withheld";

struct Node {
  std::string kind;   // As @structure has it, such as "dict", "str" or "object". Empty for None.
  std::string key;    // Within its mapping, or its position in a sequence.
  std::string path;   // The keys from the top, with "/" between them.
  std::string entry;  // The path of the entry with its value, if it has one.
  std::vector<Node> children;
  bool is_stored_as_bytes = false;  // An array of a type that a state has no code for.

  bool is(std::string_view other) const { return kind == other; }
  bool is_mapping() const { return is("dict") || is("OrderedDict") || is("Counter"); }
  bool is_sequence() const { return is("list") || is("tuple") || is("deque"); }
  const Node* child(std::string_view name) const;  // Of a mapping.
};

// One rank's view of a state, which must outlive it. Every call throws Error if what it reads of
// @structure is not well formed.
class StateTree {
 public:
  static std::vector<StateTree> of_each_rank(const State& state);  // None without @structure.

  // The state with the nodes at these paths withheld on every rank, and without the entries that
  // only they needed. The `names` are taken out altogether.
  static State without(const State& state, std::set<std::string> paths,
                       const std::set<std::string>& names);

  std::vector<std::string> names() const;
  Node read(const std::string& name) const;  // None if there is no such name.
  const Entry* entry(const std::string& path) const;

 private:
  StateTree(const State& state, std::string prefix);

  const State* state_;
  std::string prefix_;  // Of the rank's own entries.
  // Each name's JSON. It stays text, since Python writes keys that a parser here would round.
  std::vector<std::pair<std::string, std::string>> members_;
};

}  // namespace trainback
