"""The engine's input pipeline as NumPy batches, for any framework.

Its position is a small cursor, restored at the same cost at any step. A record that it cannot use
is named with its file, index and offset.
"""

import os
from pathlib import Path

from trainback._sources.pipeline import Pipeline, RecordError

__all__ = ["Pipeline", "RecordError", "from_run_file"]


def from_run_file(path: str | os.PathLike[str], *, validation: bool = False) -> Pipeline:
    """The pipeline of a run file: its `seed`, its `[data]`, and `input` and `target` in `[model]`.

    With `validation`, the files of `[validation]`, with nothing shuffled or random.
    """
    return Pipeline(Path(path).absolute(), validation)
