"""The records of a pass's batches. They are looked for only when they are asked for."""

import collections
import contextlib
import math
import time
from typing import Any, NamedTuple

import tensorflow as tf

from trainback import _core
from trainback._adapters.tensorflow.data.draws import MAPS
from trainback._adapters.tensorflow.data.drops import Drop, mark_of
from trainback._adapters.tensorflow.data.elements import (
    AtFault,
    Called,
    Element,
    InFile,
    Origin,
    Stacked,
    Unknown,
    Values,
    rows_of,
)
from trainback._adapters.tensorflow.data.order import Elements, Made, Order, TooSlow
from trainback._adapters.tensorflow.data.pipeline import Pipeline
from trainback._adapters.tensorflow.data.private_api import eagerly
from trainback._adapters.tensorflow.data.start import Start
from trainback._base.collector import collector_paused
from trainback._base.messages import note
from trainback._base.records import NO_RECORDS
from trainback._interface.private_names import VersionMismatch

_PATIENCE = 30.0  # Seconds.
_NEAR = 64  # Batches. It is faster to begin again than to make more than these.
_DEAD_ENDS = (Unknown, AtFault, tf.errors.OpError, VersionMismatch, OSError, EOFError, MemoryError)


class Fault(NamedTuple):
    records: _core.Records = NO_RECORDS
    drop: Drop | None = None  # How the pipeline can go on without them.


class Namer:
    def __init__(self, pipeline: Pipeline, start: Start) -> None:
        self._pipeline, self._start = pipeline, start
        self._end = math.inf if pipeline.outline else 0  # The first batch that it cannot name.
        self._batches: Elements | None = None
        self._taken = 0
        self._made = Made()  # For the last batch.

    def give_up(self, number: int) -> None:
        """From that batch on."""
        self._end, self._batches = min(self._end, number), None

    @collector_paused()  # The stand-ins have no cycles.
    def _batch(self, number: int) -> Element | None:
        """None if the pass ends before it."""
        self._made.deadline = time.monotonic() + _PATIENCE
        try:
            if self._batches is None or not 0 <= number - self._taken <= _NEAR:
                graph, self._taken = self._pipeline.graph(self._start.dropped), max(number - 1, 0)
                order = Order(graph, self._made, (self._pipeline, self._start))
                self._batches = order.of(graph.root, self._taken)
            batch = None
            while self._taken <= number:
                self._made.forget()
                batch, self._taken = next(self._batches, None), self._taken + 1
        except TooSlow:
            note(f"finding the records of batch {number} takes too long, so none is named")
            raise
        return batch

    @eagerly()
    def records_of(self, number: int) -> _core.Records:
        """One for each row of that batch, or none."""
        if number < self._end:
            try:
                rows = rows_of(batch) if (batch := self._batch(number)) else []
                return _as_records([max(it, key=_has_file) for it in rows] if all(rows) else [])
            except _DEAD_ENDS:
                self.give_up(0)
        return NO_RECORDS

    def fault_of(self, number: int, error: Any) -> Fault:
        """For the error that came in place of that batch. The elements that were made for it are
        made once more, one by one. If none fails, all the batch's records are named."""
        if number >= self._end:
            return Fault()
        culprit = drop = None
        with contextlib.suppress(*_DEAD_ENDS):
            culprit = self._batch(number)
        with contextlib.suppress(*_DEAD_ENDS):
            if "iterator: Iterator::" not in error.message and (found := _unreadable(self._made)):
                culprit = found
            elif fault := _first_fault(self._made, Values(type(error))):
                culprit = fault.element
                drop = self._drop_for(fault)
        origins = (it for row in rows_of(culprit) for it in row) if culprit else ()
        return Fault(_as_records(list(dict.fromkeys(origins))), drop)

    def _drop_for(self, fault: AtFault) -> Drop | None:
        """Before the maps that lead up to the failure, since those may draw."""
        graph, element, stage = self._pipeline.outline, fault.element, fault.maker.stage
        if graph is None or stage is None or stage.name not in graph.nodes:
            return None
        stage = graph.nodes[stage.name]
        while (source := graph.input(stage, 0)).op in (*MAPS, "PrefetchDataset", "OptionsDataset"):
            stage, element = source, element[1] if source.op in MAPS else element
        place = [it.name for it in graph.stages()].index(stage.name)
        return Drop(place, int(mark_of(Values().of(element))))


def _first_fault(made: list[Element], values: Values) -> AtFault | None:
    with contextlib.suppress(*_DEAD_ENDS):
        values.read_ahead(made)
    for element in made:
        try:
            values.of(element)
        except AtFault as fault:
            return _narrowed(fault, values)
        except _DEAD_ENDS:
            continue
    return None


def _narrowed(fault: AtFault, values: Values) -> AtFault:
    """To the first row that fails by itself, if a map after a batch has failed and not all do."""
    maps, (maker, rows) = [fault.maker], fault.element
    while type(maker) is Called:
        maps, (maker, rows) = [maker, *maps], rows
    if type(maker) is not Stacked or type(fault.maker) is not Called:
        return fault

    def fails(row: Element) -> bool:
        element: Element = maker, [row]
        for each in maps:
            element = each, element
        try:
            values.of(element)
        except _DEAD_ENDS as error:
            return type(error) is AtFault
        return False

    bad = list(filter(fails, rows))
    return AtFault(bad[0], maker) if 0 < len(bad) < len(rows) else fault


def _unreadable(made: list[Element]) -> Element | None:
    """The first that a file's reader itself refuses."""
    by_file: dict[InFile, dict[int, Element]] = collections.defaultdict(dict)
    for element in made:
        if type(element[0]) is InFile:
            by_file[element[0]][element[1][0]] = element
    found = [
        records[index]
        for maker, records in by_file.items()
        if (index := maker.file.first_unreadable(min(records), max(records))) is not None
    ]
    return next((it for it in made if any(it is each for each in found)), None)


def _has_file(origin: Origin) -> bool:
    return bool(origin[0])


def _as_records(origins: list[Origin]) -> _core.Records:
    records = _core.Records([])
    for origin in origins:
        records.append(*origin)
    return records
