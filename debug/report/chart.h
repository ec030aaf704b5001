// Curves over a run's steps, as SVG for the report's page.
#pragma once

#include "debug/report/curves.h"

namespace trainback::debug {

// What all the charts of a page share.
struct Timeline {
  int64_t first = 0;
  int64_t last = 1;
  std::vector<int64_t> snapshots;
  std::optional<int64_t> failure;
  std::optional<int64_t> onset;
  std::optional<int64_t> fork;
};

// Its size does not grow with the number of steps, and no spike is lost: where several steps share
// a column, it draws their range behind their mean. `label` must be safe in HTML.
std::string draw_chart(const Curve& curve, const Timeline& timeline, const std::string& label);

// The row of snapshots, and the axis of steps, to go under the charts.
std::string draw_axis(const Timeline& timeline);

}  // namespace trainback::debug
