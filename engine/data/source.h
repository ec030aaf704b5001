// A kind of data file. It finds records and turns their bytes into fields, and has no state.
#pragma once

#include <memory>

#include "engine/config/settings.h"
#include "engine/data/io/byte_stream.h"
#include "engine/data/record.h"

namespace trainback {

// The offset after a record beyond which nothing can be found.
inline constexpr int64_t kEndOfFile = int64_t{1} << 62;

// Goes through one file.
class RecordReader {
 public:
  virtual ~RecordReader() = default;

  // Adds to `bytes` the record at `place`, or returns false at the end of the file. The first is
  // asked for at offset 0; place.offset becomes where it really is. Sets `next` to the offset of
  // the one after. Throws BadRecord, which ends the file unless `next` has been set.
  virtual bool read(RecordPlace& place, int64_t& next, Buffer& bytes) = 0;

  // Whether records that are far apart had better be read in one pass.
  virtual bool seeks_slowly() const { return false; }
};

struct SourceSettings {
  Settings data;     // The format and its keys.
  Settings listing;  // The files: they differ for validation.
  Path folder;
  std::vector<Settings> training;  // The tables of all the training data's sources.
};

class Source {
 public:
  virtual ~Source() = default;

  // The files by which records are known, relative to the folder.
  const std::vector<std::string>& names() const { return names_; }

  // Other files that are read beside those.
  virtual std::vector<std::string> companions() const { return {}; }

  // Then no file needs to be opened to know the order.
  virtual bool has_one_record_per_file() const { return false; }

  // These throw BadRecord, and are called on many threads at once. Fields may point into `bytes`,
  // which are packed fields unless a source says otherwise.
  virtual std::unique_ptr<RecordReader> open(size_t file, const ReadOptions& options) const = 0;
  virtual void parse(Bytes bytes, Record& record) const;

 protected:
  Source(Path folder, std::vector<std::string> names)
      : folder_(std::move(folder)), names_(std::move(names)) {}

  Path path_of(size_t file) const { return folder_ / names_[file]; }

  Path folder_;
  std::vector<std::string> names_;
};

// Throws Error for a file that cannot be used at all. When read, it would count as one bad record,
// and could be skipped whole.
void require_usable_files(const Source& source, const Settings& listing);

// By the `format` of a [data] table.
std::unique_ptr<Source> make_source(const SourceSettings& settings);

// One for each format, in sources/.
std::unique_ptr<Source> make_tfrecord_source(const SourceSettings& settings);
std::unique_ptr<Source> make_idx_source(const SourceSettings& settings);
std::unique_ptr<Source> make_npy_source(const SourceSettings& settings);
std::unique_ptr<Source> make_csv_source(const SourceSettings& settings);
std::unique_ptr<Source> make_lmdb_source(const SourceSettings& settings);
std::unique_ptr<Source> make_webdataset_source(const SourceSettings& settings);
std::unique_ptr<Source> make_image_source(const SourceSettings& settings);
std::unique_ptr<Source> make_token_source(const SourceSettings& settings);

}  // namespace trainback
