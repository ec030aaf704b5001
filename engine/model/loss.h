// The losses. Each is a mean over items: the predictions of a class for cross entropy, and the
// elements of the output for the others.
#pragma once

#include "engine/config/settings.h"
#include "engine/kernels/compute.h"
#include "snapshot/state/dtype.h"

namespace trainback {

class Loss {
 public:
  using Kind = LossKind;

  // Fails on `model` if the two shapes, each of one row, do not fit.
  Loss(const Settings& model, const Shape& output, const Shape& target);

  Kind kind() const { return kind_; }
  std::string_view name() const { return name_; }
  int64_t classes() const { return classes_; }
  int64_t items_per_row() const { return items_per_row_; }
  bool has_accuracy() const { return kind_ != Kind::kSquaredError; }

  struct Part {
    int64_t rows;
    int64_t batch_rows;  // Of the whole batch, over which the mean is taken.
    const float* output;
    const float* target;
    float* losses;  // One for each item.
    float* hits;    // 1 where the item's prediction is right, else 0.
    float* gradient;
    // How many of the last items of each row count for nothing, and how many in the whole batch.
    std::span<const int64_t> padding;
    int64_t batch_padding = 0;
  };
  void evaluate(Compute& compute, const Part& part) const;

 private:
  void evaluate_items(Compute& compute, const Part& part, float count) const;
  void cross_entropy(const Kernels& kernels, const Part& part, float count, int64_t begin,
                     int64_t end) const;

  Kind kind_;
  std::string_view name_;
  int64_t classes_ = 1;
  int64_t items_per_row_ = 0;
};

}  // namespace trainback
