"""How a framework's function that starts ranks with multiprocessing is followed."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# It starts so many processes, each of which calls the function with its number and more.
StartRanks = Callable[[Callable[..., Any], int], Any]


class Spawn(NamedTuple):
    """What the script has asked for."""

    target: Callable[..., Any]
    arguments: Sequence[Any]  # They follow the rank's number.
    ranks: int
    forks: bool  # Or else each process imports the script anew.
    start: StartRanks


SpawnListener = Callable[[Spawn], Any]
