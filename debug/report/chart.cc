#include "debug/report/chart.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace trainback::debug {
namespace {

constexpr double kWidth = 960;
constexpr double kLeft = 64;
constexpr double kRight = kWidth - 24;
constexpr double kTop = 30;
constexpr double kBottom = 150;
constexpr double kHuge = 1e300;  // Beyond it, differences overflow.
constexpr size_t kMostDots = 60;

double x_of(const Timeline& timeline, int64_t step) {
  return kLeft + (kRight - kLeft) * static_cast<double>(step - timeline.first) /
                     static_cast<double>(timeline.last - timeline.first);
}

// A few round numbers from `low` to `high`.
std::vector<double> ticks_between(double low, double high, double most, double finest) {
  const double rough = std::max((high - low) / most, finest);
  double gap = std::pow(10, std::floor(std::log10(rough)));
  gap *= gap >= rough ? 1 : (2 * gap >= rough ? 2 : (5 * gap >= rough ? 5 : 10));
  std::vector<double> ticks;
  for (int i = 0; i <= most; ++i) {
    const double tick = (std::ceil(low / gap) + i) * gap;
    if (tick <= high) ticks.push_back(tick + 0.0);
  }
  return ticks;
}

class Scale {
 public:
  explicit Scale(const Curve& curve) {
    for (const auto& [step, value] : curve) {
      if (!(std::abs(value) < kHuge)) continue;
      low_ = std::min(low_, value);
      high_ = std::max(high_, value);
    }
    if (low_ > high_) low_ = high_ = 0;
    logarithmic_ = low_ > 0 && high_ > 100 * low_;
    low_ = warp(low_);
    high_ = warp(high_);
    const double margin = std::max({(high_ - low_) * 0.08, std::abs(high_) * 1e-3, 1e-12});
    low_ -= margin;
    high_ += margin;
  }

  bool logarithmic() const { return logarithmic_; }
  double y_of(double value) const {
    return kBottom - (kBottom - kTop) * (warp(value) - low_) / (high_ - low_);
  }
  std::vector<double> ticks() const {
    std::vector<double> values = ticks_between(low_, high_, 5, logarithmic_ ? 1 : 0);
    for (double& value : values) value = logarithmic_ ? std::pow(10, value) : value;
    return values;
  }

 private:
  double warp(double value) const { return logarithmic_ ? std::log10(value) : value; }

  double low_ = kHuge;
  double high_ = -kHuge;
  bool logarithmic_ = false;
};

struct Column {
  int64_t first_step = 0;
  int64_t last_step = 0;
  double x = 0;
  double top = kBottom;
  double bottom = kTop;
  double sum = 0;
  double count = 0;
};

std::vector<Column> columns_of(const Curve& curve, const Timeline& timeline, const Scale& scale) {
  std::vector<Column> columns;
  for (const auto& [step, value] : curve) {
    if (!(std::abs(value) < kHuge) || step < timeline.first || step > timeline.last) continue;
    const double x = x_of(timeline, step);
    if (columns.empty() || x - columns.back().x >= 2) columns.push_back({step, step, x});
    Column& column = columns.back();
    const double y = scale.y_of(value);
    column = {column.first_step,          step,           column.x,        std::min(column.top, y),
              std::max(column.bottom, y), column.sum + y, column.count + 1};
  }
  return columns;
}

std::string draw_curve(const Curve& curve, const std::vector<Column>& columns) {
  // A curve that has most of its steps is broken where it lacks some. A sparse one is joined up.
  int64_t adjacent = 0;
  for (size_t i = 1; i < curve.size(); ++i)
    adjacent += curve[i].first == curve[i - 1].first + 1 ? 1 : 0;
  const bool dense = 2 * adjacent > std::ssize(curve);
  std::string range;
  std::string mean;
  std::string dots;
  for (size_t i = 0; i < columns.size(); ++i) {
    const Column& column = columns[i];
    const double y = column.sum / column.count;
    const bool joined = i > 0 && (!dense || column.first_step == columns[i - 1].last_step + 1);
    mean += joined ? fmt::format("L{:.1f} {:.1f}", column.x, y)
                   : fmt::format("M{:.1f} {:.1f}h0", column.x, y);
    if (column.count > 1) {
      range += fmt::format("M{:.1f} {:.1f}V{:.1f}", column.x, column.top, column.bottom);
    }
    if (columns.size() <= kMostDots) dots += fmt::format("M{:.1f} {:.1f}h0", column.x, y);
  }
  return fmt::format(
      R"(<path class="range" d="{}"/><path class="curve" d="{}"/><path class="dots" d="{}"/>)",
      range, mean, dots);
}

std::string draw_events(const Timeline& timeline, double top, double bottom) {
  std::string svg;
  const auto line = [&](std::string_view kind, int64_t step) {
    svg += fmt::format(R"(<path class="{}" d="M{:.1f} {}V{}"/>)", kind, x_of(timeline, step), top,
                       bottom);
  };
  if (timeline.onset && timeline.onset < timeline.failure) {
    const double x = x_of(timeline, *timeline.onset);
    svg += fmt::format(R"(<rect class="onset" x="{:.1f}" y="{}" width="{:.1f}" height="{}"/>)", x,
                       top, x_of(timeline, *timeline.failure) - x, bottom - top);
  }
  if (timeline.fork) line("fork", *timeline.fork);
  if (timeline.failure) line("failure", *timeline.failure);
  return svg;
}

std::string text_at(double x, double y, std::string_view style, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" class="{}">{}</text>)", x, y, style, text);
}

std::string in_svg(double height, std::string_view label, std::string_view content) {
  return fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>)", kWidth,
                     height, label, content);
}

}  // namespace

std::string draw_chart(const Curve& curve, const Timeline& timeline, const std::string& label) {
  const Scale scale(curve);
  std::string svg =
      text_at(kLeft, kTop - 10, "title", label + (scale.logarithmic() ? " (log scale)" : ""));
  for (const double tick : scale.ticks()) {
    svg +=
        fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", kLeft, scale.y_of(tick), kRight);
    svg += text_at(kLeft - 8, scale.y_of(tick) + 4, "end", fmt::format("{:.4g}", tick));
  }
  svg +=
      draw_events(timeline, 0, kBottom + 6) + draw_curve(curve, columns_of(curve, timeline, scale));
  return in_svg(kBottom + 6, label, svg);
}

std::string draw_axis(const Timeline& timeline) {
  constexpr double kLine = 16;
  std::string svg = fmt::format(R"(<path class="axis" d="M{} {}H{}"/>)", kLeft, kLine, kRight) +
                    draw_events(timeline, 0, kLine) + text_at(kLeft - 14, kLine + 4, "end", "step");
  for (const double tick : ticks_between(static_cast<double>(timeline.first),
                                         static_cast<double>(timeline.last), 10, 1)) {
    svg += text_at(x_of(timeline, static_cast<int64_t>(tick)), kLine + 22, "middle",
                   number_text(tick));
  }
  double last_x = 0;
  for (const int64_t step : timeline.snapshots) {
    const double x = x_of(timeline, step);
    if (step > timeline.last || x - last_x < 2) continue;
    svg += fmt::format(
        R"(<circle class="snapshot" cx="{:.1f}" cy="{}" r="4"><title>Snapshot of state {}</title></circle>)",
        last_x = x, kLine, step);
  }
  return in_svg(kLine + 30, "steps and snapshots", svg);
}

}  // namespace trainback::debug
