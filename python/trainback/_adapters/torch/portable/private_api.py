"""The private names of PyTorch that portable mode uses."""

import ctypes
import functools
from pathlib import Path
from typing import Any

import torch

from trainback._interface.private_names import PrivateNames

_names = PrivateNames("torch")
_member = _names.member

operator_names = _member("torch._C", "_dispatch_get_all_op_names")
has_kernel = _member("torch._C", "_dispatch_has_kernel_for_dispatch_key")
without_autocast = _member("torch._C", "_DisableAutocast")
decompositions = _member("torch._decomp", "decomposition_table", dict)
namespace_class = _member("torch._ops", "_OpNamespace", type)
inductor_class = _member("torch", "_TorchCompileInductorWrapper", type)
allow_script_fusion = _member("torch._C", "_jit_override_can_fuse_on_cpu")
_key_set = _member("torch._C", "DispatchKeySet")
_keys = _member("torch._C", "DispatchKey", type)
_schema = _names.attribute("_schema")

COMPILER = "torch._dynamo"


def key_set(key: str) -> Any:
    return _key_set()(getattr(_keys(), key))


def overload_named(name: str) -> Any:
    """Of a name such as "aten::add.Tensor"."""
    namespace, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), base), overload or "default")


def output_names(overload: Any) -> list[str]:
    return [it.name for it in _schema(overload).arguments if it.is_out]


def functional_form(name: str, base_name: str) -> Any:
    """The overload of `base_name` with the same inputs and no `out`, or None."""

    def inputs_of(overload: Any) -> list[tuple[str, str]]:
        return [(it.name, str(it.type)) for it in _schema(overload).arguments if not it.is_out]

    packet, wanted = getattr(torch.ops.aten, base_name, None), inputs_of(overload_named(name))
    overloads = [getattr(packet, it) for it in packet.overloads()] if packet else []
    return next((it for it in overloads if inputs_of(it) == wanted and not output_names(it)), None)


@functools.cache
def openmp() -> ctypes.CDLL | None:
    """Has the functions of the OpenMP that PyTorch is linked with, if it is."""
    library = ctypes.CDLL(str(Path(torch._C.__file__)))
    return library if hasattr(library, "GOMP_parallel") else None
