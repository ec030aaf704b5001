"""JAX's arrays and typed keys."""

from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding
from numpy.typing import NDArray

from trainback._adapters.jax import private_api
from trainback._core import Error
from trainback._interface.arrays import ArrayLibrary, Flattened
from trainback._state.arrays import NUMPY


class Arrays(ArrayLibrary):
    """A weak type and a sharding each decide what `jit` compiles, so both come back."""

    name, array_type, is_replaced = "jax", jax.Array, True

    def flatten(self, array: Any) -> Flattened:
        if reason := _obstacle_in(array):
            raise TypeError(reason)
        details: dict[str, Any] = {}
        if _is_key(array):
            details["key"] = str(jax.random.key_impl(array))
            array = jax.random.key_data(array)
        if array.weak_type:
            details["weak"] = True
        if array.committed:
            details["place"] = _place_of(array.sharding)
        flat = NUMPY.flatten(_on_host(array))
        return flat._replace(details=flat.details | details)

    def rebuild(self, stored: Flattened) -> Any:
        details, values = stored.details, NUMPY.rebuild(stored)
        array = jax.device_put(values, _sharding_at(details.get("place")))
        if array.dtype != values.dtype:
            raise Error(
                f"the run has an array of {values.dtype}, and JAX now makes {array.dtype} of it; "
                "turn on jax_enable_x64, as the run did"
            )
        if details.get("weak"):
            array = private_api.weakly_typed(array)
        if "key" in details:
            return jax.random.wrap_key_data(array, impl=str(details["key"]))
        return array

    def hashed_part(self, array: Any) -> Any:
        return _on_host(array)

    def as_floats(self, array: Any) -> NDArray[Any] | None:
        return _on_host(array) if self.holds_floats(array) and self.can_store(array) else None

    def holds_floats(self, array: Any) -> bool:
        return not _is_key(array) and (array.dtype.kind == "f" or "float" in array.dtype.name)

    def take_rows(self, array: Any, rows: list[int]) -> Any:
        return array[np.array(rows, np.int32)]

    def can_store(self, array: Any) -> bool:
        return _obstacle_in(array) is None

    def is_spent(self, array: Any) -> bool:
        return isinstance(array, jax.core.Tracer) or bool(array.is_deleted())


def _is_key(array: Any) -> bool:
    return not isinstance(array.dtype, np.dtype)


def _on_host(array: Any) -> NDArray[Any]:
    """On the CPU it is a view, and JAX donates no buffer while a view of it lives."""
    return np.asarray(jax.random.key_data(array) if _is_key(array) else array, order="C")


def _obstacle_in(array: Any) -> str | None:
    if isinstance(array, jax.core.Tracer):
        return "it is a tracer, which has no values"
    if array.is_deleted():
        return (
            "its buffer has been donated. Give the run each new value, as in "
            "`state = run.track(params=params)` and then `state.params = ...`"
        )
    if not array.is_fully_addressable:
        return "parts of it lie in other processes"
    if len((sharding := array.sharding).device_set) > 1 and type(sharding) is not NamedSharding:
        return f"it has a {type(sharding).__name__}; give it a NamedSharding"
    return None


def _place_of(sharding: Any) -> dict[str, Any]:
    if type(sharding) is not NamedSharding:
        (device,) = sharding.device_set
        return {"platform": device.platform, "devices": [device.id]}
    mesh: Any = sharding.mesh
    return {
        "platform": mesh.devices.flat[0].platform,
        "devices": [it.id for it in mesh.devices.flat],
        "axes": [
            [str(name), size, kind.name]
            for (name, size), kind in zip(mesh.shape.items(), mesh.axis_types, strict=True)
        ],
        "spec": list(sharding.spec),
    }


def _sharding_at(place: dict[str, Any] | None) -> Any:
    if place is None:
        return None
    platform = str(place["platform"])
    try:
        present = {it.id: it for it in jax.devices(platform)}
    except RuntimeError:
        present = {}
    if missing := [it for it in place["devices"] if it not in present]:
        raise Error(
            f"the run has an array on {platform}:{missing[0]}, and JAX has no such device here; "
            "give it the devices that the run had"
        )
    devices = [present[it] for it in place["devices"]]
    if "axes" not in place:
        return devices[0]
    names, sizes, kinds = ([it[at] for it in place["axes"]] for at in range(3))
    types = tuple(jax.sharding.AxisType[it] for it in kinds)
    mesh = jax.sharding.Mesh(np.array(devices).reshape(sizes), tuple(names), axis_types=types)
    spec = (tuple(it) if isinstance(it, list) else it for it in place["spec"])
    return NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))
