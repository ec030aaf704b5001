// `train` and `resume` under mpirun. The first process leads, and alone reports.
#pragma once

#include "engine/train/trainer.h"
#include "replay/team.h"
#include "snapshot/run_folder.h"
#include "tools/result.h"

namespace trainback {

// Whether a launcher started this process, as another than the first.
bool is_follower();

// Joins the others, if a launcher started any. Call it before making a trainer.
void join_team();
Team* joined_team();
std::optional<int> threads_in_team();  // This process's share of its machine.

// Gives the trainer its share of the work, once all have shown that they have the same run file and
// data.
void share_work(Trainer& trainer, const RunFile& run_file, std::span<const DataFile> data);

// Works for the leader until it is done.
Result follow_leader(Trainer& trainer, const Path& run);

// After the recording, in every process. The trainer then works alone.
void leave_team(Trainer& trainer);

// Most errors strike all processes alike. A follower calls this before it reports one, and is
// ended meanwhile if the leader has it too.
void give_way_to_leader();

// Ends every process if they are still joined, since the others would wait for this one.
void end_team(int exit_code);

}  // namespace trainback
