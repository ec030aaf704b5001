#include "snapshot/journal/step_marker.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <memory>
#include <mutex>

#include "base/error.h"

namespace trainback {
namespace {

constexpr std::array<char, 8> kMagic{'T', 'R', 'B', 'K', 'M', 'R', 'K', '1'};
constexpr size_t kRecordBytes = size_t{128} << 10;

// The checksum of the bytes before the field `checksum`, which is the last.
template <class Part>
uint64_t checksum_of(const Part& part) {
  return hash64(std::as_bytes(std::span(&part, 1)).first(sizeof(Part) - sizeof(uint64_t)));
}

// Stores a signal with its complement, so that a damaged byte cannot pass for a crash.
uint64_t guarded(uint32_t signal) { return uint64_t{~signal} << 32 | signal; }

// Followed by the file's name.
struct StoredRecord {
  int64_t index;
  int64_t offset;
  uint64_t name_bytes;
};

}  // namespace

struct StepMarker::Head {
  uint64_t sequence;
  int64_t step;
  uint64_t under_way;
  BatchHash data;
  uint64_t cursor;
  uint64_t record_bytes;
  uint64_t record_hash;
  uint64_t checksum;
};

struct StepMarker::Layout {
  struct Slot {
    int64_t step;
    BatchHash data;
    uint64_t cursor;
    uint64_t rng;
    uint64_t update;
    double loss;
    uint64_t has_loss;
    uint64_t checksum;
  };

  std::array<char, 8> magic;
  uint64_t signal;
  std::array<Head, 2> heads;  // Written in turn, so that a kill leaves one whole.
  std::array<Slot, kRecentSteps> recent;
  std::array<std::byte, kRecordBytes> records;
};

namespace {

using Layout = StepMarker::Layout;
using Slot = Layout::Slot;

struct Fault {
  int signal;
  std::string_view name;
};
constexpr std::array<Fault, 5> kFaults{{{SIGSEGV, "SIGSEGV"},
                                        {SIGBUS, "SIGBUS"},
                                        {SIGILL, "SIGILL"},
                                        {SIGFPE, "SIGFPE"},
                                        {SIGABRT, "SIGABRT"}}};

std::atomic<Layout*> watched{nullptr};
std::atomic<pid_t> watching_process{0};
std::array<struct sigaction, NSIG> earlier_actions;

void note_fault(int signal, siginfo_t* info, void* context) {
  Layout* const layout = watched;
  // A forked child inherits the handler, but its faults are not the run's.
  if (layout != nullptr && ::getpid() == watching_process) layout->signal = guarded(signal);
  const struct sigaction& earlier = earlier_actions[signal];
  if (earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN) {
    ::sigaction(signal, &earlier, nullptr);
    ::raise(signal);
  } else if ((earlier.sa_flags & SA_SIGINFO) != 0) {
    earlier.sa_sigaction(signal, info, context);
  } else {
    earlier.sa_handler(signal);
  }
}

void watch_for_faults(Layout* layout) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action {};
    action.sa_sigaction = note_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (const Fault& fault : kFaults) {
      ::sigaction(fault.signal, &action, &earlier_actions[fault.signal]);
    }
  });
  watching_process = ::getpid();
  watched = layout;
}

const StepMarker::Head* newest_head(const Layout& layout) {
  const StepMarker::Head* newest = nullptr;
  for (const StepMarker::Head& head : layout.heads) {
    if (head.checksum != checksum_of(head) || head.step < 0 || head.step == kEndless ||
        head.record_bytes > kRecordBytes) {
      continue;
    }
    if (newest == nullptr || head.sequence > newest->sequence) newest = &head;
  }
  return newest;
}

std::vector<RecordOrigin> parse_records(Bytes bytes) {
  std::vector<RecordOrigin> records;
  while (bytes.size() >= sizeof(StoredRecord)) {
    const auto stored = load<StoredRecord>(bytes.data());
    bytes = bytes.subspan(sizeof stored);
    if (stored.name_bytes > bytes.size()) break;
    records.push_back(
        {std::string(text_of(bytes.first(stored.name_bytes))), stored.index, stored.offset});
    bytes = bytes.subspan(stored.name_bytes);
  }
  return records;
}

}  // namespace

