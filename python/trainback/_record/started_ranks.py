"""Records the ranks that the script starts itself, as a trainer does that runs it again."""

import functools
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any

from trainback._record.options import OWN_WORDS

_RANKS = ("RANK", "LOCAL_RANK")
_OPTIONS_WITH_VALUES = ("-W", "-X")


def follow(variables: Mapping[str, str], claim: Callable[[], bool]) -> None:
    """Gives such a child `variables`, if `claim` agrees."""
    plain = subprocess.Popen.__init__

    @functools.wraps(plain)
    def start(self: Any, args: Any, *rest: Any, **options: Any) -> None:
        environment = options.get("env")
        words = _with_recorder(args) if environment and _is_another_rank(environment) else None
        if environment and words and claim():
            args, options["env"] = words, {**environment, **variables}
        plain(self, args, *rest, **options)

    subprocess.Popen.__init__ = start  # type: ignore[method-assign]


def _is_another_rank(environment: Mapping[str, str]) -> bool:
    differs = (environment.get(it) != os.environ.get(it) for it in (*_RANKS, "MASTER_PORT"))
    return any(it in environment for it in _RANKS) and any(differs)


def _with_recorder(args: Any) -> list[str] | None:
    """None unless it is this Python, with a script or a module."""
    if not isinstance(args, list | tuple) or not args or os.fsdecode(args[0]) != sys.executable:
        return None
    words, at = [*map(os.fsdecode, args)], 1
    while at < len(words) and words[at].startswith("-") and words[at] not in ("-m", "-c", "-"):
        at += 2 if words[at] in _OPTIONS_WITH_VALUES else 1
    if at >= len(words) or words[at] in ("-c", "-") or words[at : at + 2] == OWN_WORDS:
        return None
    return [*words[:at], *OWN_WORDS, *words[at:]]
