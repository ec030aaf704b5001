"""DTensors: which slices of the whole a process holds, and how to fill them again.

Nothing here is a collective. All of it goes through the local tensor.
"""

import gc
import itertools
import math
import sys
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import torch

from trainback._adapters.torch import private_api
from trainback._adapters.torch.memory import dtype_named
from trainback._core import Error
from trainback._interface.arrays import Shards
from trainback._state.shards import StoredShards

_MODULE = "torch.distributed.tensor"
Runs = list[range]  # The indices along one dimension, in the order of the local tensor.


def are_possible() -> bool:
    return _MODULE in sys.modules and bool(torch.distributed.is_initialized())


def is_dtensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get(_MODULE), "DTensor", ()))


def local(tensor: Any) -> Any:
    """The tensor itself, unless it is a DTensor."""
    if type(tensor) in (torch.Tensor, torch.nn.Parameter) or not is_dtensor(tensor):
        return tensor
    held = private_api.local_tensor(tensor)
    return held.wait() if isinstance(held, private_api.pending_tensor_class()) else held


def layout_of(tensor: Any) -> dict[str, Any]:
    """As JSON. It is the same on every rank."""
    return _mesh_of(tensor.device_mesh) | {"placements": [*map(_described, tensor.placements)]}


def _mesh_of(mesh: Any) -> dict[str, Any]:
    return {"mesh": list(mesh.shape), "names": list(mesh.mesh_dim_names or ())}


def _described(placement: Any) -> list[Any]:
    if isinstance(placement, private_api.strided_shard_class()):
        return ["strided", placement.dim, int(placement.split_factor)]
    if placement.is_shard():
        return ["shard", placement.dim]
    if placement.is_replicate():
        return ["replicate"]
    if type(placement) is sys.modules[_MODULE].Partial:
        return ["partial", placement.reduce_op]
    raise TypeError(f"it has the placement {placement}, which trainback does not know")


def _placement(described: Any) -> Any:
    kinds = sys.modules[_MODULE]
    match described:
        case ["strided", int(dim), int(factor)] if 0 < factor <= 1 << 20:
            return private_api.strided_shard_class()(dim, split_factor=factor)
        case ["shard", int(dim)]:
            return kinds.Shard(dim)
        case ["replicate"]:
            return kinds.Replicate()
        case ["partial", str(operation)]:
            return kinds.Partial(operation)
    raise ValueError(f"an unknown placement, {described}")


