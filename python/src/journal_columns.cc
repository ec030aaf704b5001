// A stretch of the journal as a few arrays, which take a tenth of the memory that its entries
// would.
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "python/src/bindings.h"
#include "snapshot/run/recording.h"

namespace trainback::python {
namespace {

constexpr uint64_t kMostReserved = uint64_t{1} << 26;  // A damaged journal may claim any length.

template <class T>
nb::object as_array(std::vector<T> values) {
  auto* held = new std::vector<T>(std::move(values));
  const nb::capsule owner(held, [](void* it) noexcept { delete static_cast<std::vector<T>*>(it); });
  return nb::ndarray<nb::numpy, const T>(held->data(), {held->size()}, owner).cast();
}

// python/trainback/_base/journal.py says what each array holds.
class Columns {
 public:
  // `end` is the step that is expected to end the stretch.
  void add(const JournalPart& part, int64_t end) {
    const bool is_first = steps_.empty();
    for (const auto& [step, entry] : part.steps) {
      steps_.push_back(step);
      losses_.push_back(entry.loss.value_or(NAN));
      has_loss_.push_back(entry.loss ? 1 : 0);
      hashes_.insert(hashes_.end(), {entry.data.sum, entry.rng, entry.update});
      name_lists_.push_back(number_of_names(entry.metrics));
      for (const auto& [name, value] : entry.metrics) values_.push_back(value);
    }
    if (!is_first || steps_.empty() || end <= steps_.front()) return;
    // Growing would hold the longest arrays twice.
    const uint64_t rows = std::min<uint64_t>(end - steps_.front(), kMostReserved);
    hashes_.reserve(3 * rows);
    values_.reserve(std::min(kMostReserved, rows * (values_.size() / steps_.size() + 1)));
  }

  nb::tuple release() {
    return nb::make_tuple(as_array(std::move(steps_)), as_array(std::move(losses_)),
                          as_array(std::move(has_loss_)), as_array(std::move(hashes_)),
                          as_array(std::move(name_lists_)), as_array(std::move(values_)), names_);
  }

 private:
  uint32_t number_of_names(const Metrics& metrics) {
    const auto has_name = [](const auto& item, const auto& name) { return item.first == name; };
    if (!name_lists_.empty() && std::ranges::equal(metrics, names_[name_lists_.back()], has_name)) {
      return name_lists_.back();
    }
    std::vector<std::string> names;
    for (const auto& [name, value] : metrics) names.push_back(name);
    const auto [known, added] = numbers_.try_emplace(std::move(names), names_.size());
    if (added) names_.push_back(known->first);
    return known->second;
  }

  std::vector<int64_t> steps_;
  std::vector<double> losses_;
  std::vector<uint8_t> has_loss_;
  std::vector<uint64_t> hashes_;
  std::vector<uint32_t> name_lists_;
  std::vector<double> values_;
  std::vector<std::vector<std::string>> names_;
  std::map<std::vector<std::string>, uint32_t> numbers_;
};

nb::tuple columns_of_run(const RunFolder& run, int64_t first, int64_t end) {
  const auto marker = run.marker();  // First, since the writer moves its steps into the journal.
  const bool has_recent = marker && !marker->recent.steps.empty();
  const int64_t recent =
      std::max(first, has_recent ? std::min(end, marker->recent.steps.begin()->first) : end);
  const int64_t expected = std::min(end, std::max(run.journal().end(), marker ? marker->step : 0));
  Columns columns;
  run.journal().scan(first, recent, [&](const JournalPart& part) { columns.add(part, expected); });
  JournalPart rest = run.journal().read(recent, end);
  if (marker) merge_marker(*marker, recent, end, rest);
  columns.add(rest, expected);
  return columns.release();
}

nb::tuple columns_of_bundle(const Recording& bundle, int64_t first, int64_t end) {
  Columns columns;
  columns.add(bundle.journal(first, end), 0);
  return columns.release();
}

}  // namespace

void bind_journal_columns(nb::module_& module) {
  module.def("journal_columns", columns_of_run);
  module.def("journal_columns", columns_of_bundle);
}

}  // namespace trainback::python
