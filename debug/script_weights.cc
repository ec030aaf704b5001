#include "debug/script_weights.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "replay/privacy/state_tree.h"

namespace trainback::debug {
namespace {

struct Module {
  std::string name;
  std::map<std::string, Node> tensors;  // By their keys in the state_dict.
  std::set<std::string> entries;        // Tied tensors share one.
  std::vector<std::string> tied;        // The keys whose tensor an earlier key has too.
  std::vector<std::string> others;      // The keys whose values are no tensors.
};

std::string dotted(std::string path) {
  std::ranges::replace(path, '/', '.');
  return path;
}

// torch.compile wraps a module, and the weights are for the plain one.
std::string without_wrappers(std::string key) {
  constexpr std::string_view kCompiled = "_orig_mod.";
  for (size_t at = 0; (at = key.find(kCompiled, at)) != key.npos;) key.erase(at, kCompiled.size());
  return key;
}

Module module_from(const Node& state_dict) {
  Module module{dotted(state_dict.path)};
  for (const Node& item : state_dict.children) {
    if (item.key.starts_with('@')) continue;
    if (item.is("array")) {
      module.tensors[without_wrappers(item.key)] = item;
      if (!module.entries.insert(item.entry).second)
        module.tied.push_back(without_wrappers(item.key));
    } else {
      module.others.push_back(item.key);
    }
  }
  return module;
}

void find_modules(const Node& node, std::vector<Module>& found) {
  if (node.child("@frozen") != nullptr) {
    if (Module module = module_from(node); !module.tensors.empty()) {
      found.push_back(std::move(module));
    }
    return;
  }
  for (const Node& child : node.children) find_modules(child, found);
}

// A script often has a second name for its model, or for a part of it.
std::vector<Module> outermost(std::vector<Module> modules) {
  std::ranges::stable_sort(modules, std::greater(),
                           [](const Module& it) { return it.entries.size(); });
  std::vector<Module> kept;
  for (Module& module : modules) {
    const auto holds_it = [&](const Module& other) {
      return std::ranges::includes(other.entries, module.entries);
    };
    if (std::ranges::none_of(kept, holds_it)) kept.push_back(std::move(module));
  }
  return kept;
}

std::string names_of(const std::vector<Module>& modules) {
  std::set<std::string> names;
  for (const Module& module : modules) names.insert(module.name);
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

void add_tensor(State& tensors, const std::string& name, const Node& array, const StateTree& tree) {
  const Entry* entry = tree.entry(array.entry);
  if (entry == nullptr) throw Damage("the snapshot lacks its entry {}", array.entry);
  if (array.is_stored_as_bytes) {
    throw Error("cannot export {}: its type is not one that trainback can name in safetensors",
                name);
  }
  tensors.add(name, *entry);
}

void add_arrays(State& tensors, const Node& node, const StateTree& tree) {
  if (node.key.starts_with('@')) return;
  if (node.is("array") && !tensors.entries().contains(dotted(node.path))) {
    add_tensor(tensors, dotted(node.path), node, tree);
  }
  for (const Node& child : node.children) add_arrays(tensors, child, tree);
}

}  // namespace

State script_weights(const State& state, const std::optional<std::string>& model, bool tied_once,
                     const Notify& notify) {
  const std::vector<StateTree> ranks = StateTree::of_each_rank(state);
  if (ranks.empty()) throw Damage("the snapshot does not say what its entries are");
  const StateTree& tree = ranks.front();
  std::vector<Node> tops;
  std::vector<Module> modules;
  for (const std::string& name : tree.names()) {
    if (!name.starts_with('@')) find_modules(tops.emplace_back(tree.read(name)), modules);
  }

  State tensors;
  if (model) {
    const auto chosen = std::ranges::find(modules, dotted(*model), &Module::name);
    if (chosen == modules.end()) {
      throw Error("--model {}: the state has no such PyTorch module. It has {}", *model,
                  names_of(modules));
    }
    modules = std::vector{*chosen};
  } else if (modules.empty()) {
    for (const Node& top : tops) add_arrays(tensors, top, tree);
    if (tensors.entries().empty()) throw Error("the state has no PyTorch module and no array");
    notify("the state has no PyTorch module, so its arrays are written, under their paths");
  }
  modules = outermost(std::move(modules));
  if (modules.size() > 1) {
    notify(fmt::format(
        "the state has several models ({}), so each tensor's name starts with its model's. For a "
        "file that load_state_dict takes, choose one with --model NAME",
        names_of(modules)));
  }
  for (Module& module : modules) {
    const std::string prefix = modules.size() > 1 ? module.name + "." : "";
    if (tied_once) {
      for (const std::string& key : module.tied) module.tensors.erase(key);
    } else if (!module.tied.empty()) {
      notify(fmt::format(
          "{} is tied, and stands under each of its names, as load_state_dict wants it. For "
          "safetensors.torch.load_model, add --tied-once",
          module.tied.front()));
    }
    for (const auto& [key, array] : module.tensors) add_tensor(tensors, prefix + key, array, tree);
    if (module.others.empty()) continue;
    notify(fmt::format("safetensors holds only dense tensors, so the file lacks {} of {}",
                       fmt::join(module.others, ", "), module.name));
  }
  return tensors;
}

}  // namespace trainback::debug
