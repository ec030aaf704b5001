"""Every private name of transformers that trainback uses."""

from collections.abc import Callable
from typing import Any

from trainback._base.messages import note
from trainback._interface.private_names import PrivateNames

_attribute = PrivateNames("transformers").attribute

# The methods with which the Trainer reads a checkpoint of its own, most of it by pickle.
_LOADERS = ("_load_from_checkpoint", "_load_optimizer_and_scheduler", "_load_rng_state")
_SCALER_LOADER = "_load_scaler"  # Versions without it load no scaler.
_LOOPS = ("_inner_training_loop", "_run_epoch")
_SUMS = [_attribute(it) for it in ("_total_loss_scalar", "_globalstep_last_logged", "current_flos")]
# Versions before 5 keep these two in local variables.
_LOSS_SUM, _FIRST_STEP = _attribute("_tr_loss"), _attribute("_initial_global_step", int)


def disabled_loaders(trainer: Any) -> dict[str, Any]:
    for name in _LOADERS:
        _attribute(name, Callable)(trainer)
    return dict.fromkeys((*_LOADERS, _SCALER_LOADER), lambda *_, **__: None)


def changed_loop(trainer: Any, plain: type) -> str | None:
    """Why the Trainer's loop is not the one that trainback can follow, if it is not."""
    if not hasattr(plain, "get_batch_samples") or not all(hasattr(plain, it) for it in _LOADERS):
        return "this version of transformers is not supported"
    own = [it for it in _LOOPS if getattr(type(trainer), it, None) is not getattr(plain, it, None)]
    return f"{type(trainer).__name__} has its own {own[0]}" if own else None


def kept_evaluation_loaders(trainer: Any) -> dict[str, Any]:
    """By the datasets' names. The Trainer keeps only those that have persistent workers."""
    return dict(getattr(trainer, "_eval_dataloaders", {}))


def running_sums(trainer: Any) -> dict[str, Any]:
    """What the Trainer's logged losses are worked out from."""
    sums = [_LOSS_SUM, *_SUMS] if _LOSS_SUM.exists(trainer) else _SUMS
    return {it.path: it(trainer) for it in sums}


def set_running_sums(trainer: Any, saved: dict[str, Any]) -> None:
    for name in running_sums(trainer).keys() & saved.keys():
        setattr(trainer, name, saved[name])
    if _FIRST_STEP.exists(trainer):
        _FIRST_STEP.set(trainer, 0)  # The sums cover the whole run.


def note_lost_sums(trainer: Any) -> None:
    if not _LOSS_SUM.exists(trainer):
        note(
            "this version of transformers keeps its sum of losses out of reach, so the first loss "
            "that it logs will differ from the unbroken run's; training is not affected"
        )
