"""Sends a framework's own training call through its integration, once the script imports it."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from trainback._base.importing import when_imported
from trainback._interface import registry
from trainback._interface.trainers import Claim

if TYPE_CHECKING:
    from trainback._run import Run


def watch(claim: "Callable[[], Run | None]") -> None:
    """`claim` gives a Run on the record folder once, unless the script records otherwise."""
    shared = Claim(claim)
    for framework in registry.frameworks():
        for module in framework.trainer_modules:
            when_imported(module, functools.partial(_take_over, framework, module, shared))


def _take_over(framework: registry.Framework, module: str, claim: Claim) -> None:
    importlib.import_module(framework.unasked).take_over_calls(sys.modules[module], claim)
