#include "engine/data/sources/csv_layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "engine/data/record.h"

namespace trainback {
namespace {

constexpr size_t kSampledRows = 100;
constexpr uint64_t kSampledBytes = uint64_t{1} << 20;
constexpr size_t kFewestCountedRows = 8;

struct SampledRow {
  CsvRow cells;
  uint64_t end = 0;
};

// The first rows that are not blank, as one delimiter would split them.
struct Sample {
  char delimiter = ',';
  std::vector<SampledRow> rows;
  size_t width = 1;  // The most common one.
  size_t rows_of_width = 0;
  size_t numbers = 0;

  // In "1,5;2,5" both split every row alike, but only one leaves nothing except numbers.
  auto merit() const { return std::tuple(width > 1, rows_of_width, numbers * 16 / width); }
};

bool is_number(std::string_view cell) { return parse_number(cell, '.') || parse_number(cell, ','); }

Sample take_sample(TextStream& stream, uint64_t start, char delimiter, Quotes quotes) {
  Sample sample{delimiter};
  std::map<size_t, size_t> widths;
  for (uint64_t at = start;
       sample.rows.size() < kSampledRows && (at < kSampledBytes || sample.rows.size() < 3);) {
    SampledRow row;
    try {
      row.end = row.cells.read(stream, at, delimiter, quotes);
    } catch (const BadRecord&) {
      break;  // It is reported when its turn comes.
    }
    if (row.end == at) break;
    at = row.end;
    if (row.cells.width() == 0) continue;
    ++widths[row.cells.width()];
    for (size_t i = 0; i < row.cells.size(); ++i) sample.numbers += is_number(row.cells[i]) ? 1 : 0;
    sample.rows.push_back(std::move(row));
  }
  for (const auto& [width, count] : widths) {
    if (count >= sample.rows_of_width)
      std::tie(sample.width, sample.rows_of_width) = std::pair(width, count);
  }
  return sample;
}

Sample best_sample(TextStream& stream, uint64_t start, const CsvHints& hints) {
  if (hints.delimiter) return take_sample(stream, start, *hints.delimiter, hints.quotes);
  Sample best = take_sample(stream, start, '\t', hints.quotes);
  for (const char delimiter : {';', ',', '|'}) {
    Sample other = take_sample(stream, start, delimiter, hints.quotes);
    if (other.merit() > best.merit()) best = std::move(other);
  }
  return best;
}

template <class Test>
size_t count_cells(const CsvRow& row, const Test& test) {
  size_t count = 0;
  for (size_t i = 0; i < row.size(); ++i) count += test(i, row[i]) ? 1 : 0;
  return count;
}

// Names are text, or pandas' 0, 1, 2, or else text above at least one number.
bool looks_like_header(const CsvRow& row, const CsvRow& below, Edition edition) {
  const size_t counting_after_index = count_cells(
      row, [](size_t i, auto cell) { return cell == (i == 0 ? "" : std::to_string(i - 1)); });
  if (edition != Edition::kFirst && counting_after_index == row.size()) return true;
  const size_t numbers = count_cells(row, [](size_t, auto cell) { return is_number(cell); });
  const size_t counting =
      count_cells(row, [](size_t i, auto cell) { return cell == std::to_string(i); });
  return numbers == 0 || (counting == row.size() && counting > 2) ||
         count_cells(row, [&](size_t i, auto cell) {
           return !cell.empty() && !is_number(cell) && is_number(below[i]);
         }) > 0;
}

std::optional<char> find_decimal(std::span<const SampledRow> rows) {
  std::map<char, size_t> seen;
  for (const SampledRow& row : rows) {
    for (const char mark : {'.', ','}) {
      seen[mark] += count_cells(row.cells, [&](size_t, std::string_view cell) {
        return cell.find(mark) != std::string_view::npos && parse_number(cell, mark) &&
               !could_be_thousands(cell, mark);
      });
    }
  }
  if (seen['.'] == seen[',']) return std::nullopt;
  return seen['.'] > seen[','] ? '.' : ',';
}

bool counts_up(std::span<const SampledRow> rows, size_t column) {
  if (rows.size() < kFewestCountedRows) return false;
  size_t expected = rows.front().cells[column] == "0" ? 0 : 1;
  return std::ranges::all_of(
      rows, [&](const SampledRow& row) { return row.cells[column] == std::to_string(expected++); });
}

// R's write.table gives the column of row names no cell in the header. The cell that is missing
// could as well be the last.
void refuse_short_header(const CsvRow& above, size_t width) {
  const size_t names =
      count_cells(above, [](size_t, auto cell) { return !cell.empty() && !is_number(cell); });
  if (names < 2 || names != above.width() || names + 1 != width) return;
  throw UnusableFile(
      "the header is one name short, as when R leaves the row names without one. Add the name, or "
      "delete that row if it is a title",
      fmt::format("{} names", width), std::to_string(names));
}

// Returns where the text starts, after any byte-order mark.
uint64_t enter_text(TextStream& stream, const CsvHints& hints) {
  // A file that marks itself as UTF-8 may lie among others that need `encoding`.
  const bool is_marked =
      hints.edition != Edition::kFirst && stream.peek(0, 4).starts_with(kUtf8Mark);
  if (hints.encoding && !is_marked) stream.convert_from(*hints.encoding);
  const std::string_view start = stream.peek(0, 4).substr(0, 4);
  if (has_utf16_mark(start) || start.find('\0') != std::string_view::npos) {
    // The journal has hashed the words of edition 1.
    if (hints.edition == Edition::kFirst)
      throw UnusableFile("the file must be saved again as UTF-8", "UTF-8 text",
                         "UTF-16, or no text");
    const char* likely = has_utf16_mark(start) ? "utf-16" : "utf-16le";
    if (start == std::string_view("\xFF\xFE\0\0", 4)) likely = "utf-32";
    throw UnusableFile(
        "the file has another encoding, or is not text", hints.encoding.value_or("UTF-8"),
        fmt::format(R"(what looks like {0} (set encoding = "{0}" under [data]))", likely));
  }
  if (start == "PK\3\4")
    throw UnusableFile("the file must be saved again as CSV", "text", "a workbook or a zip file");
  return start.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0;
}

// Excel's way to name the delimiter is a first line such as "sep=;". Returns where the rest starts.
uint64_t obey_sep_line(TextStream& stream, uint64_t start, CsvHints& hints) {
  constexpr size_t kLength = 6;
  const std::string_view line = stream.peek(start, kLength).substr(0, kLength);
  if (hints.edition == Edition::kFirst || !line.starts_with("sep=") ||
      line.find_first_of("\r\n") != kLength - 1)
    return start;
  hints.delimiter = hints.delimiter.value_or(line[4]);
  return start + kLength;
}

}  // namespace

CsvLayout find_csv_layout(TextStream& stream, const CsvHints& given) {
  CsvHints hints = given;
  const uint64_t start = obey_sep_line(stream, enter_text(stream, hints), hints);
  const Sample sample = best_sample(stream, start, hints);
  CsvLayout layout{.delimiter = sample.delimiter, .start = start, .is_empty = sample.rows.empty()};
  // Titles and notes above the table fill few of its columns.
  auto first = std::ranges::find_if(sample.rows, [&](const SampledRow& row) {
    const size_t filled = count_cells(row.cells, [](size_t, auto cell) { return !cell.empty(); });
    return row.cells.width() >= sample.width && (2 * filled > sample.width || row.cells[0].empty());
  });
  size_t width = sample.width;
  if (first != sample.rows.end()) {
    const SampledRow& below = first + 1 != sample.rows.end() ? first[1] : *first;
    const bool is_like_header = looks_like_header(first->cells, below.cells, hints.edition);
    if (!is_like_header && first != sample.rows.begin() && hints.header != false &&
        hints.edition != Edition::kFirst)
      refuse_short_header(first[-1].cells, width);
    layout.has_header = hints.header.value_or(is_like_header);
    if (layout.has_header) width = first->cells.width();
  }
  for (size_t i = 0; i < width; ++i) {
    std::string_view name = layout.has_header ? first->cells[i] : "";
    if (i == 0 && name.starts_with("# ")) name.remove_prefix(2);  // As NumPy's savetxt has it.
    layout.columns.push_back(name.empty() && !layout.has_header ? std::to_string(i)
                                                                : std::string(name));
  }
  if (layout.has_header) layout.start = (first++)->end;
  layout.decimal = hints.decimal ? hints.decimal : find_decimal({first, sample.rows.end()});
  for (size_t i = 0; i < width; ++i) {
    layout.counts_rows.push_back(counts_up({first, sample.rows.end()}, i));
    layout.has_values.push_back(std::any_of(first, sample.rows.end(), [i](const SampledRow& row) {
      return i < row.cells.size() && !row.cells[i].empty();
    }));
  }
  return layout;
}

}  // namespace trainback
