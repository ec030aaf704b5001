// Typed access to one table of a run file. Every error says where the value stands.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/edition.h"

namespace trainback {

// A value of a run file with all that is under it.
struct Setting {
  enum class Group : uint8_t { kTable, kArray };

  std::variant<Group, bool, int64_t, double, std::string> value = Group::kTable;
  std::string key;     // Within its table.
  std::string path;    // "model.layers.2.rate"
  std::string origin;  // "mlp.toml:31", or "--set"
  std::vector<Setting> children;
  Edition edition = Edition::kLatest;  // Of its run file.
};

template <class T>
struct Limits {
  T low = std::numeric_limits<T>::lowest();
  T high = std::numeric_limits<T>::max();
};

// For sizes: large enough for any model, small enough that a few multiply without overflow.
inline constexpr Limits<int64_t> kSize{1, int64_t{1} << 24};
inline constexpr Limits<double> kNotNegative{0, 1e38};
inline constexpr Limits<double> kFraction{0, 1};

// A view: the run file must outlive it. A getter without a fallback requires its key.
class Settings {
 public:
  using Keys = std::initializer_list<std::string_view>;

  explicit Settings(const Setting& table) : table_(&table) {}

  // Refuses any other key, and names the nearest of these. Call it before the getters.
  void allow(Keys keys) const;

  // The same table, in which allow() lets these keys pass too.
  Settings also_allowing(Keys keys) const;

  Edition edition() const { return table_->edition; }

  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool has_text(std::string_view key) const;
  bool has_table(std::string_view key) const;
  std::vector<std::string> keys() const;  // Sorted.
  bool flag(std::string_view key, bool fallback) const;
  int64_t integer(std::string_view key, Limits<int64_t> limits,
                  std::optional<int64_t> fallback = {}) const;
  double number(std::string_view key, Limits<double> limits,
                std::optional<double> fallback = {}) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;

  // The position among `options` of the key's text.
  size_t choice(std::string_view key, std::span<const std::string_view> options,
                std::optional<size_t> fallback = {}) const;

  // The item of `items` whose `name` is the key's text.
  template <class Items>
  const auto& pick(std::string_view key, const Items& items,
                   std::optional<size_t> fallback = {}) const {
    std::vector<std::string_view> names;
    names.reserve(items.size());
    for (const auto& item : items) names.emplace_back(item.name);
    return items[choice(key, names, fallback)];
  }

  // For a key that is "TYPE" or { type = "TYPE", ... }: the type, and the table of its options.
  std::pair<std::string_view, Settings> variant(std::string_view key,
                                                std::span<const std::string_view> types) const;

  // These take one value for a list of one.
  std::vector<int64_t> integers(std::string_view key, Limits<int64_t> limits) const;
  std::vector<double> numbers(std::string_view key, Limits<double> limits) const;
  std::vector<std::string> texts(std::string_view key) const;

  Settings table(std::string_view key) const;
  std::vector<Settings> tables(std::string_view key) const;

  // Throws an Error that points at the key, or at the table if it has no such key.
  [[noreturn]] void fail(std::string_view key, std::string_view problem) const;

 private:
  const Setting* find(std::string_view key) const;
  const Setting& require(std::string_view key, std::string_view advice = {}) const;
  std::span<const Setting> list(std::string_view key) const;

  const Setting* table_;
  std::vector<std::string_view> also_allowed_;
};

}  // namespace trainback
