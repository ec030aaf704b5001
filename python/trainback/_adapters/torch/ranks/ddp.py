"""What DistributedDataParallel keeps beside its module.

After its first step it sorts the gradients into new buckets, in the order in which they came. With
three ranks or more, a gradient's index in its bucket decides the order of its sum. A resumed
process therefore has to have the new buckets at once.
"""

import gc
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from trainback._adapters.torch import private_api
from trainback._adapters.torch.state import modules_in
from trainback._base.values import attributes_in, set_attribute
from trainback._core import Error
from trainback._state import generators, objects

_HOOKS = "the state of a communication hook"


def replicas_of(tracked: Mapping[str, Any]) -> list["DdpReplica"]:
    """The wrappers of tracked modules. A script may track a module and not its wrapper."""
    weights = [it for _, module in modules_in(tracked) for it in module.parameters()]
    indices = {id(weight): index for index, weight in enumerate(weights)}
    found = {}
    for it in gc.get_objects():
        if issubclass(type(it), DistributedDataParallel) and hasattr(it, "reducer"):
            known = [indices[id(weight)] for weight in it.parameters() if id(weight) in indices]
            if known:
                found[min(known)] = it
    return [DdpReplica(found[index]) for index in sorted(found)]


def _is_data(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    return bool(objects.is_plain(value) or torch.is_tensor(value) or generators.kind_of(value))


def _data_in(state: Any) -> dict[str, Any]:
    """Of a communication hook's state, such as PowerSGD's errors. Its process group is left out."""
    fields = state if isinstance(state, dict) else attributes_in(state)
    return {name: it for name, it in fields.items() if _is_data(it)}


class DdpReplica:
    def __init__(self, wrapper: Any) -> None:
        if private_api.is_joining(wrapper):
            raise Error(
                "trainback does not support DistributedDataParallel's join(), since its ranks have "
                "to take the same steps; give each as many batches, as DistributedSampler does"
            )
        self._wrapper, self._weights = wrapper, list(wrapper.parameters())
        self._order: list[int] | None = None
        self._views: dict[int, Any] = {}
        self._saved_hooks: list[Any] = []
        if wrapper.static_graph and not private_api.has_rebuilt_buckets(wrapper):
            # A static graph allows no extra backward pass, so every start uses the same order.
            private_api.push_all_rebuilt_params(wrapper)()
            self._rebuild()

    def _rebuild(self) -> None:
        """Rebuilds the buckets now, as the next forward pass would. All ranks take part."""
        if private_api.rebuild_buckets(self._wrapper)():
            private_api.has_rebuilt_buckets.set(self._wrapper, True)

    def _hook_states(self) -> list[Any]:
        return [state for _, state in private_api.communication_hooks(self._wrapper)]

    def capture(self) -> dict[str, Any]:
        self._rebuild()
        if self._order is None and private_api.has_rebuilt_buckets(self._wrapper):
            indices = {id(weight): index for index, weight in enumerate(self._weights)}
            buckets = private_api.gradient_buckets(self._wrapper)()
            self._order = [indices[id(it)] for bucket in buckets for it in bucket.parameters()]
        gradients = [it.grad for it in self._weights if self._wrapper.gradient_as_bucket_view]
        hooks = [_data_in(it) for it in self._hook_states()]
        return {
            **({"hooks": objects.capture(hooks, _HOOKS)} if any(hooks) else {}),
            "order": self._order,
            "sends_buffers_next": self._wrapper.require_forward_param_sync,
            "in_buckets": [
                at
                for at, it in enumerate(gradients)
                if it is not None and private_api.is_view(it)()
            ],
        }

    def restore_before_model(self, saved: dict[str, Any]) -> None:
        """Spoils the gradients, so restore the module afterwards."""
        wrapper, self._saved_hooks = self._wrapper, saved.get("hooks", [])
        wrapper.require_forward_param_sync = saved["sends_buffers_next"]
        order = saved["order"] or (saved["in_buckets"] and self._reduced()) or []
        if not set(order) <= set(range(len(self._weights))):
            raise Error("the run's DistributedDataParallel had other parameters than this one has")
        if order and not wrapper.static_graph:
            self._reduce_zeros([self._weights[at] for at in order])
            if saved["order"]:
                self._rebuild()
            self._views = {at: self._weights[at].grad for at in saved["in_buckets"]}

    def _reduced(self) -> list[int]:
        return [at for at, it in enumerate(self._weights) if it.requires_grad]

    def _reduce_zeros(self, weights: list[Any]) -> None:
        modules = self._wrapper.modules()
        sparse = {id(it.weight) for it in modules if getattr(it, "sparse", False) is True}
        self._wrapper.reducer.prepare_for_forward()
        self._wrapper.reducer.prepare_for_backward(weights)
        for weight in weights:
            weight.grad, zeros = None, torch.zeros_like(weight)
            weight.backward(zeros.to_sparse(1) if id(weight) in sparse else zeros)

    def restore_after_model(self) -> None:
        """A gradient that lies in its bucket is divided by the number of ranks, and any other is
        multiplied by the reciprocal."""
        for at, view in self._views.items():
            self._weights[at].grad = view.copy_(self._weights[at].grad)
        for state, saved in zip(self._hook_states(), self._saved_hooks, strict=False):
            live = _data_in(state)
            restored = objects.Restorer(with_generators=True).restore(dict(live), saved, _HOOKS)
            for name in live.keys() & restored.keys():
                (operator.setitem if isinstance(state, dict) else set_attribute)(
                    state, name, restored[name]
                )
        self._views, self._saved_hooks = {}, []
