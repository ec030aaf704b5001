"""Every private name of transformers that trainback uses, with the variables of its loop."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from trainback._base.frames import set_variables
from trainback._interface.private_names import PrivateNames

_names = PrivateNames("transformers")
_attribute = _names.attribute

_LOOPS = ("_inner_training_loop", "_run_epoch")
load_generators = _attribute("_load_rng_state", Callable)
load_optimizer = _attribute("_load_optimizer_and_scheduler", Callable)
_TOTAL_LOSS = _attribute("_total_loss_scalar")
_SUMS = [_TOTAL_LOSS, _attribute("_globalstep_last_logged"), _attribute("current_flos")]
_LOSS_SUM = _attribute("_tr_loss")  # Before 5.3, it is a variable of the loop.
_FIRST_STEP = _attribute("_initial_global_step", int)

# What the integration saves, or what belongs to one process.
UNSAVED_ATTRIBUTES = frozenset(
    {_LOSS_SUM.path, _FIRST_STEP.path, *(it.path for it in _SUMS), "_eval_dataloaders"}
    | {"_initial_num_input_tokens_seen", "_memory_tracker"}
)


def changed_loop(trainer: Any, plain: type) -> str | None:
    """Why the Trainer's loop is not the one that trainback can follow, if it is not."""
    own = [it for it in _LOOPS if getattr(type(trainer), it, None) is not getattr(plain, it, None)]
    return f"{type(trainer).__name__} has its own {own[0]}" if own else None


def kept_evaluation_loaders(trainer: Any) -> dict[str, Any]:
    """By the datasets' names. The Trainer keeps only those that have persistent workers."""
    return dict(getattr(trainer, "_eval_dataloaders", {}))


class LoopVariables:
    """Those of a call further up the stack: the loop over epochs, or the one within an epoch."""

    def __init__(self, *needed: str) -> None:
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_name not in _LOOPS:
            frame = frame.f_back
        for name in needed:
            if frame is None or name not in frame.f_locals:
                raise _names.mismatch(f"{_LOOPS[0]}.{name}")
        assert frame
        self._frame = frame

    def __getitem__(self, name: str) -> Any:
        return self._frame.f_locals[name]

    def get(self, *names: str) -> dict[str, Any]:
        """Those of them that this version has."""
        variables = self._frame.f_locals
        return {it: variables[it] for it in names if it in variables}

    def set(self, values: dict[str, Any]) -> None:
        set_variables(self._frame, {name: values[name] for name in self.get(*values)})


def running_sums(trainer: Any, variables: LoopVariables) -> dict[str, Any]:
    """What the Trainer's logged losses are worked out from."""
    sums = [*_SUMS, _FIRST_STEP] if _FIRST_STEP.exists(trainer) else _SUMS
    return {it.path: it(trainer) for it in sums} | {_LOSS_SUM.path: loss_sum(trainer, variables)}


def loss_sum(trainer: Any, variables: LoopVariables) -> Any:
    """Of the steps since the last that was logged."""
    return variables["tr_loss"] if variables.get("tr_loss") else _LOSS_SUM(trainer)


def set_running_sums(
    trainer: Any, variables: LoopVariables, saved: dict[str, Any], has_ended: bool
) -> None:
    for each in _SUMS:
        each.set(trainer, saved[each.path])
    if (unlogged := saved.get(_LOSS_SUM.path)) is not None:
        loss_sum(trainer, variables).copy_(unlogged)
        if has_ended:  # The end has added it to the total, and will do so again.
            _TOTAL_LOSS.set(trainer, _TOTAL_LOSS(trainer) - unlogged.item())
    if _FIRST_STEP.exists(trainer):
        _FIRST_STEP.set(trainer, saved.get(_FIRST_STEP.path, 0))