std::optional<MarkerContents> read_marker(const Path& path) {
  const auto layout = std::make_unique<Layout>();
  try {
    const auto bytes = std::as_writable_bytes(std::span(layout.get(), 1));
    if (InputFile(path).read_at(0, bytes) != bytes.size()) return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // Its writer may remove it at any moment.
  }
  const StepMarker::Head* head = newest_head(*layout);
  if (layout->magic != kMagic || head == nullptr) return std::nullopt;
  MarkerContents contents{head->step, head->under_way != 0};
  if (const auto signal = static_cast<uint32_t>(layout->signal);
      layout->signal == guarded(signal) && signal < NSIG) {
    contents.signal = static_cast<int>(signal);
  }
  if (contents.under_way) {
    contents.entry = {.data = head->data, .cursor = head->cursor};
    const Bytes records = Bytes(layout->records).first(head->record_bytes);
    if (hash64(records) == head->record_hash) contents.records = parse_records(records);
  }
  for (const Slot& slot : layout->recent) {
    if (slot.checksum != checksum_of(slot)) continue;
    if (slot.step < 0 || slot.step >= contents.step) continue;
    contents.recent.steps[slot.step] = {
        slot.data, slot.cursor, slot.rng, slot.update,
        slot.has_loss != 0 ? std::optional(slot.loss) : std::nullopt};
  }
  return contents;
}

bool marker_shows_fault(const Path& path) try {
  uint64_t signal = 0;
  InputFile(path).read_at(offsetof(Layout, signal), std::as_writable_bytes(std::span(&signal, 1)));
  return signal != 0;
} catch (const Error&) {
  return false;
}

JournalPart merge_marker(const MarkerContents& marker, int64_t first, int64_t end,
                         JournalPart& journal) {
  const auto agree = [](const JournalEntry& a, const JournalEntry& b) {
    return a.data == b.data && a.cursor == b.cursor && a.rng == b.rng && a.update == b.update &&
           same_loss(a.loss, b.loss);
  };
  JournalPart taken;
  bool replaced = false;
  const auto& recent = marker.recent.steps;
  for (auto at = recent.lower_bound(first); at != recent.end() && at->first < end; ++at) {
    const auto [known, added] = journal.steps.insert(*at);
    replaced = replaced || !agree(known->second, at->second);
    if (replaced) known->second = at->second;
    if (added || replaced) taken.steps.insert(*at);
  }
  return taken;
}

Failure crash_failure(int signal, std::vector<RecordOrigin> records) {
  std::string name = fmt::format("signal {}", signal);
  for (const Fault& fault : kFaults) {
    if (fault.signal == signal) name = fault.name;
  }
  return {.kind = FailureKind::kSignal,
          .where = "the process",
          .message = signal == 0 ? "it ended in the middle of the step" : "it died of " + name,
          .records = std::move(records)};
}

StepMarker::StepMarker(Path path, int64_t step)
    : file_(std::move(path), sizeof(Layout)), mapped_(static_cast<Layout*>(file_.data())) {
  publish({.step = step});
  mapped_->magic = kMagic;
  watch_for_faults(mapped_);
}

StepMarker::~StepMarker() {
  Layout* expected = mapped_;
  watched.compare_exchange_strong(expected, nullptr);
}

void StepMarker::publish(Head head) {
  head.sequence = ++sequence_;
  head.checksum = checksum_of(head);
  std::atomic_signal_fence(std::memory_order_release);
  mapped_->heads[sequence_ % 2] = head;
}

void StepMarker::begin(int64_t step, const JournalEntry& entry,
                       std::span<const RecordOrigin> records) {
  size_t used = 0;
  for (const RecordOrigin& record : records) {
    const StoredRecord stored{record.index, record.offset, record.file.size()};
    if (used + sizeof stored + record.file.size() > kRecordBytes) break;
    std::memcpy(mapped_->records.data() + used, &stored, sizeof stored);
    used += sizeof stored;
    std::memcpy(mapped_->records.data() + used, record.file.data(), record.file.size());
    used += record.file.size();
  }
  mapped_->signal = 0;  // An earlier handler has recovered from the fault.
  publish({.step = step,
           .under_way = 1,
           .data = entry.data,
           .cursor = entry.cursor,
           .record_bytes = used,
           .record_hash = hash64(Bytes(mapped_->records).first(used))});
}

void StepMarker::leave_at(int64_t step) {
  publish({.step = step});
  file_.keep_file();
}

void StepMarker::complete(int64_t step, const JournalEntry& entry) {
  amend(step, entry);
  publish({.step = step + 1});
}

void StepMarker::amend(int64_t step, const JournalEntry& entry) {
  Slot slot{step,
            entry.data,
            entry.cursor,
            entry.rng,
            entry.update,
            entry.loss.value_or(0),
            entry.loss.has_value() ? 1U : 0U};
  slot.checksum = checksum_of(slot);
  mapped_->recent[step % kRecentSteps] = slot;
}

}  // namespace trainback
