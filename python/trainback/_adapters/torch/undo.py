"""Takes back what a forward and a backward pass do to a model, and sees a NaN before it spreads."""

import collections
import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from trainback._adapters.torch import backward, private_api, writes
from trainback._adapters.torch.state import modules_in
from trainback._interface.state import Undo
from trainback._state.objects import walk
from trainback._state.undo import EntryUndo, is_counter

_LARGEST_BUFFER = 256 << 10  # Bytes. A larger one is mostly a constant, such as a mask.


class ModelUndo(Undo):
    def __init__(self, tracked: Mapping[str, Any]) -> None:
        models = [it for _, it in modules_in(tracked)]
        parts = [part for it in tracked.values() for part in walk(it)]
        self._parameters = [it for model in models for it in model.parameters()]
        weights = self._parameters + [
            it for it in parts if isinstance(it, torch.Tensor) and it.requires_grad
        ]
        self._optimizers = [it for it in parts if isinstance(it, torch.optim.Optimizer)]
        self._loose = [it for it in parts if isinstance(it, torch.Tensor) and not is_counter(it)]
        for optimizer in self._optimizers:
            weights += [it for group in optimizer.param_groups for it in group["params"]]
        self._weights = [
            *{id(it): it for it in weights if it.requires_grad and it.is_leaf}.values()
        ]
        self._layers = [*{id(it): it for model in models for it in model.modules()}.values()]
        self._attributes = EntryUndo()
        for layer in self._layers:
            self._attributes.add(vars(layer), _is_small)
        self._trainable = [it.requires_grad for it in self._parameters]
        groups, copied = collections.defaultdict(list), self._small_buffers()
        for it in copied.values():
            groups[it.device, it.dtype].append(it.data)  # Autograd does not see writes to it.
        self._buffers = [(live, [*map(torch.empty_like, live)]) for live in groups.values()]
        self._addresses = {it.data_ptr() for it in copied.values()}
        self._is_untouched: Callable[[], bool] = lambda: True

    def _small_buffers(self) -> dict[int, Any]:
        """By their ids."""
        found = (it for layer in self._layers for it in private_api.buffers(layer).values())
        return {
            id(it): it
            for it in found
            if type(it) is torch.Tensor and it.layout == torch.strided and not it.is_meta
            if it.is_contiguous() and 0 < it.nbytes <= _LARGEST_BUFFER
        }

    def _tensors(self) -> list[Any]:
        states = (it for each in self._optimizers for it in each.state.values())
        slots = [it for each in states for it in walk(each)]
        found = [*self._weights, *self._loose, *slots]
        for layer in self._layers:
            found += [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]
            # A hook, such as weight_norm's, works out its attribute again before each use.
            if not private_api.forward_pre_hooks(layer):
                found += [it for it in vars(layer).values() if not _is_small(it)]
        return [it for it in found if isinstance(it, torch.Tensor)]

    def note(self) -> None:
        for live, copies in self._buffers:
            private_api.copy_each()(copies, live)
        self._versions = private_api.versions_of(self._weights)
        self._without_gradient = [it for it in self._weights if it.grad is None]
        self._attributes.note()

    def is_whole(self) -> bool:
        return (
            self._versions == private_api.versions_of(self._weights)
            and self._addresses == {it.data_ptr() for it in self._small_buffers().values()}
            and self._trainable == [it.requires_grad for it in self._parameters]
            and self._attributes.is_whole()
            and self._is_untouched()
        )

    @contextlib.contextmanager
    def watching_writes(self) -> Iterator[None]:
        held = [it for layer in self._layers for it in vars(layer).values() if _is_small(it)]
        held = [it for it in held if isinstance(it, torch.Tensor)]  # These may be replaced.
        copied = self._small_buffers().keys() | self._attributes.arrays.ids()
        with writes.watching(lambda: self._tensors() + held, copied) as self._is_untouched:
            yield

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Gradients that were there stay as they are now. Keeping the old ones would take as much
        memory as the weights, and a step that has dropped them does so again."""
        with contextlib.ExitStack() as redo:
            for live, copies in self._buffers:
                redo.callback(private_api.copy_each(), live, [it.clone() for it in live])
                private_api.copy_each()(live, copies)
            for weight in self._without_gradient:
                redo.callback(setattr, weight, "grad", weight.grad)
                weight.grad = None
            redo.enter_context(self._attributes.applied())
            yield


def _is_small(value: Any) -> bool:
    """Whether an attribute can be held through a step that replaces it."""
    if type(value) is torch.Tensor and value.layout == torch.strided:
        return bool(value.nbytes <= _LARGEST_BUFFER)
    return is_counter(value)


def watching_losses(
    is_wanted: Callable[[], bool], on_nonfinite: Callable[[], None]
) -> contextlib.AbstractContextManager[None]:
    """Only on the host, since reading a device's loss here would stall it."""

    def look_at(loss: Any) -> None:
        is_number = is_wanted() and type(loss) is torch.Tensor and loss.is_cpu and loss.dim() == 0
        if is_number and not math.isfinite(abs(loss.item())):
            on_nonfinite()

    return backward.listening(look_at)
