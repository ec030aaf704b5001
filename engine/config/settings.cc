#include "engine/config/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "base/error.h"

namespace trainback {
namespace {

// Edits between two words, without regard to case.
size_t distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const bool same = std::tolower(letter) == std::tolower(static_cast<unsigned char>(b[j]));
      const size_t best = std::min({diagonal + (same ? 0 : 1), row[j] + 1, row[j + 1] + 1});
      diagonal = row[j + 1];
      row[j + 1] = best;
    }
  }
  return row.back();
}

// What other tools call the same thing, where spelling would not find it.
std::string_view our_word_for(std::string_view word) {
  if (word == "learning_rate") return "lr";
  if (word == "batch_size" || word == "pool_size") return "size";
  if (word == "linear") return "dense";
  if (word == "mse") return "mean_squared_error";
  if (word == "bce") return "binary_cross_entropy";
  return word;
}

std::string_view nearest(std::string_view word, std::span<const std::string_view> known) {
  return *std::ranges::min_element(
      known, {}, [&](std::string_view other) { return distance(our_word_for(word), other); });
}

[[noreturn]] void refuse(const Setting& setting, std::string_view problem) {
  if (setting.path.empty()) throw Error("{}: {}", setting.origin, problem);
  throw Error("{}: {}: {}", setting.origin, setting.path, problem);
}

bool is(const Setting& setting, Setting::Group group) {
  const auto* found = std::get_if<Setting::Group>(&setting.value);
  return found != nullptr && *found == group;
}

std::string show(const Setting& setting) {
  return std::visit(
      [&]<class T>(const T& value) -> std::string {
        if constexpr (std::is_same_v<T, Setting::Group>) {
          return value == Setting::Group::kTable ? "a table" : "a list";
        } else if constexpr (std::is_same_v<T, std::string>) {
          return fmt::format("the text \"{}\"", value);
        } else if constexpr (std::is_same_v<T, double>) {
          // With a point, to show why it is no whole number. fmt's {:#} differs between versions.
          const std::string text = fmt::format("{}", value);
          return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
        } else {
          return fmt::format("{}", value);
        }
      },
      setting.value);
}

template <class T>
const T& as(const Setting& setting, std::string_view wanted) {
  const T* value = std::get_if<T>(&setting.value);
  if (value == nullptr) refuse(setting, fmt::format("expected {}, got {}", wanted, show(setting)));
  return *value;
}

template <class T>
T within(const Setting& setting, T value, Limits<T> limits) {
  if (value >= limits.low && value <= limits.high) return value;
  if (value > limits.high)
    refuse(setting, fmt::format("must be at most {}, got {}", limits.high, value));
  refuse(setting, fmt::format("must be at least {}, got {}", limits.low, value));
}

int64_t as_integer(const Setting& setting, Limits<int64_t> limits) {
  return within(setting, as<int64_t>(setting, "a whole number"), limits);
}

double as_number(const Setting& setting, Limits<double> limits) {
  const auto* whole = std::get_if<int64_t>(&setting.value);
  return within(setting,
                whole != nullptr ? static_cast<double>(*whole) : as<double>(setting, "a number"),
                limits);
}

Settings as_table(const Setting& setting) {
  if (!is(setting, Setting::Group::kTable))
    refuse(setting, "expected a table, got " + show(setting));
  return Settings(setting);
}

}  // namespace

void Settings::allow(Keys keys) const {
  std::vector<std::string_view> known = also_allowed_;
  known.insert(known.end(), keys);
  for (const Setting& child : table_->children) {
    if (std::ranges::find(known, child.key) != known.end()) continue;
    throw Error("{}: unknown key {}; did you mean \"{}\"? The keys here are: {}", child.origin,
                child.path, nearest(child.key, known), fmt::join(known, ", "));
  }
}

Settings Settings::also_allowing(Keys keys) const {
  Settings wider = *this;
  wider.also_allowed_.insert(wider.also_allowed_.end(), keys);
  return wider;
}

