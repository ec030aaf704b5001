#include "snapshot/step_marker.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <memory>
#include <mutex>

#include "snapshot/error.h"

namespace trainback {
namespace {

constexpr std::array<char, 8> kMagic{'T', 'R', 'B', 'K', 'M', 'R', 'K', '1'};
constexpr size_t kRecordBytes = size_t{128} << 10;

struct Slot {
  int64_t step;
  BatchHash data;
  uint64_t cursor;
  uint64_t rng;
  uint64_t update;
  double loss;
  uint64_t has_loss;
  uint64_t checksum;

  uint64_t expected_checksum() const {
    return hash64(std::as_bytes(std::span(this, 1)).first(offsetof(Slot, checksum)));
  }
};

// Followed by the file's name.
struct StoredRecord {
  int64_t index;
  int64_t offset;
  uint64_t name_bytes;
};

}  // namespace

struct StepMarker::Layout {
  std::array<char, 8> magic;
  int32_t signal;
  uint32_t under_way;
  int64_t step;
  BatchHash data;
  uint64_t cursor;
  uint64_t record_bytes;
  std::array<Slot, kRecentSteps> recent;
  std::array<std::byte, kRecordBytes> records;
};

namespace {

using Layout = StepMarker::Layout;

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
  if (layout != nullptr && ::getpid() == watching_process) layout->signal = signal;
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

Layout* map_new_file(const Path& path) {
  remove_file(path);
  const Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.get() < 0) throw_file_error("create", path, errno);
  // On a full disk, a store to a page without space of its own would raise SIGBUS.
  if (const int code = ::posix_fallocate(file.get(), 0, sizeof(Layout))) {
    throw_file_error("write", path, code);
  }
  void* memory = ::mmap(nullptr, sizeof(Layout), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) throw_file_error("map", path, errno);
  ::madvise(memory, sizeof(Layout), MADV_DONTFORK);
  return static_cast<Layout*>(memory);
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
  if (layout->magic != kMagic || layout->step < 0 || layout->step == kEndless ||
      layout->record_bytes > kRecordBytes) {
    return std::nullopt;
  }
  MarkerContents contents{layout->step, layout->under_way != 0, layout->signal};
  if (contents.under_way) {
    contents.entry = {.data = layout->data, .cursor = layout->cursor};
    contents.records = parse_records(Bytes(layout->records).first(layout->record_bytes));
  }
  for (const Slot& slot : layout->recent) {
    if (slot.checksum != slot.expected_checksum()) continue;
    if (slot.step < 0 || slot.step >= contents.step) continue;
    contents.recent.steps[slot.step] = {
        slot.data, slot.cursor, slot.rng, slot.update,
        slot.has_loss != 0 ? std::optional(slot.loss) : std::nullopt};
  }
  return contents;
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
    : path_(std::move(path)), mapped_(map_new_file(path_)) {
  mapped_->step = step;
  mapped_->magic = kMagic;
  watch_for_faults(mapped_);
}

StepMarker::~StepMarker() {
  Layout* expected = mapped_;
  watched.compare_exchange_strong(expected, nullptr);
  ::munmap(mapped_, sizeof(Layout));
  ::unlink(path_.c_str());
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
  mapped_->record_bytes = used;
  mapped_->signal = 0;  // An earlier handler recovered from it.
  mapped_->step = step;
  mapped_->data = entry.data;
  mapped_->cursor = entry.cursor;
  std::atomic_signal_fence(std::memory_order_release);
  mapped_->under_way = 1;
}

void StepMarker::complete(int64_t step, const JournalEntry& entry) {
  Slot slot{step,
            entry.data,
            entry.cursor,
            entry.rng,
            entry.update,
            entry.loss.value_or(0),
            entry.loss.has_value() ? 1U : 0U};
  slot.checksum = slot.expected_checksum();
  mapped_->recent[step % kRecentSteps] = slot;
  mapped_->under_way = 0;
  std::atomic_signal_fence(std::memory_order_release);
  mapped_->step = step + 1;
}

}  // namespace trainback
