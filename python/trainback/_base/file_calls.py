"""For hearing of the script's calls on files before they take effect."""

import functools
import glob
import os
import shlex
from collections.abc import Callable
from typing import Any

PATH = (str, bytes, os.PathLike)


class Before:
    """Calls `before` and then the function. An object, so that no class binds it as a method."""

    def __init__(self, function: Any, before: Callable[..., object]) -> None:
        self._function, self._before = function, before
        functools.update_wrapper(self, function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        after = self._before(*args, **kwargs)
        result = self._function(*args, **kwargs)
        if callable(after):
            after(result)
        return result


def _words_of(command: Any) -> list[str]:
    if not isinstance(command, PATH):
        parts = command if isinstance(command, list | tuple) else ()
        return [os.fsdecode(it) for it in parts if isinstance(it, PATH)]
    words = shlex.shlex(os.fsdecode(command), posix=True, punctuation_chars=True)
    words.whitespace_split = True
    try:
        return list(words)
    except ValueError:  # A quote is left open, and the shell will say so.
        return []


def paths_to_remove(command: Any, cwd: Any) -> list[str]:
    """All that the words of a command such as `rm -rf out` name. It may leave some of them."""
    words = _words_of(command)
    if not any(os.path.basename(it) == "rm" for it in words):
        return []
    patterns = (os.path.join(os.fsdecode(cwd or ""), os.path.expanduser(it)) for it in words)
    return [path for it in patterns for path in glob.glob(it)]
