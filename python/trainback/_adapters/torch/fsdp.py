"""What FSDP2 keeps beside a module's parameters: the gradients that it has yet to reduce."""

import json
from collections.abc import Iterator
from typing import Any

from trainback._adapters.torch import dtensors, private_api, tensors
from trainback._base.values import is_a
from trainback._state.shards import StoredShards
from trainback._state.tree import Incidental

NAME = "@fsdp"


def _is_sharded(layer: Any) -> bool:
    return is_a(layer, "torch.distributed.fsdp", "FSDPModule")


def class_before(layer: Any) -> type:
    """fully_shard gives a layer a new class, whose last base is its own."""
    return type(layer).__bases__[-1] if _is_sharded(layer) else type(layer)


def _groups_in(layers: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, layer in layers.items():
        if _is_sharded(layer):
            for number, group in enumerate(private_api.fsdp_groups(layer)):
                yield f"{name}#{number}", group


def _mesh_of(group: Any) -> list[int]:
    return list(private_api.fsdp_sharded(private_api.fsdp_weights(group)[0]).device_mesh.shape)


def _unreduced(weight: Any) -> Any:
    accumulated = private_api.fsdp_accumulated(weight)
    if accumulated is None and private_api.fsdp_unsharded.exists(weight):
        return private_api.fsdp_unsharded(weight).grad
    return accumulated


def capture(layers: dict[str, Any]) -> dict[str, Any]:
    """To be added to the module's state. Between whole steps, none of it is in the digest."""
    settings: dict[str, Any] = {}
    pending: dict[str, Any] = {}
    for name, group in _groups_in(layers):
        settings[name] = [_mesh_of(group), *(it(group) for it in private_api.fsdp_switches)]
        gradients = dict(enumerate(map(_unreduced, private_api.fsdp_weights(group))))
        parts = gradients | {"scattered": private_api.fsdp_scattered(group)}
        pending |= {f"{name}/{key}": it for key, it in parts.items() if it is not None}
    return {NAME: {"settings": Incidental(json.dumps(settings)), **pending}} if settings else {}


def restore(layers: dict[str, Any], saved: dict[str, Any]) -> None:
    """On another mesh, what has been scattered and not summed over the replicas is dropped."""
    settings = json.loads(saved.get("settings", "{}"))
    for name, group in _groups_in(layers):
        mesh, *switches = settings.get(name, [None])
        for switch, value in zip(private_api.fsdp_switches, switches, strict=False):
            switch.set(group, bool(value))
        scattered = saved.get(f"{name}/scattered") if mesh == _mesh_of(group) else None
        device = private_api.fsdp_device(group)
        private_api.fsdp_scattered.set(group, tensors.placed(scattered, device))
        for number, weight in enumerate(private_api.fsdp_weights(group)):
            gradient = saved.get(f"{name}/{number}")
            if isinstance(gradient, StoredShards):  # Under tensor parallelism.
                gradient = dtensors.beside(private_api.fsdp_sharded(weight), None, gradient)
            if private_api.fsdp_unsharded.exists(weight):
                private_api.fsdp_unsharded(weight).grad = None
            private_api.fsdp_accumulated.set(weight, tensors.placed(gradient, device))
