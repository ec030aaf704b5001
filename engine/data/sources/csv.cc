// CSV and TSV files, plain or gzip. A cell is a float64 if it is a number, and else a byte string.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "engine/data/io/file_list.h"
#include "engine/data/packed_fields.h"
#include "engine/data/source.h"
#include "engine/data/sources/csv_layout.h"

namespace trainback {
namespace {

using Selection = std::map<std::string, std::vector<std::string>>;  // The columns of each field.

constexpr std::string_view kTheRest = "*";
constexpr size_t kColumnsListed = 12;

struct ColumnGroup {
  std::string field;
  std::vector<size_t> columns;
  bool vector = false;
};

// People retype headers: "Sepal Length" is sepal_length.
std::string loosely(std::string_view name) {
  std::string loose = lower_case(name);
  std::erase_if(loose, [](char letter) { return letter == ' ' || letter == '_' || letter == '-'; });
  return loose;
}

size_t find_column(const CsvLayout& layout, const std::string& name) {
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
  throw UnusableFile(layout.has_header ? "a column is missing"
                                       : "a column is missing, and the first row looks like data "
                                         "(if it is not, set header = true)",
                     excerpt(name),
                     fmt::format("only {}{}", fmt::join(listed, ", "),
                                 columns.size() > listed.size() ? ", ..." : ""));
}

// A column without a name is a table's row numbers, and is left out.
std::vector<ColumnGroup> group_columns(const CsvLayout& layout, const Selection& selection) {
  std::vector<ColumnGroup> groups;
  std::vector<bool> named(layout.columns.size());
  for (const auto& [field, names] : selection) {
    ColumnGroup& group = groups.emplace_back(ColumnGroup{field, {}, names.size() > 1});
    if (names.front() == kTheRest) continue;
    for (const std::string& name : names)
      named[group.columns.emplace_back(find_column(layout, name))] = true;
  }
  std::vector<size_t> rest;
  for (size_t i = 0; i < named.size(); ++i) {
    if (!named[i] && !layout.columns[i].empty()) rest.push_back(i);
  }
  for (ColumnGroup& group : groups) {
    if (group.columns.empty()) group = {group.field, rest, true};
  }
  if (!selection.empty()) return groups;
  std::map<std::string_view, int> seen;
  for (const size_t i : rest) {
    const std::string& name = layout.columns[i];
    const int earlier = seen[name]++;
    groups.push_back({earlier == 0 ? name : fmt::format("{}.{}", name, earlier), {i}});
  }
  return groups;
}

class CsvReader : public RecordReader {
 public:
  CsvReader(const Path& path, const ReadOptions& options, const CsvHints& hints,
            const Selection& selection)
      : stream_(path, {.index = options.index}), selection_(selection) {
    stream_.inflate_if_gzip();
    layout_ = find_csv_layout(stream_, hints);
  }

  bool read(RecordPlace& place, int64_t& next, Buffer& bytes) override {
    auto end = std::max<uint64_t>(place.offset, layout_.start);
    do {
      place.offset = static_cast<int64_t>(end);
      end = row_.read(stream_, end, layout_.delimiter);
      if (std::cmp_equal(end, place.offset)) return false;
    } while (row_.width() == 0);
    if (groups_.empty()) groups_ = group_columns(layout_, selection_);
    next = static_cast<int64_t>(end);
    const size_t wanted = layout_.columns.size();
    if (row_.size() < wanted || row_.width() > wanted) {
      refuse_record(
          fmt::format("the row that starts with {} does not fit the table", excerpt(row_[0])),
          fmt::format("{} cells", wanted), fmt::format("{} cells", row_.size()));
    }
    for (const ColumnGroup& group : groups_) pack(group, bytes);
    return true;
  }

  // Each opening has to find the layout again.
  bool seeks_slowly() const override { return true; }

 private:
  std::optional<double> number_in(size_t column) const {
    const std::string_view cell = row_[column];
    if (layout_.decimal) return parse_number(cell, *layout_.decimal);
    if (could_be_thousands(cell, ',') ||
        (layout_.delimiter == ';' && could_be_thousands(cell, '.'))) {
      refuse_record(
          fmt::format("column {} may have decimals or thousands", excerpt(layout_.columns[column])),
          R"(decimal = "." or "," under [data])", excerpt(cell));
    }
    return parse_number(cell, cell.find(',') == std::string_view::npos ? '.' : ',');
  }

  void pack(const ColumnGroup& group, Buffer& bytes) const {
    if (!group.vector) {
      if (const auto number = number_in(group.columns[0])) {
        pack_numbers(bytes, group.field, DType::kFloat64, {});
        append(bytes, *number);
      } else {
        const std::string_view text = row_[group.columns[0]];
        pack_string(bytes, group.field, text.size());
        append(bytes, bytes_of(text));
      }
      return;
    }
    pack_numbers(bytes, group.field, DType::kFloat64, std::array{std::ssize(group.columns)});
    for (const size_t column : group.columns) {
      const std::optional<double> number = number_in(column);
      if (!number) {
        refuse_record(fmt::format("column {} cannot be read", excerpt(layout_.columns[column])),
                      fmt::format("a number such as 1234{}5", layout_.decimal.value_or('.')),
                      row_[column].empty() ? "an empty cell" : excerpt(row_[column]));
      }
      append(bytes, *number);
    }
  }

  ByteStream stream_;
  const Selection& selection_;
  CsvLayout layout_;
  std::vector<ColumnGroup> groups_;
  CsvRow row_;
};

class CsvSource : public Source {
 public:
  explicit CsvSource(const SourceSettings& settings)
      : Source(settings.folder, match_files(settings.listing, "files", settings.folder)) {
    const Settings& data = settings.data;
    if (data.has("header")) hints_.header = data.flag("header", true);
    if (data.has("decimal"))
      hints_.decimal = ".,"[data.choice("decimal", std::array<std::string_view, 2>{".", ","})];
    if (data.has("delimiter")) {
      const std::string delimiter = data.text("delimiter");
      if (delimiter.size() != 1 || delimiter.find_first_of("\"\r\n") == 0)
        data.fail("delimiter", R"(expected one character, such as ";" or "\t")");
      hints_.delimiter = delimiter[0];
    }
    const Settings& chooser = settings.listing.has("fields") ? settings.listing : data;
    if (!chooser.has("fields")) return;
    const Settings fields = chooser.table("fields");
    for (const std::string& field : fields.keys()) {
      const std::vector<std::string>& names = selection_[field] = fields.texts(field);
      if (names.empty() || (names.size() > 1 && std::ranges::count(names, kTheRest) > 0))
        fields.fail(field, R"(expected the names of columns, or "*" alone for all the others)");
    }
  }

  std::unique_ptr<RecordReader> open(size_t file, const ReadOptions& options) const override {
    return std::make_unique<CsvReader>(path_of(file), options, hints_, selection_);
  }

 private:
  CsvHints hints_;
  Selection selection_;
};

}  // namespace

std::unique_ptr<Source> make_csv_source(const SourceSettings& settings) {
  settings.data.allow({"fields", "delimiter", "decimal", "header"});
  return std::make_unique<CsvSource>(settings);
}

}  // namespace trainback
