#include "tools/processes.h"

#include <thread>

#include "engine/parallel/mpi_team.h"
#include "replay/environment.h"
#include "replay/signals.h"
#include "replay/team_recording.h"

namespace trainback {
namespace {

constexpr std::chrono::milliseconds kHeadStart{3000};
constexpr std::chrono::milliseconds kStagger{200};
constexpr int kStaggeredRanks = 32;

std::unique_ptr<MpiTeam> team;

}  // namespace

bool is_follower() { return MpiTeam::launched_rank() > 0; }

void join_team() {
  if (MpiTeam::launched_rank()) team = MpiTeam::join();
}

Team* joined_team() { return team.get(); }

std::optional<int> threads_in_team() {
  if (!team) return std::nullopt;
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(cores / team->size_on_this_machine(), 1, ThreadPool::available_cores());
}

void share_work(Trainer& trainer, const RunFile& run_file, std::span<const DataFile> data) {
  if (!team) return;
  trainer.share_with(team.get());
  signal_requests();  // Before the leader writes, so that no signal for the run kills a follower.
  std::string setup = fmt::format("{} {} {}", version(), kNumericsVersion, run_file.resolved());
  for (const DataFile& file : data) setup += file.name + file.hash.hex();
  Buffer own;
  append(own, hash128(bytes_of(setup)));
  const std::vector<Buffer> all = team->all_gather(own);
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank] == all.front()) continue;
    throw Error("process {} has another run file, other data or another trainback than process 0",
                rank);
  }
}

Result follow_leader(Trainer& trainer, const Path& run) {
  trainer.use_index_in(run, false);
  follow(*team, trainer, run, signal_requests());
  leave_team(trainer);
  return {};
}

void leave_team(Trainer& trainer) {
  if (!team) return;
  trainer.share_with(nullptr);
  team->leave();
  team.reset();
}

void give_way_to_leader() {
  const int rank = std::min(MpiTeam::launched_rank().value_or(0), kStaggeredRanks);
  std::this_thread::sleep_for(kHeadStart + rank * kStagger);
}

void end_team(int exit_code) {
  if (team) team->abort(exit_code);
}

}  // namespace trainback
