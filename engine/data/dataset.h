// The files that a run file names, and the source that reads them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/data/source.h"

namespace trainback {

class Dataset {
 public:
  // `data` gives the format, and `listing` the files: they differ for validation.
  Dataset(const Settings& data, const Settings& listing, Path folder);

  const Source& source() const { return *source_; }
  const std::string& format() const { return format_; }

  // In the order of the patterns, and within a pattern in the order of their bytes.
  const std::vector<std::string>& names() const { return names_; }
  uint64_t total_bytes() const { return total_bytes_; }

  std::unique_ptr<RecordReader> open(uint32_t file, bool in_order) const;

  // Reads the record's bytes, unless it has them.
  void fetch(RecordRef& record) const;

  // Reads every file.
  int64_t count_records() const;

  RecordOrigin origin_of(const RecordPlace& place) const {
    return {names_[place.file], place.index, place.offset};
  }

 private:
  std::unique_ptr<Source> source_;
  std::string format_;
  Path folder_;
  std::vector<std::string> names_;
  uint64_t total_bytes_ = 0;
};

}  // namespace trainback
