#include "debug/report/curves.h"

#include <algorithm>
#include <ctime>

#include "base/stopwatch.h"
#include "engine/data/sources/protobuf.h"
#include "engine/data/sources/tfrecord.h"

namespace trainback::debug {
namespace {

constexpr int64_t kStepsReadAtOnce = 8192;
constexpr size_t kMostStretches = 32;

// Field numbers of TensorFlow's Event, Summary and Summary.Value.
constexpr uint32_t kWallTime = 1;
constexpr uint32_t kStep = 2;
constexpr uint32_t kFileVersion = 3;
constexpr uint32_t kSummary = 5;
constexpr uint32_t kValue = 1;
constexpr uint32_t kTag = 1;
constexpr uint32_t kSimpleValue = 2;

std::string csv_text(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
  if (text.find_first_of("\",;\r\n\t") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + "\"";
}

}  // namespace

Curves journal_curves(const Recording& recording, const Notify& notify) {
  Curves curves;
  const int64_t end = recording.end();
  const int64_t stride = recording.bundle() != nullptr ? end : kStepsReadAtOnce;
  for (int64_t first = 0; first < end; first += stride) {
    for (const auto& [step, entry] :
         recording.journal(first, std::min(end, first + stride), notify).steps) {
      if (entry.loss) curves["loss"].emplace_back(step, *entry.loss);
      for (const auto& [name, value] : entry.metrics) {
        Curve& curve = curves[name == "loss" ? "epoch_loss" : name];
        if (!curve.empty() && curve.back().first == step) curve.pop_back();
        curve.emplace_back(step, value);
      }
    }
  }
  return curves;
}

Curve replay_gradient_norms(const Recording& recording, const ReplayFunction& replay,
                            double seconds) {
  const Stopwatch clock;
  const int64_t end = recording.end() + (recording.failure() && !recording.crashed() ? 1 : 0);
  std::map<int64_t, double> norms;
  const auto replay_range = [&](int64_t from, int64_t to, double limit) {
    const Outcome outcome = replay({.from = from,
                                    .to = to,
                                    .seconds = limit,
                                    .probes = {.watch = {std::string(kGradientNorm)}}})
                                .outcome;
    const int64_t trusted = outcome.divergence ? outcome.divergence->step : kEndless;
    for (const WatchedStep& watched : outcome.probe_results.watched) {
      if (watched.gradient_norm && watched.step < trusted) {
        norms[watched.step] = *watched.gradient_norm;
      }
    }
    return outcome.status == Status::kOk || outcome.status == Status::kFailed;
  };
  std::vector<int64_t> starts = recording.saved_steps();
  std::erase_if(starts,
                [&](int64_t step) { return step > recording.saved_before(recording.end() - 1); });
  if (starts.empty()) return {};
  const size_t count = std::min(kMostStretches, starts.size());
  int64_t to = end;
  for (size_t left = count; left > 0 && clock.seconds() < seconds; --left) {
    const int64_t from = starts[count == 1 ? 0 : (left - 1) * (starts.size() - 1) / (count - 1)];
    const double share = to == end && count > 1 ? 0.5 : 1 / static_cast<double>(left);
    if (!replay_range(from, to, (seconds - clock.seconds()) * share) || norms.empty()) break;
    to = from;
  }
  return {norms.begin(), norms.end()};
}

std::string curves_as_csv(const Curves& curves) {
  std::string text = "step";
  std::vector<std::span<const Curve::value_type>> unwritten;
  for (const auto& [name, curve] : curves) {
    text += "," + csv_text(name);
    unwritten.emplace_back(curve);
  }
  while (true) {
    int64_t step = kEndless;
    for (const auto& points : unwritten) {
      if (!points.empty()) step = std::min(step, points.front().first);
    }
    if (step == kEndless) break;
    text += fmt::format("\n{}", step);
    for (auto& points : unwritten) {
      text += ',';
      if (points.empty() || points.front().first != step) continue;
      text += fmt::format("{}", points.front().second);
      points = points.subspan(1);
    }
  }
  text += '\n';
  return text;
}

Path write_tensorboard_events(const Path& folder, const Curves& curves) {
  const auto now = static_cast<double>(std::time(nullptr));  // The journal has no times.
  Buffer file;
  const auto add_event = [&](const std::string& fields) {
    append_tfrecord(file, bytes_of(protobuf::float_field(kWallTime, now) + fields));
  };
  add_event(protobuf::bytes_field(kFileVersion, "brain.Event:2"));
  for (const auto& [name, curve] : curves) {
    for (const auto& [step, number] : curve) {
      const std::string value = protobuf::bytes_field(kTag, name) +
                                protobuf::float_field(kSimpleValue, static_cast<float>(number));
      add_event(protobuf::integer_field(kStep, step) +
                protobuf::bytes_field(kSummary, protobuf::bytes_field(kValue, value)));
    }
  }
  make_folders(folder);
  const Path path = folder / "events.out.tfevents.0.trainback";
  write_file(path, file);
  return path;
}

}  // namespace trainback::debug
