"""Shows a listener the ranks that torch.multiprocessing is to start."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch.multiprocessing

from trainback._interface.spawns import Spawn, SpawnListener


def watch(listener: SpawnListener) -> None:
    plain = torch.multiprocessing.start_processes
    signature = inspect.signature(plain)

    @functools.wraps(plain)
    def start_processes(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments

        def start(target: Callable[..., Any], count: int) -> Any:
            return plain(**given | {"fn": target, "nprocs": count})

        forks = given["start_method"] != "spawn"
        return listener(Spawn(given["fn"], given["args"], given["nprocs"], forks, start))

    holders: list[Any] = [torch.multiprocessing, sys.modules[plain.__module__]]
    for holder in holders:
        holder.start_processes = start_processes
