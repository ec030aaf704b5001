// Which columns of a CSV file make up each field.
#pragma once

#include <map>

#include "engine/config/settings.h"
#include "engine/data/sources/csv_layout.h"

namespace trainback {

struct ColumnGroup {
  std::string field;
  std::vector<size_t> columns;
  bool vector = false;
};

// The keys `fields`, `ignore` and `keep`.
class ColumnChoice {
 public:
  ColumnChoice(const Settings& data, const Settings& listing);

  bool names_fields() const { return !selection_.empty(); }
  std::vector<std::string> starred_fields() const;  // Those that are "*".
  const std::vector<std::string>* columns_named_for(const std::string& field) const;

  // What "*" stands for in this file.
  std::vector<std::string> other_columns(const CsvLayout& layout) const;
  // Fails if one of those looks as if it named or numbered the rows, unless `keep` lists it.
  void refuse_row_names(const CsvLayout& layout, const std::string& file) const;
  void refuse_unnamed_values(const CsvLayout& layout, const std::string& file) const;
  const std::vector<std::string>& ignored() const { return ignored_; }

  // From here on, a starred field has these columns in every file. `source` is for messages.
  void settle(const std::string& field, std::vector<std::string> columns, std::string source);

  std::vector<ColumnGroup> group(const CsvLayout& layout) const;  // Throws BadRecord.

 private:
  struct Settled {
    std::vector<std::string> columns;
    std::string source;
  };

  std::vector<size_t> find_others(const CsvLayout& layout) const;
  std::vector<size_t> in_settled_order(const CsvLayout& layout, const Settled& settled) const;

  Settings data_;
  std::map<std::string, std::vector<std::string>> selection_;  // The columns of each field.
  std::vector<std::string> ignored_;
  std::vector<std::string> kept_;
  std::map<std::string, Settled> settled_;
};

bool has_column(const CsvLayout& layout, std::string_view name);

}  // namespace trainback
