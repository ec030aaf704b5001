"""Restores optimizers in place, and the schedules that hold a function for each group."""

import json
from typing import Any

import torch
from torch.optim import lr_scheduler

from trainback._adapters.torch import dtensors, private_api, tensors, zero
from trainback._core import Error
from trainback._interface.state import Accessor
from trainback._state.objects import placed
from trainback._state.shards import StoredShards
from trainback._state.tree import Incidental
from trainback._state.unread import UnreadArray, in_memory

_FUNCTIONS = "@functions"
_SHARDED = "@sharded"


def accessor_for(value: object) -> Accessor | None:
    if isinstance(value, torch.optim.Optimizer) and zero.within(value):
        return Accessor(lambda it: zero.capture(zero.within(it)), _restore_zero, True)
    if isinstance(value, torch.optim.Optimizer):
        return Accessor(_capture_optimizer, _restore_optimizer, takes_host_arrays=True)
    if isinstance(value, lr_scheduler.LambdaLR | lr_scheduler.MultiplicativeLR):
        return Accessor(_capture_schedule, _restore_schedule)
    return None


def _layouts_of(optimizer: Any) -> list[Any]:
    weights = (it for group in optimizer.param_groups for it in group["params"])
    return [dtensors.layout_of(it) if dtensors.is_dtensor(it) else None for it in weights]


def _capture_optimizer(optimizer: Any) -> Any:
    state, layouts = optimizer.state_dict(), _layouts_of(optimizer)
    return {**state, _SHARDED: Incidental(json.dumps(layouts))} if any(layouts) else state


def _restore_zero(optimizer: Any, saved: dict[str, Any]) -> None:
    sharded = zero.within(optimizer)
    _restore_optimizer(sharded.optim, zero.take_settings(sharded, in_memory(saved)))


def _lay_out_slots(optimizer: Any, saved: dict[str, Any]) -> None:
    """Puts a tensor that suits its weight in the place of each slot that is or was sharded."""
    weights = [it for group in optimizer.param_groups for it in group["params"]]
    was, now = json.loads(saved.pop(_SHARDED, "0")) or [None] * len(weights), _layouts_of(optimizer)
    if any(was) or any(now):
        in_memory(saved)
    numbers = [it for group in saved.get("param_groups", ()) for it in group["params"]]
    for number, weight, old, new in zip(numbers, weights, was, now, strict=False):
        slots = saved.get("state", {}).get(number)
        for name, slot in slots.items() if isinstance(slots, dict) else ():
            is_plain = torch.is_tensor(slot) and slot.dim() > 0
            if is_plain and old and old != new and slot.numel() > 1:
                raise Error(
                    f"its {name} is a plain tensor beside a sharded weight, so only the same "
                    "layout can go on from it"
                )
            if isinstance(slot, StoredShards) or (is_plain and new and not old):
                live = optimizer.state.get(weight, {}).get(name)
                slots[name] = dtensors.beside(weight, live, slot)


def _restore_optimizer(optimizer: Any, saved: dict[str, Any]) -> None:
    """load_state_dict makes new tensors. A captured CUDA graph would go on using the old ones, and
    both would take the device's memory at once."""
    _lay_out_slots(optimizer, saved)
    groups = optimizer.param_groups
    held = list(groups)
    homes = _Homes([it for group in groups for it in group["params"]])
    slots = {weight: dict(it) for weight, it in optimizer.state.items() if isinstance(it, dict)}
    settings = [dict(it) for it in groups]
    saved = homes.fill(saved, optimizer.state_dict())
    optimizer.load_state_dict(
        _with_ranges(saved) if private_api.is_stock_load(optimizer) else saved
    )
    if optimizer.param_groups is not groups:  # The script may hold a group, and set its rate.
        for old, new in zip(held, optimizer.param_groups, strict=True):
            old.clear()
            old.update(new)
        optimizer.param_groups = groups
    for weight, old in slots.items():
        homes.put_back(old, optimizer.state.get(weight, {}))
    for old, group in zip(settings, groups, strict=False):
        homes.put_back(old, group)
    if "state" in saved and "param_groups" in saved:
        _undo_rounding(optimizer, saved)


def _with_ranges(saved: dict[str, Any]) -> dict[str, Any]:
    """load_state_dict searches the groups' lists of numbers for each slot, in a time that grows
    with the square of their length. It finds a number in a range at once."""
    groups, first = [], 0
    for group in saved["param_groups"]:
        numbers = range(first, first := first + len(group["params"]))
        groups.append(group | {"params": numbers} if group["params"] == [*numbers] else group)
    return saved | {"param_groups": groups}


