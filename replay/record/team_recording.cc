#include "replay/record/team_recording.h"

#include "base/memory.h"

namespace trainback {

// Before each action of the team, every process sends an Order to all the others.
struct Leader::Order {
  enum class Task : uint64_t { kStep, kRestore, kSave, kLeave };

  Task task = Task::kStep;  // Only the leader's task, step and previous are used.
  int64_t step = 0;
  int64_t previous = -1;
  uint64_t last_update = 0;
  int32_t stop_signal = 0;
  int32_t wants_snapshot = 0;
};

namespace {

using Order = Leader::Order;
using Task = Order::Task;

std::vector<Order> gather_orders(Team& team, const Order& own) {
  std::vector<Order> orders;
  for (const Buffer& bytes : team.all_gather(std::as_bytes(std::span(&own, 1)))) {
    orders.push_back(unpack_message(bytes).take<Order>());
  }
  return orders;
}

void send_state(Team& team, const State& state) {
  Packer list;
  for (const auto& [path, entry] : state.entries()) {
    list.add_text(path);
    list.add(entry.dtype);
    list.add(entry.incidental);
    list.add_bytes(std::as_bytes(std::span(entry.shape)));
  }
  team.all_gather(list.bytes);
  for (const auto& [path, entry] : state.entries()) {
    team.broadcast({const_cast<std::byte*>(entry.bytes.data()), entry.bytes.size()});  // Only read.
  }
}

State receive_state(Team& team) {
  const std::vector<Buffer> lists = team.all_gather({});
  State state;
  for (Unpacker list = unpack_message(lists.front()); !list.empty();) {
    const std::string path = list.take_text();
    Entry entry{.dtype = list.take<DType>(), .incidental = list.take<bool>()};
    for (Unpacker sizes = unpack_message(list.take_bytes()); !sizes.empty();)
      entry.shape.push_back(sizes.take<int64_t>());
    const size_t bytes = element_count(entry.shape) * size_of(entry.dtype);
    const std::shared_ptr<std::byte> memory = allocate_untouched<std::byte>(bytes);
    team.broadcast({memory.get(), bytes});
    entry.bytes = {memory.get(), bytes};
    entry.owner = memory;
    state.add(path, std::move(entry));
  }
  return state;
}

// An error goes to the leader too, whose snapshot then fails with it.
void write_part(Team& team, const Path& run, const Snapshot& snapshot,
                const SnapshotLayout& layout) {
  Packer answer;
  try {
    const Buffer receipt = write_snapshot_part(RunFolder(run).snapshot_file(snapshot.step),
                                               snapshot, layout, team.rank());
    answer.add_text("");
    answer.add_bytes(receipt);
  } catch (const std::exception& error) {
    answer.add_text(error.what());
  }
  team.gather_aside(answer.bytes);
}

}  // namespace

void Leader::broadcast_order(const Order& order) {
  const std::vector<Order> heard = gather_orders(team_, order);
  for (size_t rank = 1; rank < heard.size(); ++rank) {
    if (heard[rank].last_update != last_update_) {
      throw Error(
          "process {} has computed other weights than process 0; run `trainback selftest` on "
          "both machines",
          rank);
    }
    if (heard[rank].stop_signal != 0) requests_.stop_signal = heard[rank].stop_signal;
    if (heard[rank].wants_snapshot != 0) requests_.snapshot = true;
  }
}

void Leader::restore(const State& state) {
  broadcast_order({Task::kRestore});
  send_state(team_, state);
  client_.restore(state);
}

StepReport Leader::step() {
  broadcast_order({Task::kStep});
  StepReport report = client_.step();
  last_update_ = report.entry.update;
  return report;
}

void Leader::start_parts(int64_t step, std::optional<int64_t> previous) {
  broadcast_order({Task::kSave, step, previous.value_or(-1)});
  requests_.snapshot = false;  // mpirun sends the signal to all, and this snapshot serves them all.
}

std::vector<Buffer> Leader::await_parts() {
  std::vector<Buffer> receipts;
  for (const Buffer& bytes : team_.gather_aside({})) {
    Unpacker answer = unpack_message(bytes);
    if (const std::string error = answer.take_text(); !error.empty()) {
      throw Error("in process {}: {}", receipts.size() + 1, error);
    }
    append(receipts.emplace_back(), answer.take_bytes());
  }
  return receipts;
}

void Leader::dismiss() { broadcast_order({Task::kLeave}); }

void follow(Team& team, Steppable& client, const Path& run, Requests& requests) {
  StateCopier copier;
  BackgroundWriter background;
  uint64_t last_update = 0;
  while (true) {
    const Order order =
        gather_orders(team, {.last_update = last_update,
                             .stop_signal = requests.stop_signal,
                             .wants_snapshot = requests.snapshot.exchange(false) ? 1 : 0})
            .front();
    if (order.task == Task::kLeave) break;
    if (order.task == Task::kStep) last_update = client.step().entry.update;
    if (order.task == Task::kRestore) client.restore(receive_state(team));
    if (order.task != Task::kSave) continue;
    SnapshotLayout layout{.parts = static_cast<unsigned>(team.size())};
    if (order.previous >= 0) layout.previous = order.previous;
    background.wait();
    background.submit(
        [&team, &run, layout,
         snapshot = Snapshot{.step = order.step, .state = copier.detach(client.capture())}] {
          write_part(team, run, snapshot, layout);
        });
  }
}

}  // namespace trainback
