// A whole run file as something that can be stepped, captured and restored. Knows nothing of the
// files of a run.
#pragma once

#include <optional>

#include "base/error.h"
#include "engine/config/run_file.h"
#include "engine/kernels/float_mode.h"
#include "engine/model/model.h"
#include "engine/train/optimizer.h"
#include "replay/client/cadence.h"
#include "replay/client/client.h"

namespace trainback {

// What a run's description calls the engine.
inline constexpr std::string_view kEngineClient = "engine";

struct TrainerOptions {
  ComputeOptions compute;
  std::vector<LayerType> layers;  // Your own, beside the built-in ones.
  std::vector<StageType> stages;  // Likewise.
  // The last batch of a bundle. No file is then looked at, and each step must be given its batch.
  const State* kept = nullptr;
};

class Trainer : public Steppable {
 public:
  // Checks the whole run file against the data under `folder`, and throws Error at the first thing
  // that is wrong. Call initialize() or restore() next.
  Trainer(const RunFile& run_file, const Path& folder, const TrainerOptions& options = {});

  // Makes state 0.
  void initialize(const Notify& notify = {});

  // Lets compressed data be entered in the middle. Only the run's own writer may add to the index.
  void use_index_in(const Path& run, bool writable);

  // From here on, every process of the team must take the same steps. Null ends that.
  void share_with(Team* team);

  State capture() override { return save(nullptr); }
  State capture_early(PendingCopies& late) override { return save(&late); }
  void restore(const State& state) override;
  Metrics metrics() const override;
  std::vector<RecordOrigin> last_batch() const override;
  void prepare_step(const StepOptions& options) override;
  uint32_t numerics_version() const override { return kNumericsVersion; }

  bool finished() const override;
  StepReport step() override;
  std::optional<JournalEntry> step_data_only() override;

  // Moves the data on to the batch that the next step trains on, as that step would. It does
  // nothing unless the run file skips steps or records, and returns whether it did something.
  bool pass_over_batches();

  Cadence cadence() const { return cadence_; }
  int64_t epoch() const { return training_.epoch(); }
  std::optional<int64_t> epochs() const { return epochs_; }
  std::vector<std::string> file_names() const;  // Of training and validation, sorted.
  double estimate_total_steps() const;

  Compute& compute() { return compute_; }
  Pipeline& pipeline() { return training_; }
  const Pipeline* validation() const { return validation_ ? &*validation_ : nullptr; }
  Model& model() { return model_; }
  const Optimizer& optimizer() const { return optimizer_; }

 private:
  Trainer(const Settings& settings, const Path& folder, const TrainerOptions& options,
          const StandardFloatMode& mode);

  State save(PendingCopies* late);
  int64_t count_total_steps() const;
  void check_skips(const Settings& data) const;
  void finish_step(StepReport& report);
  std::optional<Failure> train_and_gather(const Batch& batch, JournalEntry& entry);
  std::optional<Failure> train_on(const Batch& batch, JournalEntry& entry);
  std::optional<Failure> validate(Pipeline& validation, std::optional<State>& kept);

  uint64_t seed_;
  std::optional<int64_t> epochs_;
  std::optional<int64_t> max_steps_;
  Cadence cadence_;
  Path init_file_;
  std::optional<ShardSplit> split_;
  Compute compute_;
  Pipeline training_;
  std::optional<Pipeline> validation_;
  Model model_;
  Optimizer optimizer_;
  Score epoch_score_;       // Of the epoch under way, or of the one that has just ended.
  Score validation_score_;  // The latest.
  int64_t skipped_in_validation_ = 0;
  StepOptions options_;
};

}  // namespace trainback
