"""Sets the variables of a call that is under way."""

import sys
import types
from typing import Any


def set_variables(frame: types.FrameType, values: dict[str, Any]) -> None:
    frame.f_locals.update(values)
    if sys.version_info < (3, 13) and frame.f_code.co_name != "<module>":
        import ctypes  # Until 3.13, f_locals is a copy that has to be written back.

        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
