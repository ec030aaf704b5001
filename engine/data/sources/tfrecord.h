// TFRecord files of tf.train.Example messages. Both checksums of every record are checked.
#pragma once

#include "engine/data/source.h"

namespace trainback {

std::unique_ptr<Source> make_tfrecord_source(const Settings& data);

// Adds one record to the bytes of a file.
void append_tfrecord(Buffer& file, Bytes payload);

}  // namespace trainback
