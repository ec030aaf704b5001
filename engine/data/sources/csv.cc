// CSV and TSV files, plain or gzip. A cell is a float64 if it is a number, and else a byte string.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "engine/data/io/file_list.h"
#include "engine/data/packed_fields.h"
#include "engine/data/source.h"
#include "engine/data/sources/csv_columns.h"

namespace trainback {
namespace {

bool names_total(std::string_view cell) {
  constexpr std::array<std::string_view, 4> kNames{"total", "totals", "grand total", "total:"};
  return std::ranges::count(kNames, lower_case(cell)) > 0;
}

// For a cell that a person would take for a number, or for none at all.
std::string_view why_no_number(std::string_view cell) {
  if (cell.empty()) return R"(fill it in, or set on_bad_record = "skip")";
  if (!is_utf8(cell)) return R"(that is not UTF-8; set `encoding`, as to "windows-1252")";
  if (cell.starts_with("\xE2\x88\x92") || cell.starts_with("\xE2\x80\x93"))
    return "its minus is a typographic one; type a hyphen";
  std::string digits(cell);
  for (const std::string_view mark : {",", ".", " ", "'", "\xC2\xA0", "\xE2\x80\xAF"}) {
    for (size_t at = 0; (at = digits.find(mark, at)) != std::string::npos;)
      digits.erase(at, mark.size());
  }
  if (!parse_number(digits, '.')) return "";
  return "it has thousands separators, or another decimal mark; save plain numbers";
}

class CsvReader : public RecordReader {
 public:
  CsvReader(const Path& path, const ReadOptions& options, const CsvHints& hints,
            const ColumnChoice& choice)
      : stream_(path, {.index = options.index}),
        hints_(hints),
        choice_(choice),
        layout_(find_csv_layout(stream_, hints)) {
    // Edition 1 misses a column only at the first row, and its journal has that row's place.
    if (hints.edition != Edition::kFirst && !layout_.is_empty) groups_ = choice.group(layout_);
  }

  bool read(RecordPlace& place, int64_t& next, Buffer& bytes) override {
    const std::optional<uint64_t> end = read_row(row_, place.offset);
    if (!end) return false;
    if (groups_.empty()) groups_ = choice_.group(layout_);
    next = static_cast<int64_t>(*end);
    if (row_.has_stray_quote()) {
      refuse_record(
          fmt::format("the row that starts with {} has a stray quote", excerpt(row_[0])),
          "a closing quote before the next row (set quotes = false if quotes are plain text, "
          "or quotes = true if this cell does hold rows)",
          "none");
    }
    const size_t wanted = layout_.columns.size();
    if (row_.size() < wanted || row_.width() > wanted) {
      refuse_record(
          fmt::format("the row that starts with {} does not fit the table", excerpt(row_[0])),
          fmt::format("{} cells", wanted), fmt::format("{} cells", row_.size()));
    }
    if (hints_.edition != Edition::kFirst && is_row_of_totals(next)) {
      refuse_record("the last row looks like the table's totals", "a record",
                    excerpt(row_[0]) + " (remove the row, or list it in skip_records)");
    }
    for (const ColumnGroup& group : groups_) pack(group, bytes);
    return true;
  }

  // Each opening has to find the layout again.
  bool seeks_slowly() const override { return true; }

 private:
  // In a table of one column, pandas writes a missing value as "".
  bool is_blank(const CsvRow& row) const {
    const bool is_missing_value =
        layout_.columns.size() == 1 && row.ends_in_quotes() && hints_.edition != Edition::kFirst;
    return row.width() == 0 && !is_missing_value;
  }

  // Passes over blank rows, and moves `offset` to the row that it reads. Returns where that ends.
  std::optional<uint64_t> read_row(CsvRow& row, int64_t& offset) {
    auto end = std::max<uint64_t>(offset, layout_.start);
    do {
      offset = static_cast<int64_t>(end);
      end = row.read(stream_, end, layout_.delimiter, hints_.quotes);
      if (std::cmp_equal(end, offset)) return std::nullopt;
    } while (is_blank(row));
    return end;
  }

  // A field that takes the first column fails on the word by itself, or has it among its values.
  bool is_row_of_totals(int64_t next) {
    const auto takes_first = [](const ColumnGroup& group) {
      return std::ranges::count(group.columns, 0) > 0;
    };
    if (!names_total(row_[0]) ||
        (choice_.names_fields() && std::ranges::any_of(groups_, takes_first)))
      return false;
    CsvRow below;
    return !read_row(below, next);
  }

  std::optional<double> number_in(size_t column) const {
    const std::string_view cell = row_[column];
    if (const auto truth = parse_truth(cell); truth && hints_.edition != Edition::kFirst)
      return truth;
    if (layout_.decimal) return parse_number(cell, *layout_.decimal);
    if (could_be_thousands(cell, ',') ||
        (layout_.delimiter == ';' && could_be_thousands(cell, '.'))) {
      refuse_record(
          fmt::format("column {} may have decimals or thousands", excerpt(layout_.columns[column])),
          R"(decimal = "." or "," under [data])", excerpt(cell));
    }
    return parse_number(cell, cell.find(',') == std::string_view::npos ? '.' : ',');
  }

