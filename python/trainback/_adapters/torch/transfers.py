"""Brings values from a device to the host, without a wait where they can be read later."""

import collections
import functools
import weakref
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
_UNWRITTEN = 0xA5


@functools.cache
def _reader(link: devices.Link) -> "Reader":
    return Reader(link)


def reader_of(tensor: Any) -> "Reader | None":
    link = devices.link_to(tensor)
    return _reader(link) if link else None


class _Landings:
    """Small host buffers for a device to write to. None is ever freed, since PyTorch aborts the
    process if pinned memory is freed after an error on the device."""

    def __init__(self, link: devices.Link) -> None:
        self._link = link
        # By size: each buffer that nobody will read, with the test for its last copy.
        self._spare: dict[int, collections.deque[tuple[Any, Callable[[], bool]]]] = {}
        self._all: list[Any] = []

    def take(self, size: int) -> Any:
        """It has `size` bytes or more."""
        size = 1 << (size - 1).bit_length()
        spare = self._spare.setdefault(size, collections.deque())
        if spare and spare[0][1]():
            return spare.popleft()[0]
        with torch.inference_mode(False):
            self._all.append(self._link.host_buffer(size))
        return self._all[-1]

    def give_back(self, buffer: Any, is_done: Callable[[], bool]) -> None:
        self._spare[buffer.numel()].append((buffer, is_done))


class Reader(DeviceReader):
    def __init__(self, link: devices.Link) -> None:
        self._link, self._landings = link, _Landings(link)

    def _send(self, tensor: Any, convert: Callable[[Any], Any]) -> Late[Any]:
        """`convert` gets a tensor of bytes on the host, which will be used again."""
        link, flat = self._link, flat_bytes(tensor)
        buffer = self._landings.take(flat.numel())
        link.download(flat, target := buffer[: flat.numel()].fill_(_UNWRITTEN))
        is_done = link.mark()

        def has_arrived() -> bool:
            """After an error a device answers no question, but what it had sent is still here."""
            try:
                return is_done()
            except RuntimeError:
                if (tensor_bytes(target) == _UNWRITTEN).all():
                    raise
                return True

        def read() -> Any:
            link.wait(has_arrived)
            return convert(target)

        weakref.finalize(read, self._landings.give_back, buffer, is_done)
        return Late(has_arrived, read)

    def number(self, array: Any) -> Late[float]:
        dtype = array.dtype
        with self._link.in_step_order():
            return self._send(array, lambda it: float(it.view(dtype)))

    def joined(self, pieces: Sequence[Any]) -> Late[NDArray[np.uint8]]:
        with self._link.in_step_order():
            return self._send(torch.cat([*pieces]), lambda it: tensor_bytes(it).copy())

    def digest(self, array: Any, rows: int) -> Late[NDArray[np.uint8]]:
        """Each block of 32-bit words gives the sum of their products with fixed odd keys, modulo
        2**64. A sum of integers has the same bits in any order."""
        words = _words_of(flat_bytes(array).view(rows, -1))
        whole = words.shape[1] // _BLOCK * _BLOCK
        blocks = words[:, :whole].unflatten(1, (whole // _BLOCK, _BLOCK))
        parts = [*blocks.split(max(1, _WORDS_AT_ONCE // (rows * _BLOCK)), 1)] if whole else []
        parts.append(words[:, None, whole:])
        sums = torch.cat([(it * self._keys[: it.shape[2]]).sum(2) for it in parts], 1)
        return self._send(sums, lambda it: tensor_bytes(it).reshape(rows, -1).copy())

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
