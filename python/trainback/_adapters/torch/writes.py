"""Sees a step write to a tensor or replace it, even if the values stay the same."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

from trainback._adapters.torch import private_api


@contextlib.contextmanager
def watching(
    find: Callable[[], list[Any]], writable: Collection[int]
) -> Iterator[Callable[[], bool]]:
    """Gives a function that tells whether the tensors that `find` lists are untouched. Those with
    an id in `writable` may be written to, but not replaced."""
    tensors = find()
    ids = [*map(id, tensors)]
    guarded = {id(it): it for it in tensors if id(it) not in writable and not it.is_inference()}
    versions = private_api.versions_of([*guarded.values()])
    aliases: list[Any] = []  # What `.data` gives has a version counter of its own.
    assigned: set[int] = set()
    data: Any = torch.Tensor.data

    def get_data(tensor: Any) -> Any:
        alias = data.__get__(tensor)
        if id(tensor) in guarded:
            aliases.append(alias)
        return alias

    def set_data(tensor: Any, value: Any) -> None:
        if value is not tensor:  # Module.to() assigns each to itself.
            assigned.add(id(tensor))
        data.__set__(tensor, value)

    def is_untouched() -> bool:
        return (
            [*map(id, find())] == ids
            and assigned.isdisjoint(ids)
            and private_api.versions_of([*guarded.values()]) == versions
            and not any(private_api.versions_of(aliases))
        )

    torch.Tensor.data = property(get_data, set_data)
    try:
        yield is_untouched
    finally:
        del torch.Tensor.data  # It is inherited.
