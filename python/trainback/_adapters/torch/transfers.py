"""Brings values from a device to the host, without a wait where they can be read later."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trainback._adapters.torch import devices
from trainback._adapters.torch.memory import flat_bytes, tensor_bytes
from trainback._interface.arrays import DeviceReader
from trainback._interface.late import Late

_BLOCK = 1 << 13  # Words that share one sum of a digest.
_WORDS_AT_ONCE = 1 << 22  # Their products take 32 MiB of the device's memory.
_STAGE_BYTES = 32 << 20


@functools.cache
def _reader(link: devices.Link) -> "Reader":
    return Reader(link)


def reader_of(tensor: Any) -> "Reader | None":
    link = devices.link_to(tensor)
    return _reader(link) if link else None


class Reader(DeviceReader):
    def __init__(self, link: devices.Link) -> None:
        self._link = link

    def _send(self, tensor: Any, convert: Callable[[Any], Any]) -> Late[Any]:
        """`convert` gets a tensor of bytes on the host."""
        link, flat = self._link, flat_bytes(tensor)
        link.download(flat, target := link.host_buffer(flat.numel()))
        is_done = link.mark()

        def read() -> Any:
            link.wait(is_done)
            return convert(target)

        return Late(is_done, read)

    def number(self, array: Any) -> Late[float]:
        dtype = array.dtype
        with self._link.in_step_order():
            return self._send(array, lambda it: float(it.view(dtype)))

    def joined(self, pieces: Sequence[Any]) -> Late[NDArray[np.uint8]]:
        with self._link.in_step_order():
            return self._send(torch.cat([*pieces]), tensor_bytes)

    def digest(self, array: Any, rows: int) -> Late[NDArray[np.uint8]]:
        """Each block of 32-bit words gives the sum of their products with fixed odd keys, modulo
        2**64. A sum of integers has the same bits in any order."""
        words = _words_of(flat_bytes(array).view(rows, -1))
        whole = words.shape[1] // _BLOCK * _BLOCK
        blocks = words[:, :whole].unflatten(1, (whole // _BLOCK, _BLOCK))
        parts = [*blocks.split(max(1, _WORDS_AT_ONCE // (rows * _BLOCK)), 1)] if whole else []
        parts.append(words[:, None, whole:])
        sums = torch.cat([(it * self._keys[: it.shape[2]]).sum(2) for it in parts], 1)
        return self._send(sums, lambda it: tensor_bytes(it).reshape(rows, -1))

    @functools.cached_property
    def _keys(self) -> Any:
        """Made on the device, since a copy to it would wait."""
        keys = torch.arange(1, _BLOCK + 1, dtype=torch.int64, device=self._link.device)
        for factor in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x369DEA0F31A53F85):
            keys = (keys ^ (keys >> 29)) * factor
        return keys | 1

    @functools.cached_property
    def _stages(self) -> list[Any]:
        with torch.inference_mode(False):
            return [self._link.host_buffer(_STAGE_BYTES) for _ in range(2)]

    def copy(self, pairs: Sequence[tuple[Any, NDArray[np.uint8]]]) -> None:
        """The device fills one stage while the host empties the other."""
        link = self._link
        under_way: list[tuple[Callable[[], bool], list[tuple[Any, Any]]]] = []

        def empty_oldest() -> None:
            is_done, pieces = under_way.pop(0)
            link.wait(is_done)
            for staged, target in pieces:
                target[:] = tensor_bytes(staged)

        with link.side_stream():
            for number, load in enumerate(_loads_of(pairs)):
                if len(under_way) == len(self._stages):
                    empty_oldest()
                stage, pieces = self._stages[number % len(self._stages)], []
                for source, target in load:
                    link.download(source, stage[: target.size])
                    pieces.append((stage[: target.size], target))
                    stage = stage[target.size :]
                under_way.append((link.mark(), pieces))
            while under_way:
                empty_oldest()


def _words_of(table: Any) -> Any:
    if table.shape[1] % 4:
        return table
    return (table.clone() if table.storage_offset() % 4 else table).view(torch.int32)


def _loads_of(pairs: Sequence[tuple[Any, Any]]) -> Iterator[list[tuple[Any, Any]]]:
    """Cuts tensors and their targets into lists of pieces, each of which fits a stage."""
    load, room = [], _STAGE_BYTES
    for tensor, target in pairs:
        source, start = flat_bytes(tensor), 0
        while start < target.size:
            end = min(start + room, target.size)
            load.append((source[start:end], target[start:end]))
            start, room = end, room - (end - start)
            if room == 0:
                yield load
                load, room = [], _STAGE_BYTES
    if load:
        yield load
