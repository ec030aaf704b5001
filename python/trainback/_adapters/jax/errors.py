"""Finds the cause in an error of JAX's, whose text may go on for pages."""

import re
from pathlib import Path

import jax

from trainback._base.errors import Blame, blame_of
from trainback._base.script import is_library_file

_FRAME = re.compile(r'^ *File "(.+)", line (\d+), in (\S+)', re.MULTILINE)
_RAISED = re.compile(r"^[\w.]+: .*", re.MULTILINE)


def explain(error: BaseException) -> Blame | None:
    if not type(error).__module__.startswith("jax") or "\n" not in (text := str(error).strip()):
        return None
    blame, cause, frames = blame_of(error), text.partition("\n")[0], list(_FRAME.finditer(text))
    # The error of a callback comes back as text, and from no line of the script.
    if isinstance(error, jax.errors.JaxRuntimeError) and frames:
        raised = _RAISED.search(text, frames[-1].end())
        own = [it for it in frames if not is_library_file(it[1])][-1:]
        cause = raised[0] if raised else cause
        for file, line, function in (it.groups() for it in own):
            blame = blame._replace(where=f"{Path(file).name}:{line} in {function}")
    return blame._replace(message=f"{type(error).__name__}: {cause}")
