#include "engine/data/sources/csv_columns.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "engine/data/io/file_list.h"
#include "engine/data/record.h"

namespace trainback {
namespace {

constexpr std::string_view kTheRest = "*";
constexpr size_t kColumnsListed = 12;

// People retype headers: "Sepal Length" is sepal_length.
std::string loosely(std::string_view name) {
  std::string loose = lower_case(name);
  std::erase_if(loose, [](char letter) { return letter == ' ' || letter == '_' || letter == '-'; });
  return loose;
}

std::string_view why_names_may_differ(const std::vector<std::string>& columns) {
  if (columns.size() == 1 && columns[0].find(' ') != std::string::npos)
    return R"( (if spaces separate the cells, set delimiter = " "))";
  return encoding_hint(fmt::format("{}", fmt::join(columns, ",")));
}

size_t find_column(const CsvLayout& layout, const std::string& name, Edition edition,
                   std::string_view problem = "a column is missing") {
  const std::vector<std::string>& columns = layout.columns;
  const auto exact = std::ranges::count(columns, name);
  if (exact == 1) return std::ranges::find(columns, name) - columns.begin();
  const auto loose = std::ranges::count(columns, loosely(name), loosely);
  if (loose == 1) return std::ranges::find(columns, loosely(name), loosely) - columns.begin();
  if (loose > 1)
    throw UnusableFile("a column's name is repeated", "one " + excerpt(name),
                       std::to_string(loose));
  std::vector<std::string> listed;
  for (size_t i = 0; i < std::min(columns.size(), kColumnsListed); ++i)
    listed.push_back(excerpt(columns[i]));
  throw UnusableFile(
      fmt::format("{}{}", problem,
                  layout.has_header
                      ? ""
                      : ", and the first row looks like data (if it is not, set header = true)"),
      excerpt(name),
      fmt::format("only {}{}{}", fmt::join(listed, ", "),
                  columns.size() > listed.size() ? ", ..." : "",
                  edition == Edition::kFirst ? "" : why_names_may_differ(columns)));
}

// pandas reads a column without a name as "Unnamed: 0", and then writes that.
bool is_unnamed(std::string_view name, Edition edition) {
  return name.empty() || (edition != Edition::kFirst && loosely(name).starts_with("unnamed:"));
}

bool lists(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::count(names, loosely(name), loosely) > 0;
}

bool names_rows(std::string_view name) {
  constexpr std::array<std::string_view, 11> kNames{
      "id", "index", "idx", "row", "rowid", "rownames", "rownumber", "level0", "uuid", "no.", "#"};
  if (std::ranges::count(kNames, loosely(name)) > 0) return true;
  // As in "user_id" and "PassengerId", and not in "acid" or "ACID".
  if (name.size() < 3 || !lower_case(name).ends_with("id")) return false;
  const char before = name[name.size() - 3];
  return std::string_view(" _-.").find(before) != std::string_view::npos ||
         (before >= 'a' && before <= 'z' && name[name.size() - 2] == 'I');
}

}  // namespace

bool has_column(const CsvLayout& layout, std::string_view name) {
  return lists(layout.columns, name);
}

ColumnChoice::ColumnChoice(const Settings& data, const Settings& listing) : data_(data) {
  if (data.has("ignore")) ignored_ = data.texts("ignore");
  if (data.has("keep")) kept_ = data.texts("keep");
  const Settings& chooser = listing.has("fields") ? listing : data;
  if (!chooser.has("fields")) return;
  const Settings fields = chooser.table("fields");
  for (const std::string& field : fields.keys()) {
    const std::vector<std::string>& names = selection_[field] = fields.texts(field);
    if (names.empty() || (names.size() > 1 && std::ranges::count(names, kTheRest) > 0))
      fields.fail(field, R"(expected the names of columns, or "*" alone for all the others)");
  }
}

std::vector<std::string> ColumnChoice::starred_fields() const {
  std::vector<std::string> fields;
  for (const auto& [field, names] : selection_) {
    if (names.front() == kTheRest) fields.push_back(field);
  }
  return fields;
}

const std::vector<std::string>* ColumnChoice::columns_named_for(const std::string& field) const {
  const auto found = selection_.find(field);
  return found == selection_.end() || found->second.front() == kTheRest ? nullptr : &found->second;
}

// A column without a name is a table's row numbers, and is left out.
std::vector<size_t> ColumnChoice::find_others(const CsvLayout& layout) const {
  std::vector<bool> named(layout.columns.size());
  for (const auto& [field, names] : selection_) {
    if (names.front() == kTheRest) continue;
    for (const std::string& name : names) named[find_column(layout, name, data_.edition())] = true;
  }
  std::vector<size_t> others;
  for (size_t i = 0; i < named.size(); ++i) {
    const std::string& name = layout.columns[i];
    if (!named[i] && !is_unnamed(name, data_.edition()) && !lists(ignored_, name))
      others.push_back(i);
  }
  return others;
}

std::vector<std::string> ColumnChoice::other_columns(const CsvLayout& layout) const {
  std::vector<std::string> names;
  for (const size_t i : find_others(layout)) names.push_back(layout.columns[i]);
  return names;
}

void ColumnChoice::refuse_row_names(const CsvLayout& layout, const std::string& file) const {
  std::vector<std::string> suspects;
  for (const size_t i : find_others(layout)) {
    const std::string& name = layout.columns[i];
    if ((names_rows(name) || layout.counts_rows[i]) && !lists(kept_, name))
      suspects.push_back(excerpt(name));
  }
  if (suspects.empty()) return;
  data_.fail("fields", fmt::format("in {0}, \"*\" would train on {1}, which may only name or "
                                   "number the rows. Beside `fields`, write ignore = [{1}] to "
                                   "leave that out, or keep = [{1}] to train on it",
                                   file, fmt::join(suspects, ", ")));
}

void ColumnChoice::refuse_unnamed_values(const CsvLayout& layout, const std::string& file) const {
  bool follows_a_name = false;  // Those at the start are the table's index.
  for (size_t i = 0; i < layout.columns.size(); ++i) {
    const bool is_named = !is_unnamed(layout.columns[i], data_.edition());
    follows_a_name |= is_named;
    if (is_named || !follows_a_name || !layout.has_values[i] || lists(ignored_, layout.columns[i]))
      continue;
    data_.fail(
        "fields",
        fmt::format(
            "in {}, the column after {} has values but no name, so \"*\" would leave it out. "
            "Name it in the header, or write ignore = [{}] beside `fields` to go without it",
            file, excerpt(layout.columns[i - 1]), excerpt(layout.columns[i])));
  }
}

void ColumnChoice::settle(const std::string& field, std::vector<std::string> columns,
                          std::string source) {
  settled_[field] = {std::move(columns), std::move(source)};
}

std::vector<size_t> ColumnChoice::in_settled_order(const CsvLayout& layout,
                                                   const Settled& settled) const {
  const std::vector<size_t> others = find_others(layout);
  if (other_columns(layout) == settled.columns) return others;  // Names may then be repeated.
  const std::string missing =
      fmt::format(R"(a column that "*" takes in {} is missing)", settled.source);
  std::vector<size_t> columns;
  for (const std::string& name : settled.columns)
    columns.push_back(find_column(layout, name, data_.edition(), missing));
  for (const size_t i : others) {
    if (std::ranges::count(columns, i) > 0) continue;
    throw UnusableFile(
        R"("*" would take other columns here)", fmt::format("those of {}", settled.source),
        fmt::format("also {0} (ignore = [{0}] leaves it out)", excerpt(layout.columns[i])));
  }
  return columns;
}

std::vector<ColumnGroup> ColumnChoice::group(const CsvLayout& layout) const {
  std::vector<ColumnGroup> groups;
  for (const auto& [field, names] : selection_) {
    if (names.front() == kTheRest) {
      const auto settled = settled_.find(field);
      groups.push_back({field,
                        settled == settled_.end() ? find_others(layout)
                                                  : in_settled_order(layout, settled->second),
                        true});
      continue;
    }
    ColumnGroup& group = groups.emplace_back(ColumnGroup{field, {}, names.size() > 1});
    for (const std::string& name : names)
      group.columns.push_back(find_column(layout, name, data_.edition()));
  }
  if (!selection_.empty()) return groups;
  std::map<std::string_view, int> seen;
  for (const size_t i : find_others(layout)) {
    const std::string& name = layout.columns[i];
    const int earlier = seen[name]++;
    groups.push_back({earlier == 0 ? name : fmt::format("{}.{}", name, earlier), {i}});
  }
  return groups;
}

}  // namespace trainback
