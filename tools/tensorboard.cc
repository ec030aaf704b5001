#include "tools/tensorboard.h"

#include <ctime>
#include <protozero/pbf_writer.hpp>

#include "engine/data/sources/tfrecord.h"

namespace trainback {
namespace {

// Field numbers of TensorFlow's Event, Summary and Summary.Value.
constexpr uint32_t kWallTime = 1;
constexpr uint32_t kStep = 2;
constexpr uint32_t kFileVersion = 3;
constexpr uint32_t kSummary = 5;
constexpr uint32_t kValue = 1;
constexpr uint32_t kTag = 1;
constexpr uint32_t kSimpleValue = 2;

}  // namespace

Path write_tensorboard_events(const Path& folder, const Curves& curves) {
  const auto now = static_cast<double>(std::time(nullptr));  // The journal has no times.
  Buffer file;
  const auto add_event = [&](const std::function<void(protozero::pbf_writer&)>& fill) {
    std::string message;
    protozero::pbf_writer event(message);
    event.add_double(kWallTime, now);
    fill(event);
    append_tfrecord(file, bytes_of(message));
  };
  add_event([](protozero::pbf_writer& event) { event.add_string(kFileVersion, "brain.Event:2"); });
  for (const auto& curve : curves) {
    for (const auto& point : curve.second) {
      add_event([&](protozero::pbf_writer& event) {
        event.add_int64(kStep, point.first);
        protozero::pbf_writer summary(event, kSummary);
        protozero::pbf_writer value(summary, kValue);
        value.add_string(kTag, curve.first);
        value.add_float(kSimpleValue, static_cast<float>(point.second));
      });
    }
  }
  make_folders(folder);
  const Path path = folder / "events.out.tfevents.0.trainback";
  write_file(path, file);
  return path;
}

}  // namespace trainback
