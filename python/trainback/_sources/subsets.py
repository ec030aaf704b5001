"""A batch with only some of its samples. It is cut by rows where it has them, and else collated."""

import contextlib
import copy
import itertools
import pickle
import re
from collections.abc import Sequence
from typing import Any

from trainback import _core
from trainback._base.records import Samples
from trainback._interface.source import Batch
from trainback._sources.batches import is_finite, leaves, nonfinite_rows, only_rows
from trainback._sources.generator_states import GeneratorStates
from trainback._state import arrays

_SCALARS = (type(None), int, float, complex, str, bytes)


class _Kept(list[Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A worker sends it as bytes. Else each array would take a file descriptor."""
        return pickle.loads, (pickle.dumps([*self]),)


def kept_copy(samples: Any) -> list[Any] | None:
    """Call before collating, which may change the samples. None unless they are wanted."""
    if Samples.are_wanted and type(samples) is list:
        with contextlib.suppress(Exception):
            return _Kept(copy_of(samples))
    return None


def copy_of(value: Any) -> Any:
    """A deep copy. Of a view, it copies the values and not the whole array behind them."""
    found = [(leaf, arrays.library_of(leaf)) for _, leaf in leaves(value)]
    return copy.deepcopy(value, {id(it): library.copy(it) for it, library in found if library})


def samples_of(batch: Batch) -> list[Any] | None:
    """Reads them again if they were not kept and that can be done."""
    samples = batch.samples
    if samples is None or samples.collate is None:
        return None
    if samples.kept is None and (dataset := samples.dataset) is not None:
        samples.dataset, read_all = None, getattr(dataset, "__getitems__", None)
        with GeneratorStates({"dataset": dataset}).preserved(), contextlib.suppress(Exception):
            indices = samples.indices
            samples.kept = read_all(indices) if read_all else [dataset[it] for it in indices]
    is_whole = isinstance(samples.kept, list) and len(samples.kept) == len(batch.records)
    return samples.kept if is_whole else None


def _collated(batch: Batch, rows: list[int]) -> Any:
    """None if the samples are not at hand, or do not go together."""
    if (samples := samples_of(batch)) is None:
        return None
    assert batch.samples and batch.samples.collate
    collate = batch.samples.collate
    with GeneratorStates({"collate": collate}).preserved(), contextlib.suppress(Exception):
        return collate(copy_of([samples[row] for row in rows]))
    return None


def _cut(batch: Batch, rows: list[int], collated: Any) -> Any:
    """The batch cut by rows, or None if the collated one shows that they are not its samples."""
    try:
        cut = only_rows(batch.value, rows, len(batch.records))
    except (_core.Error, TypeError):
        return None
    whole, ours, theirs = dict(leaves(batch.value)), dict(leaves(cut)), dict(leaves(collated))
    if ours.keys() != theirs.keys():
        return None
    for path, leaf in ours.items():
        other, was_cut = theirs[path], leaf is not whole.get(path)
        if (library := arrays.library_of(leaf)) is None or library is not arrays.library_of(other):
            is_alike = was_cut or (isinstance(leaf, _SCALARS) and leaf == other)
        elif was_cut:  # The padding may differ.
            is_alike = tuple(leaf.shape)[:1] == tuple(other.shape)[:1]
        else:
            is_alike = tuple(leaf.shape) == tuple(other.shape) and library.equal(leaf, other)
        if not is_alike:
            return None
    return cut


def needs_samples(batch: Batch) -> bool:
    """Whether only its samples can give a part of it."""
    rows = [len(batch.records) - 1]
    if rows[0] < 1 or (collated := _collated(batch, rows)) is None:
        return False
    return _cut(batch, rows, collated) is None


def records_of(origins: Sequence[_core.RecordOrigin]) -> _core.Records:
    records = _core.Records([])
    for origin in origins:
        records.append(origin.file, origin.index, origin.offset)
    return records


def grouped(parts: Sequence[Batch], length: int) -> Batch:
    """A list of `length` batches. A trainer counts its batches to know when to update, so if
    there are too few parts, they come again."""
    again = itertools.islice(itertools.cycle(parts), length - len(parts))
    values = [it.value for it in parts] + [copy_of(it.value) for it in again]
    origins = [origin for it in parts for origin in it.records.origins()]
    return Batch(values, records_of(origins), parts=tuple(parts))


def rows_within(rows: Sequence[int], first: int, batch: Batch) -> list[int]:
    """Those of a step's rows that lie in the batch whose own begin at `first`."""
    return [row - first for row in rows if 0 <= row - first < len(batch.records)]


def narrowed(batch: Batch, rows: list[int]) -> Batch:
    """Raises Error if the batch has neither rows nor samples."""
    origins = batch.records.origins()
    if len(rows) == len(origins):
        return batch
    if batch.parts:
        firsts = itertools.accumulate((len(it.records) for it in batch.parts), initial=0)
        chosen = [
            (it, rows_within(rows, at, it)) for it, at in zip(batch.parts, firsts, strict=False)
        ]
        parts = [narrowed(*it) for it in chosen if it[1]] or [narrowed(*chosen[0])]
        return grouped(parts, len(batch.value))
    records = records_of([origins[row] for row in rows])
    if (collated := _collated(batch, rows)) is None:
        return Batch(only_rows(batch.value, rows, len(origins)), records)
    assert batch.samples and batch.samples.kept
    samples = Samples(batch.samples.collate, [batch.samples.kept[row] for row in rows])
    # Cutting keeps the padding, and whatever the collate function has drawn.
    cut = _cut(batch, rows, collated)
    return Batch(collated if cut is None else cut, records, samples=samples)


def _plainly_has_rows(batch: Batch) -> bool:
    count, found = len(batch.records), leaves(batch.value)
    shapes = [tuple(it.shape) for _, it in found if arrays.library_of(it)]
    return all(not it or (it[0] == count and it[1:2] != (count,)) for it in shapes) and (
        count < 3 or not any(f"[{count - 1}]" in path for path, it in found if hasattr(it, "shape"))
    )


def spoiled_samples(batch: Batch, path: str) -> list[int]:
    """The rows whose samples have put a NaN or an infinity into that part of the batch."""
    count = len(batch.records)
    if count > 1 and not _plainly_has_rows(batch):
        alone = [_collated(batch, [row]) for row in range(count)]
        spoiled = [{at for at, leaf in leaves(it) if not is_finite(leaf)} for it in alone]
        # In a list with an item for each sample, a sample by itself has another place.
        for same in (str, lambda it: re.sub(r"\[\d+\]", "[]", it)):
            if rows := [row for row, it in enumerate(spoiled) if same(path) in map(same, it)]:
                return rows
    return nonfinite_rows(dict(leaves(batch.value)).get(path), count)
