// Reads a file's records, and hands on damage as a record that carries it.
#pragma once

#include "engine/data/source.h"

namespace trainback {

class FileReader {
 public:
  virtual ~FileReader() = default;

  // Replaces `record` with the one at `next`, and moves that on. False at the end of the file.
  virtual bool read(RecordPlace& next, RecordRef& record) = 0;
};

class DirectReader final : public FileReader {
 public:
  // `file` counts among this source's own.
  DirectReader(const Source& source, size_t file, const ReadOptions& options);

  bool read(RecordPlace& next, RecordRef& record) override;
  void fetch(RecordRef& record);  // By its place.
  bool seeks_slowly() const { return reader_ && reader_->seeks_slowly(); }

 private:
  std::unique_ptr<RecordReader> reader_;
  std::unique_ptr<BadRecord> unopened_;  // Why there is no reader.
};

// For a file of one record, which is left to be fetched when its batch is.
std::unique_ptr<FileReader> refer_to_whole_file();

// Reads up to `chunks` lots of `records` on a thread of its own, from `start` on. The caller's
// place moves only with what it takes, so no cursor knows of this.
struct ReadAhead {
  int64_t chunks = 0;
  int64_t records = 0;
};
std::unique_ptr<FileReader> read_ahead(std::unique_ptr<FileReader> input, const RecordPlace& start,
                                       const ReadAhead& amount);

}  // namespace trainback
