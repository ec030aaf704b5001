"""Shows each operator that a step runs, with its operands and its place.

PyTorch takes other formulas for a few gradients while it is watched like this, so the steps that
are watched are never the ones that are verified.
"""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from trainback import _core
from trainback._adapters.torch import private_api
from trainback._adapters.torch.memory import tensor_bytes
from trainback._adapters.torch.probes import compiler
from trainback._adapters.torch.probes.operator_places import Place, Places

# A collective's result arrives later, and the profiler's is a handle.
_UNWATCHED = re.compile(r"c10d|profiler")
# These take no values from their first argument.
_IGNORES_FIRST = re.compile(
    r"\w+_like|new_\w+|(.foreach_)?(copy|fill|zero)_"
    r"|(bernoulli|cauchy|exponential|geometric|log_normal|normal|random|uniform)_"
)
_LEAVES_UNWRITTEN = re.compile(r"(new_)?empty(_like|_strided|_permuted)?")
# Their later results are scratch space, of which parts stay unwritten.
_HAS_SCRATCH = re.compile(
    r".?(mkldnn_rnn_layer|(cudnn|miopen)_(rnn|batch_norm)|ctc_loss|embedding_bag(_forward_only)?"
    r"|scaled_dot_product_\w+_attention)"
)

Operands = list[tuple[str, Any]]  # By the names of the arguments. A list's items are "name[i]".


class Call(NamedTuple):
    operator: str
    place: Place
    inputs: Operands  # Tensors and plain values, as they were before the call.
    copied: dict[str, Any]  # The inputs that the call wrote to, for which `inputs` has copies.
    outputs: Operands  # Tensors.
    is_pointwise: bool

    @property
    def name(self) -> str:
        return self.place.name_for(self.operator)

    @property
    def is_in_graph(self) -> bool:
        given = (self.copied.get(name, it) for name, it in self.inputs)
        return torch.is_grad_enabled() and any(getattr(it, "requires_grad", False) for it in given)

    @property
    def leaves_unwritten(self) -> bool:
        return bool(_LEAVES_UNWRITTEN.fullmatch(self.operator))

    def hashes(self) -> tuple[int, int]:
        """Of the inputs and of the outputs. A generator's state is no input."""
        outputs = self.outputs[:1] if _HAS_SCRATCH.fullmatch(self.operator) else self.outputs
        return _hash_of(self.inputs), 0 if self.leaves_unwritten else _hash_of(outputs)


@contextlib.contextmanager
def watched(tracked: Mapping[str, Any], see: Callable[[Call], None]) -> Iterator[None]:
    places, process = Places(tracked), os.getpid()

    def run(operator: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(it.__module__.startswith("torch.distributed.") for it in types):
            return NotImplemented  # A DTensor's comes back as operators on the local tensors.
        if os.getpid() != process or (kind := _kind_of(operator)) is None:
            return operator(*args, **kwargs)
        place = places.find(writes=bool(kind.written))
        if kind.is_view:
            return operator(*args, **kwargs)
        given = dict(zip(kind.arguments, args, strict=False)) | kwargs
        inputs = _operands({k: it for k, it in given.items() if k not in kind.unread})
        written = _operands({k: given[k] for k in kind.written if k in given})
        copied = {k: it for k, it in written if torch.is_tensor(it)}
        inputs = [(k, it.clone() if k in copied else it) for k, it in inputs]
        result = operator(*args, **kwargs)
        made = [(k, it) for k, it in _operands({"result": result}) if torch.is_tensor(it)]
        if not kind.returns_written:
            made += copied.items()
        see(Call(kind.name, place, inputs, copied, made, kind.is_pointwise))
        return result

    compiler.stop_compiling()
    # A device's own thread would number the nodes of a recomputation by itself.
    with torch.autograd.set_multithreading_enabled(False), private_api.running_operators(run):
        yield


class _Kind(NamedTuple):
    name: str
    arguments: list[str]
    unread: set[str]
    written: list[str]
    returns_written: bool
    is_view: bool
    is_pointwise: bool


@functools.cache
def _kind_of(operator: Any) -> _Kind | None:
    if (schema := private_api.schema_of(operator)) is None:
        return None
    library, _, name = schema.name.partition("::")
    if _UNWATCHED.search(library):
        return None
    arguments = [it.name for it in schema.arguments]
    unread = {it.name for it in schema.arguments if it.is_out}
    return _Kind(
        name if library == "aten" else schema.name,
        arguments,
        unread | set(arguments[:1] if _IGNORES_FIRST.fullmatch(name) else ()),
        [it.name for it in schema.arguments if it.alias_info and it.alias_info.is_write],
        any(it.alias_info for it in schema.returns),
        operator.is_view or torch.Tag.inplace_view in operator.tags,
        torch.Tag.pointwise in operator.tags,
    )


def _operands(values: Mapping[str, Any]) -> Operands:
    found: Operands = []
    for name, value in values.items():
        if isinstance(value, list | tuple):
            found += _operands({f"{name}[{at}]": it for at, it in enumerate(value)})
        elif isinstance(value, int | float | complex | str):
            found.append((name, value))
        elif torch.is_tensor(value) and (values_of := dense_values(value)) is not None:
            found.append((name, values_of))
    return found


def dense_values(tensor: Any) -> Any:
    """None if it has none that can be read."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or tensor.is_meta:
        return None
    if tensor.is_sparse:
        return private_api.sparse_values(tensor)()
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        return None
    # Sharded training frees a weight's storage and keeps the tensor.
    is_there = tensor.numel() > 0 and span_of(tensor)[1] <= tensor.untyped_storage().nbytes()
    return tensor if is_there and tensor.data_ptr() else None


def span_of(tensor: Any) -> tuple[int, int]:
    """From its first byte to the one after its last, within its storage."""
    first, size = tensor.storage_offset(), tensor.element_size()
    reach = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return first * size, (first + reach + 1) * size


def _hash_of(operands: Operands) -> int:
    parts = (tensor_bytes(it) if torch.is_tensor(it) else repr(it).encode() for _, it in operands)
    return _core.mix(*map(_core.hash_bytes, parts))
