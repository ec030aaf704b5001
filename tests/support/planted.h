// The image run with a fault planted in one record.
#pragma once

#include "tests/support/images.h"
#include "tests/support/program.h"

namespace trainback::testing {

inline constexpr int kBadShard = 2;
inline constexpr int kBadIndex = 43;
inline const std::string kBadFile = "train-2.tfrecord";

inline Tamper change(const std::string& field, const Feature& value, int bad_shard = kBadShard,
                     int bad_index = kBadIndex) {
  return [=](int shard, int index, Features& features) {
    if (shard == bad_shard && index == bad_index) features[field] = value;
  };
}

// Gives every record two floats "x", which are small but for `odd` in the bad one.
inline Tamper with_floats(float odd) {
  return [=](int shard, int index, Features& features) {
    const bool bad = shard == kBadShard && index == kBadIndex;
    features["x"] = std::vector{0.5F, bad ? odd : static_cast<float>(index % 7) / 7};
  };
}

struct PlantedRun : Scratch {
  Path data = path() / "data";
  std::string run_file = write_image_run(data);
  std::string folder = path() / "run";

  Finished train(Words options = {}) const { return train_in(folder, std::move(options)); }
  Finished train_in(const std::string& out, Words options = {}) const {
    options.insert(options.begin(), {"train", run_file, "--out", out});
    return run(options);
  }

  Finished train_into_shape_error(Words options = {}) const {
    write_image_run(data, change("image", std::string(30, 'x')));
    return train(std::move(options));
  }

  void check_blames_the_record(const nlohmann::json& records) const {
    CHECK(records == nlohmann::json::array({{{"file", kBadFile},
                                             {"index", kBadIndex},
                                             {"offset", offset_of(data / kBadFile, kBadIndex)}}}));
  }
};

}  // namespace trainback::testing
