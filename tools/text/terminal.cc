#include "tools/text/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "tools/text/result.h"

namespace trainback {
namespace {

constexpr double kTerminalSeconds = 0.1;
constexpr double kLogSeconds = 10;
constexpr size_t kBarWidth = 24;

bool progress_is_on_terminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::string duration(double seconds) {
  const auto whole = static_cast<int64_t>(std::ceil(std::min(seconds, 1e12)));
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

class Progress {
 public:
  explicit Progress(debug::ProgressSource source) : source_(std::move(source)) {}
  Progress(const Progress&) = delete;
  ~Progress();

  void update(int64_t step, const JournalEntry& entry);

 private:
  debug::ProgressSource source_;
  bool terminal_ = progress_is_on_terminal();
  Stopwatch since_start_;
  Stopwatch since_shown_;
  double loss_sum_ = 0;  // Since the last line was shown.
  int64_t losses_ = 0;
};

Progress::~Progress() {
  if (terminal_) std::fputs("\r\x1b[K", stderr);
}

void Progress::update(int64_t step, const JournalEntry& entry) {
  loss_sum_ += entry.loss.value_or(0);
  ++losses_;
  if (!entry.metrics.empty()) {
    note(fmt::format("{}  step {}  {}", source_.describe_epoch(), step, describe(entry.metrics)));
  }
  const bool first = terminal_ && step == source_.first_step + 1;
  if (!first && since_shown_.seconds() < (terminal_ ? kTerminalSeconds : kLogSeconds)) return;

  const auto done = static_cast<double>(step - source_.first_step);
  const double last = std::max(source_.last_step(), static_cast<double>(step));
  const double left = last - static_cast<double>(step);
  const std::string figures = fmt::format("step {}/{:.0f}  loss {:.4f}  {} left", step, last,
                                          loss_sum_ / static_cast<double>(losses_),
                                          duration(since_start_.seconds() / done * left));
  if (terminal_) {
    std::string bar(static_cast<size_t>(kBarWidth * static_cast<double>(step) / last), '#');
    bar.resize(kBarWidth, '-');
    const std::string line = fmt::format("[{}] {}", bar, figures).substr(0, terminal_width() - 1);
    std::fputs(("\r" + line + "\x1b[K").c_str(), stderr);
  } else {
    note(figures);
  }
  since_shown_.restart();
  loss_sum_ = 0;
  losses_ = 0;
}

}  // namespace

void note(const std::string& message) {
  // On a terminal, first wipe the progress bar.
  const std::string line =
      (progress_is_on_terminal() ? "\r\x1b[K" : "") + printable(message) + "\n";
  std::fputs(line.c_str(), stderr);
}

StepObserver show_progress(debug::ProgressSource source) {
  return [progress = std::make_shared<Progress>(std::move(source))](
             int64_t step, const JournalEntry& entry) { progress->update(step, entry); };
}

}  // namespace trainback
