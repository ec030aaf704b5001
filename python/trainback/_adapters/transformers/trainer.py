"""Records a Hugging Face Trainer, unless something in it keeps a run from being exact."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from packaging.version import Version

from trainback._adapters.transformers.driver import Driver
from trainback._core import Error
from trainback._run import Run, take_over

_OLDEST = "4.46.2"  # Until then, the Trainer's updates follow a loader that trainback bypasses.


def train(
    run: Run,
    trainer: Any,
    *,
    resume_from_checkpoint: str | bool | None = None,
    ignore_keys_for_eval: list[str] | None = None,
) -> Any:
    """Does what `trainer.train()` does, recorded, going on from the run's last snapshot.

    A step is one update, with all the batches that it accumulates. It saves the model, the
    optimizer, the scheduler, the loss scaler, and whatever changes in the Trainer and its
    callbacks. Track anything else before. `resume_from_checkpoint` is where a new run begins.
    """
    if obstacle := obstacle_in(trainer):
        raise Error(obstacle)

    def train_from(checkpoint: Any) -> Any:
        return trainer.train(checkpoint, ignore_keys_for_eval=ignore_keys_for_eval)

    return record(run, trainer, resume_from_checkpoint, train_from)


def obstacle_in(trainer: Any) -> str | None:
    if Version(transformers.__version__) < Version(_OLDEST):
        return f"trainback needs transformers {_OLDEST} or later, not {transformers.__version__}"
    if trainer.is_deepspeed_enabled:
        return "trainback does not support DeepSpeed; use DDP or FSDP2"
    plugin = getattr(trainer.accelerator.state, "fsdp_plugin", None)
    if trainer.is_fsdp_xla_enabled or (plugin and getattr(plugin, "fsdp_version", 1) != 2):
        return "trainback does not support FSDP1; set the version to 2 in fsdp_config"
    if trainer.args.world_size > 1 and not torch.distributed.is_initialized():
        return "trainback supports several processes only by torch.distributed"
    if trainer.args.auto_find_batch_size:
        return (
            "auto_find_batch_size keeps a run from repeating itself; turn it off in the "
            "TrainingArguments"
        )
    return None


def record(run: Run, trainer: Any, checkpoint: Any, train_from: Callable[[Any], Any]) -> Any:
    """`train_from` calls the Trainer with a checkpoint, or with None."""
    loop = take_over(run).loop
    # A script that looks for its last checkpoint finds one once it is started again.
    checkpoint = None if loop.state.saved else checkpoint
    with run, Driver(run, loop, trainer, checkpoint).attached():
        return train_from(checkpoint)
