// A kind of data file. It finds records and turns their bytes into fields, and has no state.
#pragma once

#include <memory>

#include "engine/config/settings.h"
#include "engine/data/record.h"
#include "snapshot/files.h"

namespace trainback {

// Goes through one file in order.
class RecordReader {
 public:
  virtual ~RecordReader() = default;

  // Reads the record at `offset`, and moves that on to the next. Returns false at the end of the
  // file. Damage is not reported here: it comes back as a record that parse() refuses.
  virtual bool read(int64_t& offset, Buffer& bytes) = 0;
};

class Source {
 public:
  virtual ~Source() = default;

  // `in_order` says whether to read ahead: it is off when only one record is wanted.
  virtual std::unique_ptr<RecordReader> open(const Path& file, bool in_order) const = 0;

  // Throws BadRecord. The fields may point into `bytes`. Called on many threads at once.
  virtual void parse(Bytes bytes, Record& record) const = 0;
};

// By the `format` of a [data] table.
std::unique_ptr<Source> make_source(const Settings& data);

}  // namespace trainback
