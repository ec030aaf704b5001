// The demo's dataset and run file.
#pragma once

#include "base/files.h"
#include "snapshot/state/failure.h"

namespace trainback {

struct DemoData {
  Path run_file;
  bool generated = false;  // Fashion-MNIST was not there.
  RecordOrigin planted;    // The image that lacks its last line.
};

// Writes shards of TFRecords and a run file into `folder`, from the IDX files in `fashion_mnist`.
DemoData write_demo_data(const Path& folder, const Path& fashion_mnist);

}  // namespace trainback
