"""Every private name of JAX that trainback uses."""

from collections.abc import Callable
from typing import Any

from trainback._interface.private_names import PrivateNames

_names = PrivateNames("jax")
_attribute, _member = _names.attribute, _names.member

has_started = _member("jax._src.xla_bridge", "backends_are_initialized")
is_outside_traces = _member("jax._src.core", "trace_state_clean")
eager_trace_class = _member("jax._src.core", "EvalTrace", type)
run_primitive = _attribute("process_primitive", Callable)
_convert = _member("jax._src.lax.lax", "_convert_element_type")
_source_info = _member("jax._src.source_info_util", "current")


def weakly_typed(array: Any) -> Any:
    return _convert()(array, array.dtype, weak_type=True)


def place_of_operation() -> tuple[list[tuple[str, int]], bool]:
    """The files and lines that ask for it, the innermost first, and whether it is part of a
    backward pass. There, the lines are those of the forward operation."""
    info = _source_info()()
    frames = _attribute("traceback.frames", list)(info)
    is_backward = "transpose" in str(_attribute("name_stack")(info))
    return [(it.file_name, it.line_num) for it in frames], is_backward
