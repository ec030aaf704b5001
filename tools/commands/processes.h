// This process's place among those that mpirun started. The first process leads, and alone reports.
#pragma once

#include "debug/runners/options.h"

namespace trainback {

// Whether a launcher started this process, with a rank above 0.
bool is_follower();

// Joins the other processes, if a launcher started any.
std::optional<debug::TeamMember> join_team();

// Most errors strike all processes alike. A follower waits here before it reports one, so that the
// leader reports it first and ends the team.
void give_way_to_leader();

// Ends every process if they are still joined, since the others would wait for this one.
void end_team(int exit_code);

}  // namespace trainback
