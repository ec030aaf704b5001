"""ZeroRedundancyOptimizer, whose ranks each keep the slots of some of the weights.

Its state has the form of a plain optimizer's, so either can go on from the other.
"""

from typing import Any

import torch

from trainback._adapters.torch import private_api
from trainback._base.values import instance_dict, is_a
from trainback._core import Error
from trainback._state.tree import Pooled

_OF_EACH_RANK = ("params", "param_names")


def within(optimizer: Any) -> Any:
    """The optimizer, or the one that it wraps, if that is a ZeroRedundancyOptimizer."""
    for it in (optimizer, instance_dict(optimizer).get("optimizer")):
        if is_a(it, "torch.distributed.optim", "ZeroRedundancyOptimizer"):
            return it
    return None


def _numbers(optimizer: Any) -> dict[int, int]:
    """By a weight's id."""
    weights = (it for group in optimizer.param_groups for it in group["params"])
    return {id(it): number for number, it in enumerate(weights)}


def capture(zero: Any) -> dict[str, Any]:
    if private_api.zero_overlaps(zero):
        raise Error("trainback does not support ZeroRedundancyOptimizer with overlap_with_ddp=True")
    numbers = _numbers(zero)
    own = {numbers[id(weight)]: slots for weight, slots in zero.optim.state.items()}
    is_sole = zero.world_size == torch.distributed.get_world_size()
    groups = torch.optim.Optimizer.state_dict(zero)["param_groups"]
    return {"state": Pooled(own, is_sole), "param_groups": groups}


def take_settings(zero: Any, saved: dict[str, Any]) -> dict[str, Any]:
    """Restores the groups' settings, and returns the state of this rank's own optimizer."""
    sizes = [
        [len(it["params"]) for it in each] for each in (saved["param_groups"], zero.param_groups)
    ]
    if sizes[0] != sizes[1]:
        raise Error(f"its groups have {sizes[0]} weights in the snapshot, and {sizes[1]} here")
    numbers, own = _numbers(zero), zero.optim.state_dict()["param_groups"]
    slots = {
        number: saved["state"][numbers[weight]]
        for weight, number in _numbers(zero.optim).items()
        if numbers[weight] in saved["state"]
    }
    for group, own_group, was in zip(zero.param_groups, own, saved["param_groups"], strict=True):
        settings = {key: it for key, it in was.items() if key not in _OF_EACH_RANK}
        group.update(settings)
        own_group.update(settings)
    return {"state": slots, "param_groups": own}
