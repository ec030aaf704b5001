"""Stands in for an object's methods for a while."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any


@contextlib.contextmanager
def shadowed(owner: Any, methods: Mapping[str, Any]) -> Iterator[None]:
    """Writes to the instance's __dict__, since a model's __setattr__ may track what it is given."""
    own = vars(owner)
    earlier = {name: own[name] for name in methods if name in own}
    own.update(methods)
    try:
        yield
    finally:
        for name in methods.keys() - earlier.keys():
            del own[name]
        own.update(earlier)
