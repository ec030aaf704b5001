// A tensor of any type in a few numbers, and how far two are apart.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "snapshot/state/state.h"

namespace trainback {

struct TensorSummary {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;
  int64_t nonfinite = 0;
  // These cover the finite values only. A complex number counts as two.
  int64_t finite = 0;
  double min = 0;
  double max = 0;
  double sum = 0;
  double squares = 0;

  double mean() const { return finite > 0 ? sum / static_cast<double>(finite) : 0; }
  double norm() const;
  void add_rows(const TensorSummary& more);  // Further rows of the same tensor.
};

TensorSummary summarize(std::string name, const Entry& entry);

// Hands over an entry's values in order, a block at a time.
void visit_values(const Entry& entry, const std::function<void(std::span<const double>)>& visit);
std::vector<double> values_of(const Entry& entry);

struct EntryDifference {
  std::string path;
  std::string a;      // The type and shape, or empty where the entry is missing. Unless the two are
  std::string b;      // equal, the rest is 0.
  int64_t count = 0;  // Of the elements,
  int64_t differing = 0;  // and of those with other bits.
  int64_t first = 0;      // The first of these, counted row-major, and its two values.
  double first_a = 0;
  double first_b = 0;
  double max_difference = 0;  // Infinite where only one is finite.
  double relative = 0;        // The norm of the difference over that of the larger.
};

// One for each entry that makes the two digests differ.
std::vector<EntryDifference> diff_states(const State& a, const State& b);

}  // namespace trainback
