"""Shows each loss to those who want to see it before its gradients are taken."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from trainback._base.shadowing import shadowed

_listeners: list[Callable[[Any], None]] = []  # The newest hears first.
_wrapping = contextlib.ExitStack()


def listen(listener: Callable[[Any], None]) -> None:
    if not _listeners:
        _wrapping.enter_context(shadowed(torch.autograd, {"backward": _wrapper()}))
    _listeners.insert(0, listener)


@contextlib.contextmanager
def listening(listener: Callable[[Any], None]) -> Iterator[None]:
    listen(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
        if not _listeners:
            _wrapping.close()


def _wrapper() -> Callable[..., None]:
    plain = torch.autograd.backward

    @functools.wraps(plain)
    def backward(tensors: Any, *args: Any, **kwargs: Any) -> None:
        for listener in (*_listeners,):
            listener(tensors)
        plain(tensors, *args, **kwargs)

    return backward
