"""Keeps a replay's hooks out of compiled code, whose bits they would change."""

from collections.abc import Callable
from typing import Any

import torch

from trainback._adapters.torch import private_api


def outside_compiled_code(hook: Callable[..., None], *first: Any) -> Callable[..., None]:
    """Binds the hook's first arguments. It does nothing where it is traced, and is not compiled."""
    shielded: list[Callable[..., None]] = []

    def call(*arguments: Any) -> None:
        if torch.compiler.is_compiling():
            return
        if not shielded and private_api.is_compiler_loaded():  # Loading it takes seconds.
            shielded.append(torch.compiler.disable(hook))
        (shielded[0] if shielded else hook)(*first, *arguments)

    return call


def stop_compiling() -> None:
    if private_api.is_compiler_loaded():
        torch.compiler.set_stance("force_eager")