  std::string describe_cell(const ColumnGroup& group, size_t column) const {
    const std::string_view cell = row_[column];
    const std::string shown = cell.empty() ? "an empty cell" : excerpt(cell);
    // The journal has hashed the words of edition 1.
    if (hints_.edition == Edition::kFirst) return shown;
    if (cell == layout_.columns[column])
      return shown + " (the header comes again, as where two files were joined; remove that row)";
    if (const std::string_view cause = why_no_number(cell); !cause.empty())
      return fmt::format("{} ({})", shown, cause);
    if (choice_.columns_named_for(group.field) != nullptr) return shown;
    return fmt::format(
        R"({} (on_bad_record = "skip" leaves the row out, and ignore = [{}] the column))", shown,
        excerpt(layout_.columns[column]));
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
                      describe_cell(group, column));
      }
      append(bytes, *number);
    }
  }

  TextStream stream_;
  const CsvHints& hints_;
  const ColumnChoice& choice_;
  CsvLayout layout_;
  std::vector<ColumnGroup> groups_;
  CsvRow row_;
};

CsvHints read_hints(const Settings& data) {
  CsvHints hints{.edition = data.edition()};
  if (data.has("header")) hints.header = data.flag("header", true);
  if (data.has("decimal"))
    hints.decimal = ".,"[data.choice("decimal", std::array<std::string_view, 2>{".", ","})];
  if (data.has("delimiter")) {
    const std::string delimiter = data.text("delimiter");
    if (delimiter.size() != 1 || delimiter.find_first_of("\"\r\n") == 0)
      data.fail("delimiter", R"(expected one character, such as ";" or "\t")");
    hints.delimiter = delimiter[0];
  }
  if (data.has("quotes") || hints.edition == Edition::kFirst)
    hints.quotes = data.flag("quotes", true) ? Quotes::kTrusted : Quotes::kNone;
  if (!data.has("encoding")) return hints;
  hints.encoding = data.text("encoding");
  try {
    const Utf8Converter known(*hints.encoding);
  } catch (const Error& error) {
    data.fail("encoding", error.what());
  }
  return hints;
}

// Calls visit(name, layout) for the table's files until it returns true. A file that is empty or
// cannot be used is passed over, and is reported when its records are read.
template <class Visit>
bool visit_layouts(const Settings& table, const Path& folder, const Visit& visit) {
  const CsvHints hints = read_hints(table);
  for (const std::string& name : match_files(table, "files", folder)) {
    try {
      TextStream stream(folder / name, {});
      const CsvLayout layout = find_csv_layout(stream, hints);
      if (!layout.is_empty && visit(name, layout)) return true;
    } catch (const BadRecord&) {
      continue;
    }
  }
  return false;
}

class CsvSource : public Source {
 public:
  explicit CsvSource(const SourceSettings& settings)
      : Source(settings.folder, match_files(settings.listing, "files", settings.folder)),
        hints_(read_hints(settings.data)),
        choice_(settings.data, settings.listing) {
    for (const std::string& name : choice_.ignored()) require_column(settings, name);
    if (hints_.edition == Edition::kFirst) return;
    for (const std::string& field : choice_.starred_fields()) {
      for (const Settings& table : settings.training) {
        if (table.text("format") == "csv" && settle_as_in(table, field)) break;
      }
    }
  }

  std::unique_ptr<RecordReader> open(size_t file, const ReadOptions& options) const override {
    return std::make_unique<CsvReader>(path_of(file), options, hints_, choice_);
  }

  void parse(Bytes bytes, Record& record) const override {
    Source::parse(bytes, record);
    if (hints_.edition == Edition::kFirst) return;  // The journal has hashed its messages.
    for (Field& field : record.fields()) field.why_no_number = why_no_number;
  }

 private:
  // A slip in `ignore` would leave the column among the features.
  void require_column(const SourceSettings& settings, const std::string& name) const {
    const auto has_it = [&](const std::string&, const CsvLayout& layout) {
      return has_column(layout, name);
    };
    if (visit_layouts(settings.data, folder_, has_it)) return;
    require_usable_files(*this, settings.listing);  // One that cannot be read may have it.
    settings.data.fail("ignore", fmt::format("none of its files has a column {}", excerpt(name)));
  }

  // The training data's first file says what "*" is, for all sources and for validation.
  bool settle_as_in(const Settings& table, const std::string& field) {
    const ColumnChoice theirs(table, table);
    if (const std::vector<std::string>* named = theirs.columns_named_for(field)) {
      choice_.settle(field, *named, "the training data");
      return true;
    }
    if (std::ranges::count(theirs.starred_fields(), field) == 0) return false;
    return visit_layouts(table, folder_, [&](const std::string& name, const CsvLayout& layout) {
      theirs.refuse_row_names(layout, name);
      theirs.refuse_unnamed_values(layout, name);
      choice_.settle(field, theirs.other_columns(layout), name);
      return true;
    });
  }

  CsvHints hints_;
  ColumnChoice choice_;
};

}  // namespace

std::unique_ptr<Source> make_csv_source(const SourceSettings& settings) {
  settings.data.allow(
      {"fields", "delimiter", "decimal", "header", "encoding", "quotes", "ignore", "keep"});
  return std::make_unique<CsvSource>(settings);
}

}  // namespace trainback
