"""Finds the cause in an error that each layer on its way has wrapped in a text of its own."""

import re

import keras

from trainback._base.errors import Blame, blame_of

_WRAPPED = re.compile(r"Exception encountered when calling (\S+?)\.?\n\n\x1b\[1m(.*)")


def explain(error: BaseException) -> Blame | None:
    """On TensorFlow, its adapter does this, and also finds the line within a graph."""
    if keras.backend.backend() == "tensorflow" or not (found := _WRAPPED.findall(str(error))):
        return None
    call, cause = found[-1]
    cause = cause.removesuffix("\x1b[0m")
    return blame_of(error)._replace(message=f"{type(error).__name__}: {cause} (in {call})")