def _undo_rounding(optimizer: Any, saved: dict[str, Any]) -> None:
    """Loading gives each slot its weight's type, which rounds float32 moments of bf16 weights."""
    for saved_group, group in zip(saved["param_groups"], optimizer.param_groups, strict=True):
        for number, parameter in zip(saved_group["params"], group["params"], strict=True):
            for name, value in saved["state"].get(number, {}).items():
                slots = optimizer.state[parameter]
                if torch.is_tensor(value) and slots[name].dtype != value.dtype:
                    slots[name] = value.to(slots[name].device)


class _Homes:
    """The live tensors that have taken the saved values."""

    def __init__(self, weights: list[Any]) -> None:
        self._device = weights[0].device if len({it.device for it in weights}) == 1 else None
        self._taken = {tensors.address_of(it) for it in weights}  # A slot may begin as its weight.
        self._by_saved: dict[int, tuple[Any, Any]] = {}  # The saved tensor keeps its id taken.
        self._filled: set[int] = set()

    def fill(self, saved: Any, live: Any) -> Any:
        """`saved`, with a live tensor in the place of each that one can hold."""
        if isinstance(saved, dict) and isinstance(live, dict):
            saved.update({key: self.fill(it, live.get(key)) for key, it in saved.items()})
            return saved
        if type(saved) in (list, tuple) and type(live) is type(saved) and len(live) == len(saved):
            return type(saved)(map(self.fill, saved, live))
        if isinstance(saved, dict):
            return self.fill(saved, {})
        if not torch.is_tensor(saved) and not _is_unread_tensor(saved):
            return placed(saved)
        if id(saved) not in self._by_saved:
            self._by_saved[id(saved)] = self._home_of(saved, live), saved
        return self._by_saved[id(saved)][0]

    def _home_of(self, saved: Any, live: Any) -> Any:
        is_free = torch.is_tensor(live) and tensors.address_of(live) not in self._taken
        if type(saved) is UnreadArray:
            fits = is_free and tensors.can_take(live, saved.blank()) and saved.fill(live)
            if not fits:
                return self._home_of(saved.new(), live)
        elif is_free and tensors.can_take(live, saved):
            live.detach().copy_(saved)
        else:
            return tensors.placed(saved, self._device)
        self._taken.add(tensors.address_of(live))
        self._filled.add(id(live))
        return live

    def put_back(self, old: dict[str, Any], new: dict[str, Any]) -> None:
        """For what loading has copied or converted."""
        new.update({name: it for name, it in old.items() if name in new and id(it) in self._filled})


def _is_unread_tensor(saved: Any) -> bool:
    return type(saved) is UnreadArray and saved.library.array_type is torch.Tensor


def regroup(optimizer: Any, groups: list[list[Any]]) -> None:
    present = optimizer.param_groups
    for weights in groups[len(present) :] if zero.within(optimizer) else ():
        optimizer.add_param_group({"params": weights})  # It deals them out among the ranks.
    del present[len(groups) :]
    for group, weights in zip(present, groups, strict=False):
        group["params"][:] = weights
    for weights in groups[len(present) :]:
        names = {"param_names": [""] * len(weights)} if "param_names" in present[0] else {}
        present.append({**optimizer.defaults, "params": weights, **names})
    kept = {id(it) for weights in groups for it in weights}
    for weight in [it for it in optimizer.state if torch.is_tensor(it) and id(it) not in kept]:
        del optimizer.state[weight]


def _capture_schedule(scheduler: Any) -> dict[str, Any]:
    """Notes which groups share a function, since the script may have appended one."""
    state, ids = dict(scheduler.state_dict()), [*map(id, scheduler.lr_lambdas)]
    return state | {_FUNCTIONS: Incidental([*map(ids.index, ids)])} if len(ids) > 1 else state


def _restore_schedule(scheduler: Any, saved: dict[str, Any]) -> None:
    functions, firsts = scheduler.lr_lambdas, saved.pop(_FUNCTIONS, [])
    for first in firsts[len(functions) :]:
        if first >= len(functions):
            raise Error("the run has given it a function for an added group, which it now lacks")
        functions.append(functions[first])
    del functions[len(saved.get("lr_lambdas", functions)) :]
    scheduler.load_state_dict(saved)
