// The team of the processes that mpirun or srun started.
#pragma once

#include <memory>
#include <optional>

#include "replay/client/team.h"

namespace trainback {

class MpiTeam : public Team {
 public:
  // This process's rank, if a launcher started more than one. It costs nothing to ask.
  static std::optional<int> launched_rank();

  // Once in a process. Throws if this build has no MPI.
  static std::unique_ptr<MpiTeam> join();

  virtual int size_on_this_machine() const = 0;

  // Every process calls the first, or one calls the second, which ends them all with that code.
  virtual void leave() = 0;
  [[noreturn]] virtual void abort(int exit_code) = 0;
};

}  // namespace trainback
