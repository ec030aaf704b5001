"""A process group for one rank by itself. Its collectives return at once, with what it put in.

Weights are not sharded there, since nobody could send the other shards.
"""

import functools
import importlib
import inspect
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from trainback._adapters.torch import private_api

BACKEND = "fake"
_SHARDERS = ("fsdp", "tensor.parallel")


def install(rank: int, size: int) -> None:
    if not dist.is_available():
        return
    private_api.register_fake_backend()
    os.environ.setdefault("TORCHELASTIC_RUN_ID", "none")  # So that no library launches more.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    plain_new_group = dist.new_group

    def init_process_group(plain: Callable[..., Any], **_: Any) -> None:
        plain(BACKEND, store=dist.HashStore(), rank=rank, world_size=size)

    def new_group(plain: Callable[..., Any], **given: Any) -> Any:
        return plain(**given | {"backend": BACKEND, "pg_options": None})

    @functools.cache
    def alone_within(_: object) -> Any:
        """A real group of this process, for a wrapper that needs the results of its collectives."""
        return plain_new_group([rank], backend="gloo")

    def replicate(plain: Callable[..., Any], **given: Any) -> None:
        given.pop("device_mesh", None)
        plain(**given | {"process_group": alone_within(dist.group.WORLD)})

    def fully_shard(plain: Callable[..., Any], module: Any, mesh: Any = None, **given: Any) -> Any:
        """The module still gets its class and its policy for mixed precision."""
        default = "cuda" if torch.cuda.is_available() else "cpu"
        device = default if mesh is None else mesh.device_type
        if type(given.get("reshard_after_forward")) is int:
            given["reshard_after_forward"] = True
        return plain(module, mesh=_mesh_of(alone_within(dist.group.WORLD), device), **given)

    fsdp, parallel = (importlib.import_module(f"torch.distributed.{it}") for it in _SHARDERS)
    holders = [dist, dist.distributed_c10d, dist.device_mesh]
    _replace(holders, "init_process_group", init_process_group)
    _replace(holders, "new_group", new_group)
    _replace(holders, "broadcast_object_list", lambda *_, **__: None)
    _replace([DistributedDataParallel], "__init__", replicate)
    _replace([fsdp], "fully_shard", fully_shard)
    _replace([parallel], "parallelize_module", lambda _, module, **__: module)


@functools.cache
def _mesh_of(group: Any, device: str) -> Any:
    return dist.device_mesh.DeviceMesh.from_group(group, device)


def _replace(holders: list[Any], name: str, substitute: Callable[..., Any]) -> None:
    """`substitute` gets the function, and its arguments by name. A fork is a real rank."""
    if (plain := getattr(holders[0], name, None)) is None:
        return
    process, signature = os.getpid(), inspect.signature(plain)

    @functools.wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Any:
        if os.getpid() != process:
            return plain(*args, **kwargs)
        return substitute(plain, **signature.bind(*args, **kwargs).arguments)

    for holder in (it for it in holders if getattr(it, name, None) is plain):
        setattr(holder, name, call)
