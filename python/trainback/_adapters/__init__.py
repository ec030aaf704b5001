"""All that knows a framework, in a folder for each.

A folder's __init__.py declares its FRAMEWORK and imports nothing of it. The rest of the folder is
imported only once the script has imported the framework itself.
"""

import contextlib
import importlib
import pkgutil
import sys
from collections.abc import Iterator

from trainback._adapters.savers import SAVERS
from trainback._base.importing import AroundImport
from trainback._interface import registry


def register_all() -> None:
    registry.savers[:] = SAVERS
    for folder in (it for it in pkgutil.iter_modules(__path__) if it.ispkg):
        registry.register(importlib.import_module(f"{__name__}.{folder.name}").FRAMEWORK)
    early = {it.name for it in registry.frameworks() if it.loads_early}
    for name in early.intersection(registry.imported()):
        with _loading_adapter(name):
            early.remove(name)
    sys.meta_path.insert(0, AroundImport(early, _loading_adapter))


@contextlib.contextmanager
def _loading_adapter(name: str) -> Iterator[None]:
    yield
    with contextlib.suppress(Exception):  # The script may never record. If it does, it raises then.
        registry.adapter_named(name)
