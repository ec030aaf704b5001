// The files that a run file names, and the sources that read them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/data/file_reader.h"
#include "engine/kernels/thread_pool.h"

namespace trainback {

// The tables under `sources`, or else `data` itself. `listing` may name other files, or sources.
std::vector<SourceSettings> list_sources(const Settings& data, const Settings& listing,
                                         const Path& folder);

class Dataset {
 public:
  // One source's files, which are numbered through all sources.
  struct Part {
    std::unique_ptr<Source> source;
    std::string where;  // As a failure names it.
    uint32_t first = 0;
    uint32_t count = 0;
  };

  // `data` gives the format, and `listing` the files: they differ for validation.
  // With `kept_counts`, each source has that many files, and no path is looked at: their records
  // come with their fields parsed.
  Dataset(const Settings& data, const Settings& listing, const Path& folder,
          const std::optional<std::vector<uint32_t>>& kept_counts = {});

  const std::vector<Part>& parts() const { return parts_; }
  size_t part_of(uint32_t file) const {
    size_t part = 0;
    while (file >= parts_[part].first + parts_[part].count) ++part;
    return part;
  }

  const std::vector<std::string>& names() const { return names_; }
  void name_file(uint32_t file, std::string name);  // One of those that were only counted.
  std::vector<std::string> all_files() const;       // With those that are read beside them.

  // Where the restart points of compressed files are kept.
  void use_index(const Path& folder, bool writable) { index_.use_folder(folder, writable); }

  std::unique_ptr<FileReader> open(const RecordPlace& start, const ReadAhead& ahead = {}) const;

  // Reads the record's bytes, unless it has them.
  void fetch(RecordRef& record) const {
    if (!record.fetched()) reader_for(record.place.file, false).fetch(record);
  }

  // Fetches those whose files are slow to seek in, with one pass through each file.
  void fetch_slow(std::vector<RecordRef*> records, ThreadPool& pool) const;

  int64_t count_records() const;  // Reads every file.
  double estimate_records() const;

  RecordOrigin origin_of(const RecordPlace& place) const {
    return {names_[place.file], place.index, place.offset};
  }

 private:
  DirectReader reader_for(uint32_t file, bool in_order) const;
  bool is_one_record(uint32_t file) const {
    return parts_[part_of(file)].source->has_one_record_per_file();
  }

  Path folder_;
  std::vector<Part> parts_;
  std::vector<std::string> names_;
  RestartIndex index_;
};

}  // namespace trainback
