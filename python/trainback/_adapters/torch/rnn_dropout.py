"""The dropout between the layers of cuDNN's RNNs, which draws from a buffer of its own.

PyTorch keeps one buffer for each GPU. It seeds that by one draw from the GPU's generator, at the
first use after each seeding or setting of the generator. The buffer shows only as an argument of
the operator, so a tiny RNN is called, and stopped just before its kernel would run.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from trainback._adapters.torch import private_api
from trainback._interface.state import GlobalGenerator

_layer_types: set[type] = set()  # Of the RNNs with dropout that have been saved.


def note_layers(layers: Iterable[Any]) -> None:
    for it in layers:
        if isinstance(it, torch.nn.RNNBase) and it.dropout > 0 and it.num_layers > 1:
            _layer_types.add(type(it))


def on_gpu(index: int, generator: Any) -> GlobalGenerator:
    return generator_of(generator, functools.partial(_find_buffer, torch.device("cuda", index)))


def generator_of(generator: Any, find_buffer: Callable[[], Any]) -> GlobalGenerator:
    """It has to be set after `generator`. Its state is None while the buffer awaits its seed."""

    def get() -> Any:
        if not _layer_types or generator.get_offset() == 0:
            return None
        before = generator.get_state()
        buffer = find_buffer()
        if generator.get_state().equal(before):
            return None if buffer is None else buffer.clone()
        generator.set_state(before)  # The call has seeded the buffer, and the next one has to.
        return None

    def set_state(saved: Any) -> None:
        if saved is None:
            return
        offset = generator.get_offset()
        generator.set_offset(offset)
        find_buffer()
        # Setting the generator afterwards would ask for a new seed, so the draw has to end there.
        generator.set_offset(max(0, offset - (generator.get_offset() - offset)))
        if (buffer := find_buffer()) is not None and buffer.shape == saved.shape:
            buffer.copy_(saved)
        else:
            generator.set_offset(offset)

    return GlobalGenerator(get, set_state, fingerprint=lambda: 0)


class _Stopped(Exception):
    pass


def _find_buffer(device: Any) -> Any:
    found = []

    def look(operator: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        if (buffer := private_api.dropout_buffer_among(operator, args)) is not None:
            found.append(buffer)
            raise _Stopped
        return operator(*args, **kwargs)

    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cuda", enabled=False):
        layer = torch.nn.RNN(1, 1, 2, dropout=0.5, device="meta").to_empty(device=device)
        inputs = torch.zeros(1, 1, 1, device=device)
        with contextlib.suppress(_Stopped), private_api.running_operators(look):
            layer(inputs)
    return found[0] if found else None
