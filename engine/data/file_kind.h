// What a file is, by its first bytes. A file that its reader would misread, or refuse obscurely, is
// refused here by its format's name and with the way on.
#pragma once

#include "engine/data/source.h"

namespace trainback {

struct FileKind {
  std::string_view name;    // "a Parquet file"
  std::string_view advice;  // The way on, if no `format` reads it.
  std::string_view format;  // The one that reads it.
  bool is_text = false;
  bool is_doubtful = false;  // Its signature is so short that token ids may have it by chance.

  bool is_image() const;
};

std::optional<FileKind> kind_of(std::string_view start);
std::optional<FileKind> kind_of_file(const Path& path);  // Looks inside gzip.

// Throws Error if one of the source's files is known to be of another format than its own.
void check_file_kinds(const SourceSettings& settings);

// Throws BadRecord, with the name of what the field holds, unless that is a JPEG or a PNG.
void require_jpeg_or_png(const Field& field);

}  // namespace trainback
