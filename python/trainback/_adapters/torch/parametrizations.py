"""Gives a model the parametrizations of torch.nn.utils.parametrize that a snapshot's had.

One that the script has not registered again is put together from its class's name and its
attributes. No constructor runs, and only the script's own layers and PyTorch's can be named.
"""

import enum
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn.utils import parametrize

from trainback._adapters.torch import private_api, tensors
from trainback._base.script import is_library_file
from trainback._core import Error

_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))
_SCALARS = (type(None), bool, int, float, str, torch.dtype, torch.device)
Description = dict[str, Any]


def parametrized_in(layer: Any) -> Mapping[str, Any]:
    """The list of parametrizations for each name."""
    return dict(layer.parametrizations.items()) if parametrize.is_parametrized(layer) else {}


def can_remake(layer: Any) -> bool:
    """Whether a restore could give a plain layer all of this one's parametrizations."""
    parts = (
        it for chain in parametrized_in(layer).values() for one in chain for it in one.modules()
    )
    return all(map(_can_remake, parts))


def _can_remake(layer: Any) -> bool:
    is_hooked = any(private_api.hooks_of(layer))
    return _may_name(type(layer)) and not is_hooked and all(map(_is_plain, _fields(layer).values()))


def _may_name(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return kind.__module__.startswith("torch.nn.") or not is_library_file(file)


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, torch.Size):
        return all(type(it) in _SCALARS for it in value)
    is_constant = type(value) is torch.Tensor and not value.requires_grad
    return type(value) in _SCALARS or is_constant or _is_choice(value)


def _is_choice(value: Any) -> bool:
    return isinstance(value, enum.Enum) and type(value).__module__.startswith("torch.nn.")


def _fields(layer: Any) -> dict[str, Any]:
    return {name: it for name, it in vars(layer).items() if name not in _OF_EVERY_MODULE}


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def capture(layers: Mapping[str, Any]) -> dict[tuple[str, str], list[Description]]:
    return {
        (prefix, name): [*map(_describe, chain)]
        for prefix, layer in layers.items()
        for name, chain in parametrized_in(layer).items()
    }


def _describe(layer: Any) -> Description:
    found: Description = {"class": _name_of(type(layer))}
    if all(map(_can_remake, layer.modules())):
        fields, (parameters, layers) = _fields(layer), private_api.tables_of(layer)
        found["choices"] = {
            name: (_name_of(type(it)), it.name) for name, it in fields.items() if _is_choice(it)
        }
        found["fields"] = {name: it for name, it in fields.items() if not _is_choice(it)}
        found["parameters"], found["buffers"] = dict(parameters), dict(private_api.buffers(layer))
        found["not_persistent"] = set(private_api.non_persistent_buffers(layer))
        found["layers"] = {name: _describe(it) for name, it in layers.items() if it is not None}
    return found


def match(model: Any, described: Mapping[tuple[str, str], list[Description]], saved: Any) -> None:
    """`saved` is the model's state_dict. Registering may draw, and the script's draws must stay."""
    layers = dict(model.named_modules())
    with torch.random.fork_rng(devices=()):
        for prefix, layer in layers.items():
            for name in parametrized_in(layer):
                if (prefix, name) not in described and f"{prefix}.{name}".lstrip(".") in saved:
                    parametrize.remove_parametrizations(layer, name)
        for (prefix, name), chain in described.items():
            if prefix in layers:
                _match_chain(layers[prefix], name, chain, f"{prefix}.{name}".lstrip("."))


def _match_chain(layer: Any, name: str, chain: list[Description], path: str) -> None:
    present = parametrized_in(layer).get(name, [])
    del present[len(chain) :]  # The script has registered once more what was restored already.
    for live, description in zip(present, chain, strict=False):
        if _name_of(type(live)) == description["class"]:
            _set_fields(live, description)
    device = next(iter([*layer.parameters(), *layer.buffers()])).device
    for description in chain[len(present) :]:
        if "fields" not in description:
            kind = description["class"].partition(":")[2]
            raise Error(
                f"the run has parametrized {path} with a {kind}, which a restart cannot make"
            )
        made = _remake(description, device)
        parametrize.register_parametrization(layer, name, made, unsafe=True)


def _remake(description: Description, device: Any) -> Any:
    kind = _class_named(description["class"], torch.nn.Module)
    layer: Any = object.__new__(kind)
    torch.nn.Module.__init__(layer)
    _set_fields(layer, description)
    for name, it in description["parameters"].items():
        weight = None if it is None else torch.nn.Parameter(it.to(device, copy=True), False)
        layer.register_parameter(name, weight)
    for name, it in description["buffers"].items():
        value = None if it is None else it.to(device, copy=True)
        layer.register_buffer(name, value, persistent=name not in description["not_persistent"])
    for name, inner in description["layers"].items():
        layer.add_module(name, _remake(inner, device))
    return layer


def _set_fields(layer: Any, description: Description) -> None:
    own = vars(layer)
    for name, it in description.get("fields", {}).items():
        if name in _OF_EVERY_MODULE:
            raise ValueError(f"{name} is no attribute of a layer's own")
        if tensors.can_take(own.get(name), it):
            own[name].detach().copy_(it)
        elif torch.is_tensor(it) or torch.is_tensor(own.get(name)) or own.get(name, ...) != it:
            own[name] = tensors.placed(it) if torch.is_tensor(it) else it
    for name, (kind, member) in description.get("choices", {}).items():
        own[name] = _class_named(kind, enum.Enum)[member]


def _class_named(name: str, base: type) -> Any:
    found = [it for it in _subclasses(base) if _name_of(it) == name and _may_name(it)]
    if not found:
        raise Error(f"the run has used the class {name}, which the script has not defined")
    return found[-1]


def _subclasses(base: type) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(base)
    for kind in direct:
        yield kind
        yield from _subclasses(kind)
