"""The batches of a step as a state of their own, which stands in for the data.

"batch" is the step's first batch, and "facts" says what it was. "@samples" has the samples of each
of its parts that cannot be cut by rows or cannot be stored. If the state has "@later", that lists
the step's other batches in the same form.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from trainback import _core
from trainback._base.records import Samples
from trainback._core import Error
from trainback._interface.source import Batch
from trainback._sources.batch_objects import packed, unpacked
from trainback._sources.batches import leaves
from trainback._sources.subsets import copy_of, grouped, needs_samples, records_of, samples_of
from trainback._state import tree

LATER = "@later"
_SAMPLES = "@samples"
_MOST_PARTS = 1 << 16
Stored = dict[str, Any]


class KeptBatch(NamedTuple):
    batch: Batch
    facts: dict[str, Any]


def _storable(value: Any) -> Any:
    """Raises Error unless it will come back as it is."""
    tree.encode({"batch": (plain := packed(value))})
    return plain


def _stored_part(part: Batch, with_samples: bool) -> tuple[Any, Any]:
    """Its value and its samples. One of the two may be None."""
    try:
        value = _storable(part.value)
    except Error:
        value = None
    if with_samples and (value is None or needs_samples(part)) and (samples := samples_of(part)):
        try:
            return value, _storable([*samples])
        except Error:
            pass
    return part.value if value is None else value, None


def stored(batch: Batch, facts: dict[str, Any], with_samples: bool) -> Stored:
    parts = [_stored_part(it, with_samples) for it in batch.parts or [batch]]
    values, samples = ([*it] for it in zip(*parts, strict=True))
    if batch.parts:
        sizes = [len(it.records) for it in batch.parts]
        facts = facts | {"sizes": sizes, "length": len(batch.value)}
    return {"batch": values if batch.parts else values[0], "facts": facts, _SAMPLES: samples}


def failing_batch_state(batch: Batch, facts: dict[str, Any], most_bytes: int) -> _core.State | None:
    if sum(getattr(leaf, "nbytes", 0) for _, leaf in leaves(batch.value)) > most_bytes:
        return None
    return tree.encode(stored(batch, facts, with_samples=False))


def holds_later_batches(state: _core.State) -> bool:
    return LATER in tree.SavedState(state).names()


def read_stored(state: _core.State) -> Stored:
    saved = tree.SavedState(state)
    return {name: saved.read(name) for name in saved.names()}


def records_in(batches: list[Stored]) -> _core.Records:
    records = _core.Records([])
    for facts in (it["facts"] for it in batches):
        files, places = facts["files"].split(b"\0"), facts["places"]
        for file, index, offset in zip(files, places[::2], places[1::2], strict=False):
            records.append(file, index, offset)
    return records


def restored(kept: Stored, collate: Callable[[list[Any]], Any] | None) -> KeptBatch:
    """`collate` is the script's own."""
    try:
        facts, records, entry = kept["facts"], records_in([kept]), _core.JournalEntry()
        entry.data, entry.cursor = tuple(facts["hashes"][:2]), facts["hashes"][2]
        values = kept["batch"] if "sizes" in facts else [kept["batch"]]
        sizes, origins, parts = facts.get("sizes", [len(records)]), records.origins(), []
        for value, size, listed in zip(values, sizes, kept.get(_SAMPLES, [None]), strict=True):
            samples = Samples(collate, None if listed is None else [*unpacked(listed)])
            parts.append(Batch(unpacked(value), records_of(origins[:size]), samples=samples))
            origins = origins[size:]
        length = facts.get("length", 1)
        if not 0 < len(parts) <= length <= _MOST_PARTS:
            raise ValueError(f"{len(parts)} batches in a list of {length}")
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise Error(f"the bundle's batch is not well formed: {error!r}") from error
    for part in parts:
        if part.value is None and part.samples and part.samples.kept:
            if collate is None:
                raise Error("the bundle holds samples, and the script's data has no collate_fn")
            part.value = collate(copy_of(part.samples.kept))
    batch = grouped(parts, length) if "sizes" in facts else parts[0]
    batch.records, batch.entry = records, entry
    return KeptBatch(batch, facts)
