"""Takes Python's own iterators apart, so that one can be made again at its position."""

import builtins
import gc
import itertools
import types
import warnings
from typing import Any, NamedTuple

from trainback import _core
from trainback._base.values import is_a

RANGE = type(iter(range(0)))
_MAKERS: dict[str, Any] = {
    **{
        name: getattr(builtins, name)
        for name in ("enumerate", "filter", "iter", "map", "reversed", "zip")
    },
    **{
        name: getattr(itertools, name)
        for name in ("chain", "count", "cycle", "islice", "repeat", "zip_longest")
    },
}


class Parts(NamedTuple):
    maker: str
    arguments: list[Any]
    state: list[Any]  # Empty, or what to give to __setstate__.


def unwrapped(iterator: Any) -> Any:
    while isinstance(iterator, _core.Turns):
        iterator = iterator.iterator
    return iterator


def take_apart(iterator: Any) -> Parts | None:
    if type(iterator).__module__ not in ("builtins", "itertools"):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            maker, arguments, *state = iterator.__reduce__()
    except TypeError:  # A generator, and from Python 3.14 on whatever itertools makes.
        return None
    name = getattr(maker, "__name__", "")
    if _MAKERS.get(name) is not maker or (name == "iter" and len(arguments) != 1):
        return None
    return Parts(name, list(arguments), [it for it in state if it is not None])


def put_together(parts: Parts) -> Any:
    iterator = _MAKERS[parts.maker](*parts.arguments[: 1 if parts.maker == "iter" else None])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        for state in parts.state:
            iterator.__setstate__(state)
    return iterator


def rest_of(iterator: Any) -> range:
    """For the iterator of a range."""
    _, (whole,), *taken = iterator.__reduce__()
    rest: range = whole[(taken and taken[0]) or 0 :]
    return rest


def held_by(generator: Any) -> list[Any]:
    """The iterators that a suspended generator is looping over, or has in its variables."""
    held = gc.get_referents(generator)
    held += [
        it for frame in held if type(frame) is types.FrameType for it in gc.get_referents(frame)
    ]
    return list({id(it): it for it in held if hasattr(type(it), "__next__")}.values())


def bar_of(generator: Any) -> Any:
    """The progress bar, if the generator is tqdm's."""
    is_iter = type(generator) is types.GeneratorType and generator.gi_code.co_name == "__iter__"
    bar = generator.gi_frame.f_locals.get("self") if is_iter and generator.gi_frame else None
    return bar if is_a(bar, "tqdm", "tqdm") else None


def move_bar(generator: Any, count: int, inner: Any) -> None:
    """Has tqdm's unstarted generator go on with `inner`, after that many items."""
    bar, stand_in = bar_of(generator), _core.Turns(0, [None])
    iterable, bar.iterable = bar.iterable, stand_in
    bar.n = bar.last_print_n = bar.initial = count
    next(generator)
    bar.iterable, stand_in.iterator = iterable, inner


def remaining(iterator: Any) -> int | None:
    """The items that are left, if the iterator tells."""
    iterator = unwrapped(iterator)
    if hint := getattr(type(iterator), "__length_hint__", None):
        return None if type(iterator) is itertools.repeat else int(hint(iterator))
    inner = held_by(iterator) if type(iterator) in (enumerate, zip) or bar_of(iterator) else []
    return min((it for it in map(remaining, inner) if it is not None), default=None)
