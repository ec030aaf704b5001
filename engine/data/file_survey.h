// What a data file holds, with no run file to say what it is.
#pragma once

#include "base/files.h"
#include "snapshot/state/dtype.h"
#include "snapshot/state/failure.h"

namespace trainback {

struct FieldSummary {
  std::string name;
  std::string type;  // An element type, or "bytes".
  Shape shape;       // With -1 where records differ. For bytes, their length.
  int64_t records = 0;
};

struct FileSurvey {
  std::string format;
  int64_t count = 0;
  std::vector<FieldSummary> fields;  // A field of two types is here twice.
  std::vector<Failure> bad;
};

// Also takes the folder of an LMDB, or of images. Throws Error if it cannot be read at all.
FileSurvey survey_file(const std::string& path);

// Reads a gzip or zip file through, and throws Error for damage that lies at an unknown place in
// it. A file that is cut short is right up to there, and a TFRecord has a checksum for each record.
void require_intact_file(const Path& path);

}  // namespace trainback
