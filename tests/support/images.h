// A small dataset of labelled 6 x 6 images that can be learned, and a run file for it.
#pragma once

#include <functional>
#include <map>

#include "base/files.h"
#include "engine/data/sources/example.h"

namespace trainback::testing {

using Features = std::map<std::string, Feature>;
using Tamper = std::function<void(int shard, int index, Features& features)>;

// With these, an epoch is 12 batches of 16 and one of 8. The last 50 records drain the buffer.
inline constexpr int kShards = 4;
inline constexpr int kRecordsInShard = 50;
inline constexpr int kStepsInEpoch = 13;
inline constexpr int kStepsInRun = 3 * kStepsInEpoch;

// Writes train-N.tfrecord, test.tfrecord and run.toml. Returns the last one's path.
Path write_image_run(const Path& folder, const Tamper& tamper = {});

// Writes tags.tfrecord and tags.toml, and returns the latter's path. Record i of 12 has 4 ids, and
// the first i % 5 of the tags 0, 1, 1, 1, which are padded. The last layer starts at zero.
Path write_padded_run(const Path& folder);

// Of a record in a TFRecord file.
int64_t offset_of(const Path& file, int index);

void write_examples(const Path& file, const std::vector<Features>& examples);

}  // namespace trainback::testing
