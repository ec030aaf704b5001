"""Does again what a callback did in the middle of a run: it made an optimizer, a schedule or a
generator, or gave one weight the memory of another."""

from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler


def recipe_of(value: Any) -> dict[str, Any] | None:
    if type(value) is torch.Generator:
        return {"device": value.device}
    if _is_stock_optimizer(type(value)):
        return {"groups": [it["params"] for it in value.param_groups], "defaults": value.defaults}
    if isinstance(value, LRScheduler) and _is_its_state(value):
        return {"optimizer": value.optimizer}
    return None


def make(kind: type, recipe: dict[str, Any]) -> Any:
    if kind is torch.Generator:
        return torch.Generator(recipe["device"])
    if _is_stock_optimizer(kind):
        optimizer = kind([{"params": it} for it in recipe["groups"]])
        optimizer.defaults.update(recipe["defaults"])
        return optimizer
    if not issubclass(kind, LRScheduler):
        return None
    schedule: Any = object.__new__(kind)  # Its constructor would take a step.
    schedule.optimizer = recipe["optimizer"]
    return schedule


def share_memory(array: Any, other: Any) -> bool:
    are_alike = all(map(torch.is_tensor, (array, other))) and (
        (array.shape, array.dtype, array.device) == (other.shape, other.dtype, other.device)
    )
    if are_alike:
        array.data = other.data
    return bool(are_alike)


def _is_stock_optimizer(kind: type) -> bool:
    return issubclass(kind, torch.optim.Optimizer) and vars(torch.optim).get(kind.__name__) is kind


def _is_its_state(schedule: Any) -> bool:
    """Not if it holds functions or other schedules, which its state_dict leaves out."""
    twin = make(type(schedule), {"optimizer": schedule.optimizer})
    try:
        twin.load_state_dict(schedule.state_dict())
    except (AttributeError, LookupError):
        return False
    return set(vars(twin)) == set(vars(schedule))
