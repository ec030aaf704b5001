"""The way between a device's memory and the host's. Every CUDA call that moves data is here."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

_POLL_SECONDS = 0.0002


class Link:
    """For any device. Each copy is complete when it returns."""

    def __init__(self, device: Any) -> None:
        self.device, self.name = device, str(device)

    def host_buffer(self, size: int) -> Any:
        return torch.empty(size, dtype=torch.uint8, device="cpu")

    def download(self, source: Any, target: Any) -> None:
        """Into a part of a host buffer."""
        target.copy_(source)

    def upload(self, tensor: Any) -> Any:
        return tensor.to(self.device)

    def mark(self) -> Callable[[], bool]:
        """A function that tells whether all that has been asked of the device so far is done."""
        return lambda: True

    def wait(self, is_done: Callable[[], bool]) -> None:
        """It polls, since no signal handler runs inside the driver's own wait."""
        while not is_done():
            time.sleep(_POLL_SECONDS)

    def side_stream(self) -> contextlib.AbstractContextManager[None]:
        """Work within it follows what the script has asked for so far."""
        return contextlib.nullcontext()

    def note_stream(self) -> None:
        """Call as the script trains."""

    def in_step_order(self) -> contextlib.AbstractContextManager[None]:
        """Work within it comes between two steps, on whichever stream those run."""
        return contextlib.nullcontext()

    def finish_work(self) -> None:
        """Waits for every stream."""


class _Cuda(Link):
    _training_stream: Any = None

    def host_buffer(self, size: int) -> Any:
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def download(self, source: Any, target: Any) -> None:
        target.copy_(source, non_blocking=True)

    def mark(self) -> Callable[[], bool]:
        query: Callable[[], bool] = torch.cuda.current_stream(self.device).record_event().query
        return query

    @functools.cached_property
    def _stream(self) -> Any:
        return torch.cuda.Stream(self.device)

    @contextlib.contextmanager
    def side_stream(self) -> Iterator[None]:
        self._stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self._stream):
            yield

    def note_stream(self) -> None:
        self._training_stream = torch.cuda.current_stream(self.device)

    @contextlib.contextmanager
    def in_step_order(self) -> Iterator[None]:
        current, training = torch.cuda.current_stream(self.device), self._training_stream
        if training is None or training == current:
            yield
            return
        current.wait_stream(training)
        yield
        training.wait_stream(current)

    def finish_work(self) -> None:
        self.wait(self.mark())  # A collective that hangs does so here, where signals are handled.
        torch.cuda.synchronize(self.device)


_links: dict[Any, Link] = {}


def _link(device: Any) -> Link:
    if device not in _links:
        _links[device] = _Cuda(device) if device.type == "cuda" else Link(device)
    return _links[device]


def finish_work() -> None:
    for link in _links.values():
        link.finish_work()


def fault() -> str | None:
    """The error of a kernel that has failed. The device then raises it from every call."""
    try:
        for link in _links.values():
            link.mark()()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


def is_capturing() -> bool:
    """Whether kernels now go into a CUDA graph, and do not run."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def note_backward(loss: Any) -> None:
    if isinstance(loss, torch.Tensor) and (link := link_to(loss)) and not is_capturing():
        link.note_stream()


def link_to(tensor: Any) -> Link | None:
    """None for a tensor on the host."""
    return None if tensor.is_cpu or tensor.is_meta else _link(tensor.device)


def first_in_use(weights: Iterable[Any]) -> str | None:
    """A device that holds one of these, or a GPU that has ever held a tensor."""
    if link := next(filter(None, map(link_to, weights)), None):
        return link.name
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    return next((f"cuda:{it}" for it in gpus if torch.cuda.max_memory_allocated(it)), None)


def link_named(name: str) -> Link | None:
    """None unless it names a GPU that this machine has."""
    device = torch.device(name)
    is_present = device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()
    return _link(device) if is_present else None
