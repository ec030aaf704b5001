"""All that knows a framework, in a folder for each.

A folder's __init__.py declares its FRAMEWORK and imports nothing of it. The rest of the folder is
imported only once the script has imported the framework itself.
"""

import importlib
import pkgutil

from trainback._interface import registry


def register_all() -> None:
    for folder in pkgutil.iter_modules(__path__):
        registry.register(importlib.import_module(f"{__name__}.{folder.name}").FRAMEWORK)
