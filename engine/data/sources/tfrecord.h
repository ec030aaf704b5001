// TFRecord files: plain, GZIP or ZLIB. Both checksums of every record are checked.
#pragma once

#include "engine/data/source.h"

namespace trainback {

// Whether the bytes start with a record's length and its checksum.
bool starts_tfrecord(Bytes bytes);

// Inflates the stream if it is compressed, which is told by its content.
void uncover_tfrecords(ByteStream& stream);

// Adds one record to the bytes of a file.
void append_tfrecord(Buffer& file, Bytes payload);

}  // namespace trainback
