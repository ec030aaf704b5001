"""Picks the source for whatever the script iterates over."""

from typing import Any

import numpy as np

from trainback._base.messages import note
from trainback._base.values import a_type
from trainback._core import Error
from trainback._interface import registry
from trainback._interface.source import Source
from trainback._sources.iterated import FastForwarded, StatefulIterable
from trainback._sources.listed import Listed
from trainback._sources.pipeline import Pipeline, PipelineSource
from trainback._sources.trail import Verified, keeper_of


def is_loader(data: object) -> bool:
    """Whether it is a framework's loader, whose position only its Source can save."""
    return any(it.is_loader(data) for it in registry.adapters())


def batches_taken(iterator: object) -> int | None:
    """None unless it is the iterator of a framework's loader."""
    return registry.first_answer(lambda it: it.batches_taken(iterator))


def source_for(data: Any, keep_streams: bool) -> Source:
    if type(data) in (list, tuple, range, np.ndarray):
        return Listed(data)
    if isinstance(data, Pipeline):
        return PipelineSource(data)
    if source := registry.first_answer(lambda it: it.source_for(data, keep_streams)):
        return source
    if not hasattr(data, "__iter__") and not hasattr(data, "__getitem__"):
        hint = f"; for a number of steps, give range({data})" if isinstance(data, int) else ""
        raise Error(f"cannot take batches from {a_type(data)}: it is not iterable{hint}")
    if isinstance(data, enumerate) or batches_taken(data) is not None:
        note(
            f"steps was given {a_type(data)}, so it cannot see the data within and may not resume "
            "it exactly; give it the data itself, and count with run.step"
        )
    if (keeper := keeper_of(data)) is None:
        return FastForwarded(data, [data])
    return Verified(StatefulIterable(data, keeper))
