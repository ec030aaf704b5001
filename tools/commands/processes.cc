#include "tools/commands/processes.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "engine/parallel/mpi_team.h"

namespace trainback {
namespace {

constexpr std::chrono::milliseconds kHeadStart{3000};
constexpr std::chrono::milliseconds kStagger{200};
constexpr int kStaggeredRanks = 32;

std::unique_ptr<MpiTeam> team;

}  // namespace

bool is_follower() { return MpiTeam::launched_rank() > 0; }

std::optional<debug::TeamMember> join_team() {
  if (!MpiTeam::launched_rank()) return std::nullopt;
  team = MpiTeam::join();
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  const int threads =
      std::clamp(cores / team->size_on_this_machine(), 1, ThreadPool::available_cores());
  return debug::TeamMember{team.get(), threads, [] { std::exchange(team, nullptr)->leave(); }};
}

void give_way_to_leader() {
  const int rank = std::min(MpiTeam::launched_rank().value_or(0), kStaggeredRanks);
  std::this_thread::sleep_for(kHeadStart + rank * kStagger);
}

void end_team(int exit_code) {
  if (team) team->abort(exit_code);
}

}  // namespace trainback
