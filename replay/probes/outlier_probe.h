// A probe that finds the rows whose values are far larger than those of the others.
#pragma once

#include <functional>

#include "replay/probes/probe_request.h"

namespace trainback {

class OutlierProbe : public Probe {
 public:
  bool wants(Phase phase) const override { return phase == Phase::kInput; }
  void see(const SeenOperation& operation) override;

  // Call after each step. `batch` gives its records.
  void end(int64_t step, const std::function<std::vector<RecordOrigin>()>& batch);

  std::vector<Outlier> found() const;  // A few at most.

 private:
  struct Field {
    std::vector<double> in_step;  // The largest size in each row.
    std::vector<double> recent;   // The same of earlier rows, without the zeros.
    size_t next = 0;
    std::vector<Outlier> largest;
  };

  std::map<std::string, Field> fields_;
};

}  // namespace trainback
