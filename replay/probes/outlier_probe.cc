#include "replay/probes/outlier_probe.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace trainback {
namespace {

constexpr size_t kKept = 8;
constexpr size_t kRecentRows = 4096;
constexpr double kTimesTheMedian = 100;

}  // namespace

void OutlierProbe::see(const SeenOperation& operation) {
  if (operation.phase != Phase::kInput) return;
  for (const SeenTensor& tensor : operation.outputs) {
    const Entry& all = tensor.values;
    if (!tensor.first_row || all.shape.empty() || all.bytes.empty()) continue;
    const size_t row_bytes = all.bytes.size() / all.shape.front();
    for (size_t at = 0; at < all.bytes.size(); at += row_bytes) {
      const TensorSummary row = summarize("", {all.dtype, {}, all.bytes.subspan(at, row_bytes)});
      fields_[tensor.name].in_step.push_back(row.nonfinite > 0 ? INFINITY
                                                               : std::max(-row.min, row.max));
    }
  }
}

void OutlierProbe::end(int64_t step, const std::function<std::vector<RecordOrigin>()>& batch) {
  std::optional<std::vector<RecordOrigin>> records;
  for (auto& [name, field] : fields_) {
    const std::vector<double> sizes = std::exchange(field.in_step, {});
    for (size_t row = 0; row < sizes.size(); ++row) {
      if (sizes[row] == 0) continue;
      if (field.recent.size() < kRecentRows) field.recent.emplace_back();
      field.recent[field.next++ % kRecentRows] = sizes[row];
      if (field.largest.size() == kKept && sizes[row] <= field.largest.back().size) continue;
      if (!records) records = batch();
      if (records->size() != sizes.size()) continue;
      field.largest.insert(
          std::ranges::upper_bound(field.largest, sizes[row], std::greater(), &Outlier::size),
          {step, row, sizes.size(), (*records)[row], sizes[row]});
      field.largest.resize(std::min(kKept, field.largest.size()));
    }
  }
}

std::vector<Outlier> OutlierProbe::found() const {
  std::vector<Outlier> outliers;
  for (const auto& [name, field] : fields_) {
    std::vector<double> sizes = field.recent;
    std::ranges::sort(sizes);
    for (const Outlier& large : field.largest) {
      if (large.size > kTimesTheMedian * sizes[(sizes.size() - 1) / 2]) outliers.push_back(large);
    }
  }
  std::ranges::stable_sort(outliers, std::greater(), &Outlier::size);
  return outliers;
}

}  // namespace trainback
