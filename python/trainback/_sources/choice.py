"""Picks the source for whatever the script iterates over."""

from typing import Any

import numpy as np

from trainback._core import Error
from trainback._frameworks import a_type, is_a
from trainback._notes import note
from trainback._sources.iterated import FastForwarded, SelfSaving
from trainback._sources.listed import Listed
from trainback._sources.source import Source
from trainback._state.objects import has_state_dict

_LOADERS_ITERATOR = "dataloader._BaseDataLoaderIter"


def is_loader(data: object) -> bool:
    return is_a(data, "torch.utils.data", "DataLoader") or is_a(data, "trainback.data", "Pipeline")


def source_for(data: Any, keep_streams: bool) -> Source:
    if type(data) in (list, tuple, range, np.ndarray) or is_a(data, "torch", "Tensor"):
        return Listed(data)
    if is_a(data, "trainback.data", "Pipeline"):
        from trainback._sources.pipeline import PipelineSource

        return PipelineSource(data)
    if is_a(data, "torch.utils.data", "DataLoader"):
        from trainback._torch.loader import loader_source

        return loader_source(data, keep_streams)
    if is_a(data, "tensorflow", "data.Dataset"):
        from trainback._keras.dataset import DatasetSource

        return DatasetSource(data)
    if not hasattr(data, "__iter__") and not hasattr(data, "__getitem__"):
        hint = f"; for a number of steps, give range({data})" if isinstance(data, int) else ""
        raise Error(f"cannot take batches from {a_type(data)}: it is not iterable{hint}")
    if isinstance(data, enumerate) or is_a(data, "torch.utils.data", _LOADERS_ITERATOR):
        note(
            f"steps was given {a_type(data)}, so it cannot see the data within and may not resume "
            "it exactly; give it the data itself, and count with run.step"
        )
    return SelfSaving(data) if has_state_dict(data) else FastForwarded(data, [data])
