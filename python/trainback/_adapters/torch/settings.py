"""The settings of optimizers, schedulers, loss scalers and modules."""

import copy
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim import lr_scheduler

from trainback._adapters.torch import fsdp, parametrizations, private_api, pruning
from trainback._interface.state import Setting
from trainback._state.settings import listed, of_value, plain_values

_SCALER = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler  # Before 2.3.


def as_built(live: Any, state: Any) -> dict[str, Setting] | None:
    if isinstance(live, torch.optim.Optimizer):
        return _of_optimizer(live, state)
    if isinstance(live, torch.nn.Module):
        frozen = of_value(state["@frozen"], ("@frozen",))
        found = {"modules": Setting(listed(_layers_of(live))), "frozen parameters": frozen}
        return found | {"masks and buffers": Setting(listed(_remade_parts_of(live)))}
    if _is_scheduler(live) or isinstance(live, _SCALER):
        found = plain_values(state) | {"class": Setting(_library_class(live))}
        if arguments := listed(_schedule_arguments(live)):
            found["schedule"] = Setting(arguments)
        return {
            path: it
            for path, it in found.items()
            if not private_api.SCHEDULER_PROGRESS.search(path)
        }
    return None


def _is_scheduler(value: Any) -> bool:
    return isinstance(value, lr_scheduler.LRScheduler | lr_scheduler.ReduceLROnPlateau)


def _library_class(value: Any) -> str:
    """The nearest base class in torch, so that renaming a subclass is no change."""
    return next(it for it in type(value).__mro__ if it.__module__.startswith("torch.")).__name__


def _of_optimizer(optimizer: Any, state: Any) -> dict[str, Setting]:
    found = {"class": Setting(_library_class(getattr(optimizer, "optimizer", optimizer)))}
    for number, group in enumerate(state.get("param_groups", ())):
        keys = "param_groups", number
        values = {key: it for key, it in group.items() if key not in ("params", "param_names")}
        found |= plain_values(values, keys)
        if "lr" in group:
            # A scheduler has set "lr" already, perhaps to the 0 with which a warm-up begins.
            rate = group.get("initial_lr", group["lr"])
            found[f"param_groups/{number}/lr"] = of_value(rate, (*keys, "lr"), is_rate=True)
            found[f"param_groups/{number}/initial_lr"] = of_value(rate, (*keys, "initial_lr"))
    return found


def _layers_of(module: Any) -> Iterator[str]:
    for part in module.modules():
        kind = fsdp.class_before(part)
        package, _, file = kind.__module__.rpartition(".")
        # A container's description names its device.
        if package == "torch.nn.modules" and file != "container" and not list(part.children()):
            yield f"{kind.__name__}({part.extra_repr()})"


def _remade_parts_of(module: Any) -> Iterator[str]:
    """What a restore would make as the run had it, whatever the script has built."""
    for prefix, part in module.named_modules():
        start = prefix and f"{prefix}."
        yield from (f"{start}{it} pruned" for it in pruning.pruned_in(part))
        for name, chain in parametrizations.parametrized_in(part).items():
            yield f"{start}{name} parametrized {len(chain)} times"
        for name, it in part.named_buffers(recurse=False):
            is_saved = name not in private_api.non_persistent_buffers(part)
            if is_saved and not torch.nn.parameter.is_lazy(it):
                yield f"{start}{name} of {it.numel()} elements"


def _schedule_arguments(scheduler: Any) -> Iterator[str]:
    """The numbers that a LambdaLR's functions were made with, which its state lacks."""
    for function in getattr(scheduler, "lr_lambdas", ()):
        if isinstance(function, functools.partial):
            yield from (f"{k}={v}" for k, v in function.keywords.items() if type(v) in (int, float))


class ScheduleReplay:
    """Takes a scheduler from its start to where the run is, under the settings that it now has."""

    def __init__(self, scheduler: Any) -> None:
        self.scheduler, self.optimizer = scheduler, scheduler.optimizer
        self._state = copy.deepcopy(scheduler.state_dict())
        groups = scheduler.optimizer.param_groups
        self._groups = [{k: copy.copy(v) for k, v in it.items() if k != "params"} for it in groups]

    @staticmethod
    def of(value: Any) -> "ScheduleReplay | None":
        """Nothing for a schedule that follows a score, or for anything else."""
        follows_steps = isinstance(value, lr_scheduler.LRScheduler) and not isinstance(
            value, lr_scheduler.ReduceLROnPlateau
        )
        return ScheduleReplay(value) if follows_steps and hasattr(value, "last_epoch") else None

    def replay(self) -> None:
        scheduler = self.scheduler
        steps = scheduler.last_epoch - self._state["last_epoch"]
        scheduler.load_state_dict(copy.deepcopy(self._state))
        for group, built in zip(scheduler.optimizer.param_groups, self._groups, strict=False):
            group.update(copy.deepcopy(built))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That no optimizer has stepped in between.
            for _ in range(int(steps)):
                scheduler.step()