const Setting* Settings::find(std::string_view key) const {
  const auto place = std::ranges::find(table_->children, key, &Setting::key);
  return place == table_->children.end() ? nullptr : &*place;
}

const Setting& Settings::require(std::string_view key, std::string_view advice) const {
  if (const Setting* found = find(key)) return *found;
  // The key that says what a table is has to be read before allow() can be called.
  for (const Setting& child : table_->children) {
    if (distance(child.key, key) > (key.size() > 3 ? 2 : 1)) continue;
    throw Error("{}: unknown key {}; did you mean \"{}\"?", child.origin, child.path, key);
  }
  refuse(*table_, fmt::format("the key \"{}\" is missing{}", key, advice));
}

std::span<const Setting> Settings::list(std::string_view key) const {
  const Setting& setting = require(key);
  if (is(setting, Setting::Group::kArray)) return setting.children;
  return {&setting, 1};
}

bool Settings::flag(std::string_view key, bool fallback) const {
  return has(key) ? as<bool>(require(key), "true or false") : fallback;
}

int64_t Settings::integer(std::string_view key, Limits<int64_t> limits,
                          std::optional<int64_t> fallback) const {
  return fallback && !has(key) ? *fallback : as_integer(require(key), limits);
}

double Settings::number(std::string_view key, Limits<double> limits,
                        std::optional<double> fallback) const {
  return fallback && !has(key) ? *fallback : as_number(require(key), limits);
}

std::string Settings::text(std::string_view key, std::optional<std::string_view> fallback) const {
  return fallback && !has(key) ? std::string(*fallback) : as<std::string>(require(key), "text");
}

size_t Settings::choice(std::string_view key, std::span<const std::string_view> options,
                        std::optional<size_t> fallback) const {
  if (fallback && !has(key)) return *fallback;
  require(key, fmt::format(". The choices are: {}", fmt::join(options, ", ")));
  const std::string given = text(key);
  const auto place = std::ranges::find(options, given);
  if (place != options.end()) return place - options.begin();
  fail(key, fmt::format(R"(unknown value "{}"; did you mean "{}"? The choices are: {})", given,
                        nearest(given, options), fmt::join(options, ", ")));
}

bool Settings::has_text(std::string_view key) const {
  return has(key) && std::holds_alternative<std::string>(require(key).value);
}

bool Settings::has_table(std::string_view key) const {
  return has(key) && is(require(key), Setting::Group::kTable);
}

std::vector<std::string> Settings::keys() const {
  std::vector<std::string> names;
  for (const Setting& child : table_->children) names.push_back(child.key);
  return names;
}

std::pair<std::string_view, Settings> Settings::variant(
    std::string_view key, std::span<const std::string_view> types) const {
  if (has_text(key)) return {types[choice(key, types)], Settings(require(key))};  // It has no keys.
  const Settings options = table(key).also_allowing({"type"});
  return {types[options.choice("type", types)], options};
}

std::vector<int64_t> Settings::integers(std::string_view key, Limits<int64_t> limits) const {
  std::vector<int64_t> values;
  for (const Setting& item : list(key)) values.push_back(as_integer(item, limits));
  return values;
}

std::vector<double> Settings::numbers(std::string_view key, Limits<double> limits) const {
  std::vector<double> values;
  for (const Setting& item : list(key)) values.push_back(as_number(item, limits));
  return values;
}

std::vector<std::string> Settings::texts(std::string_view key) const {
  std::vector<std::string> values;
  for (const Setting& item : list(key)) values.push_back(as<std::string>(item, "text"));
  return values;
}

Settings Settings::table(std::string_view key) const { return as_table(require(key)); }

std::vector<Settings> Settings::tables(std::string_view key) const {
  std::vector<Settings> values;
  for (const Setting& item : list(key)) values.push_back(as_table(item));
  return values;
}

void Settings::fail(std::string_view key, std::string_view problem) const {
  const Setting* found = find(key);
  refuse(found != nullptr ? *found : *table_, problem);
}

}  // namespace trainback
