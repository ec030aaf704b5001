"""Lets a restarted script make a change again that the restore has made already.

The code before an epoch's steps runs again, on objects that are in the middle of that epoch.
PyTorch would refuse to add the same group twice, or to remove the same mask twice.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.utils import parametrize, prune

from trainback._adapters.torch import pruning
from trainback._base.shadowing import shadowed


@contextlib.contextmanager
def allowed(value: Any) -> Iterator[None]:
    """For an optimizer or a model."""
    if isinstance(value, torch.optim.Optimizer):
        with shadowed(value, {"add_param_group": _adding_again(value)}):
            yield
        return
    unmask = _if_present(prune.remove, value, lambda it, name: name in pruning.pruned_in(it))
    undo = _if_present(parametrize.remove_parametrizations, value, parametrize.is_parametrized)
    with shadowed(prune, {"remove": unmask}), shadowed(parametrize, {undo.__name__: undo}):
        yield


def _adding_again(optimizer: Any) -> Callable[[dict[str, Any]], None]:
    """The new group takes the place of those with the same weights."""
    add = optimizer.add_param_group

    def add_param_group(param_group: dict[str, Any]) -> None:
        given = param_group["params"]
        param_group["params"] = weights = [given] if torch.is_tensor(given) else list(given)
        ids = {id(it[1] if isinstance(it, tuple) else it) for it in weights}
        groups = optimizer.param_groups
        groups[1:] = [it for it in groups[1:] if ids.isdisjoint(map(id, it["params"]))]
        add(param_group)

    return add_param_group


def _if_present(remove: Any, model: Any, has: Callable[[Any, Any], bool]) -> Any:
    @functools.wraps(remove)
    def remove_once(module: Any, *args: Any, **kwargs: Any) -> Any:
        name = args[0] if args else kwargs.get("name", kwargs.get("tensor_name"))
        is_done = any(module is it for it in model.modules()) and not has(module, name)
        return module if is_done else remove(module, *args, **kwargs)

    return remove_once
