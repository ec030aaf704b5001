#include "engine/parallel/mpi_team.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"

#ifdef TRAINBACK_HAS_MPI
#include <mpi.h>

#include <climits>
#include <mutex>
#include <thread>
#include <utility>

#include "base/stopwatch.h"
#endif

namespace trainback {

std::optional<int> MpiTeam::launched_rank() {
  const auto number = [](const char* name) {
    const char* text = std::getenv(name);
    return text != nullptr ? static_cast<int>(std::strtol(text, nullptr, 10)) : -1;
  };
  if (number("OMPI_COMM_WORLD_SIZE") > 1) return number("OMPI_COMM_WORLD_RANK");
  if (number("PMI_SIZE") > 1) return number("PMI_RANK");
  if (number("PMIX_RANK") >= 0 && number("SLURM_STEP_NUM_TASKS") > 1) return number("PMIX_RANK");
  return std::nullopt;
}

#ifdef TRAINBACK_HAS_MPI
namespace {

constexpr size_t kLargestMessage = size_t{1} << 30;  // Counts are ints.
constexpr double kSpinSeconds = 0.05;
constexpr std::chrono::microseconds kNap{200};
enum Tag : uint8_t { kTraining, kAside };

template <class Span, class Visit>
void for_each_message(Span bytes, const Visit& visit) {
  for (size_t at = 0; at < bytes.size(); at += kLargestMessage) {
    visit(bytes.data() + at, static_cast<int>(std::min(kLargestMessage, bytes.size() - at)));
  }
}

// No call blocks inside MPI, so two threads can take turns at it. A call that fails ends all the
// processes, as MPI does by default.
class Processes final : public MpiTeam {
 public:
  Processes() {
    int threading = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading);
    if (threading < MPI_THREAD_SERIALIZED) throw Error("this MPI cannot be used from two threads");
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    if (size_ == 1)
      throw Error("the launcher belongs to another MPI than trainback was built with");
    MPI_Comm machine{};
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_size(machine, &size_on_this_machine_);
    MPI_Comm_free(&machine);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int size_on_this_machine() const override { return size_on_this_machine_; }

  std::vector<Buffer> all_gather(Bytes own) override {
    const uint64_t own_size = own.size();
    std::vector<uint64_t> sizes(size_);
    complete(kTraining, [&](Requests& requests) {
      MPI_Iallgather(&own_size, 1, MPI_UINT64_T, sizes.data(), 1, MPI_UINT64_T, MPI_COMM_WORLD,
                     &requests.emplace_back());
    });
    std::vector<int> counts;
    std::vector<int> starts;
    uint64_t total = 0;
    for (const uint64_t size : sizes) {
      starts.push_back(static_cast<int>(std::exchange(total, total + size)));
      counts.push_back(static_cast<int>(size));
    }
    if (total > INT_MAX) throw Error("the batch is too large to share between processes");
    Buffer all(total + 1);  // Never null.
    complete(kTraining, [&](Requests& requests) {
      MPI_Iallgatherv(own.data(), counts[rank_], MPI_BYTE, all.data(), counts.data(), starts.data(),
                      MPI_BYTE, MPI_COMM_WORLD, &requests.emplace_back());
    });
    std::vector<Buffer> parts(size_);
    for (int i = 0; i < size_; ++i) append(parts[i], Bytes(all).subspan(starts[i], counts[i]));
    return parts;
  }

  void broadcast(std::span<std::byte> bytes) override {
    complete(kTraining, [&](Requests& requests) {
      for_each_message(bytes, [&](std::byte* data, int count) {
        MPI_Ibcast(data, count, MPI_BYTE, 0, MPI_COMM_WORLD, &requests.emplace_back());
      });
    });
  }

  void exchange(std::span<const Outgoing> outgoing, std::span<const Incoming> incoming) override {
    transfer(kTraining, outgoing, incoming);
  }

  std::vector<Buffer> gather_aside(Bytes own) override {
    if (rank_ != 0) {
      const uint64_t size = own.size();
      const Outgoing messages[] = {{0, std::as_bytes(std::span(&size, 1))}, {0, own}};
      transfer(kAside, messages, {});
      return {};
    }
    std::vector<uint64_t> sizes(size_ - 1);
    std::vector<Incoming> incoming;
    for (int from = 1; from < size_; ++from) {
      incoming.push_back({from, std::as_writable_bytes(std::span(&sizes[from - 1], 1))});
    }
    transfer(kAside, {}, incoming);
    std::vector<Buffer> parts(sizes.begin(), sizes.end());
    for (size_t i = 0; i < parts.size(); ++i) incoming[i].bytes = parts[i];
    transfer(kAside, {}, incoming);
    return parts;
  }

  void leave() override { MPI_Finalize(); }

  [[noreturn]] void abort(int exit_code) override {
    const std::scoped_lock lock(mutex_);
    MPI_Abort(MPI_COMM_WORLD, exit_code);
    std::_Exit(exit_code);
  }

 private:
  using Requests = std::vector<MPI_Request>;

  void transfer(Tag tag, std::span<const Outgoing> outgoing, std::span<const Incoming> incoming) {
    complete(tag, [&](Requests& requests) {
      for (const Incoming& message : incoming) {
        for_each_message(message.bytes, [&](std::byte* data, int count) {
          MPI_Irecv(data, count, MPI_BYTE, message.from, tag, MPI_COMM_WORLD,
                    &requests.emplace_back());
        });
      }
      for (const Outgoing& message : outgoing) {
        for_each_message(message.bytes, [&](const std::byte* data, int count) {
          MPI_Isend(data, count, MPI_BYTE, message.to, tag, MPI_COMM_WORLD,
                    &requests.emplace_back());
        });
      }
    });
  }

  // A wait gives its core to whoever has work, and the snapshot's thread hardly takes one.
  template <class Start>
  void complete(Tag tag, const Start& start) {
    Requests requests;
    std::unique_lock lock(mutex_);
    start(requests);
    const Stopwatch waited;
    while (true) {
      int done = 0;
      MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE);
      if (done != 0) return;
      lock.unlock();
      if (tag == kTraining && waited.seconds() < kSpinSeconds) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(kNap);
      }
      lock.lock();
    }
  }

  int rank_ = 0;
  int size_ = 0;
  int size_on_this_machine_ = 1;
  std::mutex mutex_;
};

}  // namespace

std::unique_ptr<MpiTeam> MpiTeam::join() { return std::make_unique<Processes>(); }
#else
std::unique_ptr<MpiTeam> MpiTeam::join() {
  throw Error("this trainback was built without MPI; build it from source, or start one process");
}
#endif

}  // namespace trainback