def _chunk(runs: Runs, count: int, number: int) -> Runs:
    """As torch.chunk() cuts: the last chunks may be short or empty."""
    size = -(-sum(map(len, runs)) // count)
    found, start = [], number * size
    for run in runs:
        found.append(run[max(start, 0) : max(start + size, 0)])
        start -= len(run)
    return [it for it in found if it]


def _indices(
    shape: Sequence[int], mesh: Any, placements: list[list[Any]], as_fsdp: bool = True
) -> list[Runs]:
    """For each dimension. FSDP cuts what tensor parallelism has cut already, and calls that a
    strided shard. With uneven sizes, cutting by such a placement first would give other slices."""
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        raise TypeError("its mesh lacks this rank, as in pipeline parallelism")
    runs, cuts = [[range(size)] for size in shape], []
    for (kind, *rest), count, number in zip(placements, mesh.shape, coordinate, strict=True):
        if kind in ("shard", "strided"):
            cuts.append((rest[0] % len(shape), rest[1] if kind == "strided" else 1, count, number))
    last = []
    for at, (dim, factor, count, number) in enumerate(cuts):
        if as_fsdp and 1 < factor == math.prod(it[2] for it in cuts[at + 1 :] if it[0] == dim):
            last.append((dim, count, number))
        else:
            strides = [_chunk(runs[dim], factor, it) for it in range(factor)]
            runs[dim] = [run for it in strides for run in _chunk(it, count, number)]
    for dim, count, number in reversed(last):
        runs[dim] = _chunk(runs[dim], count, number)
    return runs


def _sizes(indices: list[Runs]) -> list[int]:
    return [sum(map(len, runs)) for runs in indices]


def _slices(tensor: Any) -> Iterator[tuple[list[int], Any]]:
    """The offset in the whole, and a view of the local tensor."""
    held, placements = local(tensor).detach(), [*map(_described, tensor.placements)]
    for as_fsdp in (True, False):
        indices = _indices(tensor.shape, tensor.device_mesh, placements, as_fsdp)
        if _sizes(indices) == list(held.shape) or math.prod(_sizes(indices)) == held.numel() == 0:
            break
    else:
        raise TypeError(f"its local shape {list(held.shape)} does not follow from its placements")
    starts = [zip(runs, itertools.accumulate(map(len, runs), initial=0)) for runs in indices]  # noqa: B905
    for block in itertools.product(*starts) if held.numel() else ():
        view = held[tuple(slice(start, start + len(run)) for run, start in block)]
        yield [run.start for run, _ in block], view


def shards_of(tensor: Any) -> Shards:
    mesh, layout = tensor.device_mesh, layout_of(tensor)
    cuts = zip(mesh.shape, layout["placements"], strict=True)
    holders = math.prod(size for size, (kind, *_) in cuts if kind in ("shard", "strided"))
    is_sole = torch.distributed.is_initialized() and holders == torch.distributed.get_world_size()
    return Shards(list(tensor.shape), local(tensor), [*_slices(tensor)], is_sole, layout)


def identity(tensor: Any) -> Hashable:
    """By the storage and not its data, so that a rank with empty shards sees the same ties."""
    held = local(tensor)
    place = private_api.storage_address(held.untyped_storage()), held.storage_offset()
    return place, held.stride(), tensor.shape, tensor.dtype, tensor.placements


def is_like(live: Any, saved: Any) -> bool:
    """`saved` is a tensor or a StoredShards."""
    dtypes = {str(it.dtype).removeprefix("torch.") for it in (live, saved)}
    return len(dtypes) == 1 and list(live.shape) == list(saved.shape)


def fill(live: Any, saved: Any) -> Any:
    """Gives a DTensor its slices of a whole tensor or of a StoredShards, and returns it."""
    for offset, view in _slices(live):
        if isinstance(saved, StoredShards):
            view.copy_(saved.block(offset, view.shape))
        else:
            view.copy_(saved[tuple(slice(at, at + n) for at, n in zip(offset, view.shape))])  # noqa: B905
    return live


def is_involved(live: Any, saved: Any) -> bool:
    """Whether one of the two is sharded, and the other is a tensor."""
    return isinstance(saved, StoredShards) or (is_dtensor(live) and torch.is_tensor(saved))


def taken_by(name: str, live: Any, saved: Any) -> Any:
    """What to load in place of `saved`. A DTensor is filled at once, so that a device holds no
    second copy."""
    if not is_involved(live, saved):
        return saved
    if not torch.is_tensor(live):
        return saved.assembled()
    if not is_dtensor(live):
        return saved.whole()
    if not is_like(live, saved):
        dtype = str(saved.dtype).removeprefix("torch.")
        raise Error(
            f"{name} is torch.{dtype}{list(saved.shape)} in the snapshot, and "
            f"{live.dtype}{list(live.shape)} here"
        )
    return fill(live, saved)


def beside(weight: Any, live: Any, saved: Any) -> Any:
    """A gradient or an optimizer's slot, laid out to suit its weight. `live` takes it if it can."""
    if not is_dtensor(weight):
        return saved.whole()
    mesh, placements = _layout_beside(weight, saved)
    is_free = is_dtensor(live) and local(live).data_ptr() != local(weight).data_ptr()
    if is_free and is_like(live, saved) and [*map(_described, live.placements)] == placements:
        return fill(live, saved)
    return fill(_empty(saved, mesh, placements, local(weight).device), saved)


def _layout_beside(other: Any, saved: Any) -> tuple[Any, list[list[Any]]]:
    """As it was saved, if the mesh is the same. Else it is cut where `other` is, if it can be."""
    mesh = other.device_mesh
    if isinstance(saved, StoredShards) and (same := _same_mesh(mesh, saved.layout)):
        return same, saved.layout["placements"]

    def followed(placement: list[Any]) -> list[Any]:
        is_cut = placement[0] in ("shard", "strided") and len(saved.shape) == other.dim()
        fits = is_cut and saved.shape[placement[1]] == other.shape[placement[1]]
        return placement if fits else ["replicate"]

    return mesh, [followed(_described(it)) for it in other.placements]


def _same_mesh(mesh: Any, layout: dict[str, Any]) -> Any:
    """The mesh or a part of it, if that is the one of the layout."""
    names = layout.get("names")
    if names and set(names) < set(mesh.mesh_dim_names or ()):
        mesh = mesh[tuple(names)]
    return mesh if _mesh_of(mesh) == {"mesh": layout.get("mesh"), "names": names} else None


def _empty(saved: Any, mesh: Any, placements: list[list[Any]], device: Any) -> Any:
    dtype = saved.dtype if torch.is_tensor(saved) else dtype_named(saved.dtype)
    kinds, whole = [*map(_placement, placements)], torch.empty(saved.shape, device="meta")
    held = torch.empty(_sizes(_indices(saved.shape, mesh, placements)), dtype=dtype, device=device)
    made = sys.modules[_MODULE].DTensor.from_local(
        held, mesh, kinds, run_check=False, shape=whole.shape, stride=whole.stride()
    )
    private_api.local_tensor.set(made, held)  # It has moved one that is offloaded to the host.
    return made


def assembled(saved: StoredShards, like: Any) -> Any:
    """Without a live tensor to go by, it follows the process's other DTensors. If none has its mesh
    or its shape, it is whole and on the host."""
    if torch.is_tensor(like) and list(like.shape) == list(saved.shape):
        return beside(like, None, saved)
    if "DTensors" not in saved.memo:
        found = (it for it in gc.get_objects() if issubclass(type(it), torch.Tensor))
        weights_first = sorted(filter(is_dtensor, found), key=lambda it: not it.requires_grad)
        saved.memo["DTensors"] = weights_first
    others = saved.memo["DTensors"] if saved.layout else []
    alike = [it for it in others if list(it.shape) == list(saved.shape)]
    on_same_mesh = (it for it in (*alike, *others) if _same_mesh(it.device_mesh, saved.layout))
    other = next(itertools.chain(on_same_mesh, alike), None)
    return saved.whole() if other is None else beside(other, None, saved)
