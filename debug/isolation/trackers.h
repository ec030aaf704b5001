// Keeps a program that only repeats steps from logging them to an experiment tracker's server.
#pragma once

#include "base/files.h"
#include "debug/isolation/child.h"

namespace trainback::isolation {

// Overrides the user's own settings. MLflow has no off switch, so it gets a store in `folder`.
inline void switch_off_trackers(Variables& environment, const Path& folder) {
  // Not WANDB_DISABLED or COMET_MODE: with those, a Hugging Face Trainer whose report_to names the
  // tracker raises.
  environment["WANDB_MODE"] = "disabled";
  environment["SWANLAB_MODE"] = "disabled";
  environment["COMET_START_ONLINE"] = "0";
  environment["CLEARML_OFFLINE_MODE"] = "1";
  environment["NEPTUNE_MODE"] = "offline";
  environment["MLFLOW_TRACKING_URI"] = "file://" + (folder / "mlruns").string();
  environment["MLFLOW_ALLOW_FILE_STORE"] = "true";
  // These name what the empty store does not have.
  environment.erase("MLFLOW_RUN_ID");
  environment.erase("MLFLOW_EXPERIMENT_ID");
}

}  // namespace trainback::isolation
