"""The states of several processes as one.

It is rank 0's state, and under @ranks/R/ those entries of rank R that are not the same as rank 0's.
So replicated weights are stored once, and nothing has to be declared as replicated or not.
"""

from collections.abc import Sequence

import numpy as np

from trainback import _core
from trainback._core import Error

_PREFIX = "@ranks/"
_COUNT = f"{_PREFIX}count"


def joined(first: _core.State, differences: Sequence[_core.State]) -> _core.State:
    """`differences` are those of ranks 1 and up."""
    whole = _core.State()
    for rank, part in enumerate([first, *differences]):
        for path in part.paths():
            whole.take(f"{_PREFIX}{rank}/{path}" if rank else path, part, path)
    whole.lend(_COUNT, "int64", [], np.array(1 + len(differences), np.int64), False)
    return whole


def process_count(whole: _core.State) -> int:
    if _COUNT not in whole.paths():
        return 1
    dtype, shape, data = whole.entry(_COUNT)
    if (dtype, shape) != ("int64", []) or (count := int(data.view(np.int64)[0])) < 1:
        raise Error(f"the snapshot's {_COUNT} is not well formed")
    return count


def state_of_rank(whole: _core.State, rank: int) -> _core.State:
    """A rank that the run did not have gets rank 0's."""
    own, paths = f"{_PREFIX}{rank}/", whole.paths()
    sources = {path: path for path in paths if not path.startswith(_PREFIX)}
    sources |= {path.removeprefix(own): path for path in paths if path.startswith(own)}
    state = _core.State()
    for path, source in sources.items():
        state.take(path, whole, source)
    return state
