"""The hash of the weights that each step's journal entry holds."""

import collections
from typing import Any

from trainback import _core
from trainback._interface.arrays import DeviceReader
from trainback._interface.late import Late, when_ready
from trainback._interface.state import WeightSampler
from trainback._state import arrays


def begin(samplers: list[WeightSampler], step: int) -> int | Late[int]:
    """A device gathers the same windows that the host would read, so the hash is the same."""
    sample = _core.hash_sample(samplers, step)
    if isinstance(sample, int):
        return sample
    hashes: list[int] = []
    pieces: dict[DeviceReader, list[Any]] = collections.defaultdict(list)
    places: dict[DeviceReader, list[tuple[int, int]]] = collections.defaultdict(list)
    for piece in sample:
        if not isinstance(piece, int):
            part, start, end = piece
            reader = arrays.reader_of(part)
            assert reader
            pieces[reader].append(part[start:end])
            places[reader].append((len(hashes), end - start))
        hashes.append(piece if isinstance(piece, int) else 0)

    def finish(gathered: list[Any]) -> int:
        for data, its_places in zip(gathered, places.values(), strict=True):
            start = 0
            for at, size in its_places:
                hashes[at] = _core.hash_bytes(data[start : start + size])
                start += size
        return _core.mix(*hashes)

    return when_ready([reader.joined(it) for reader, it in pieces.items()], finish)
