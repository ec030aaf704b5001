"""The whole state of modules, optimizers and parameters, which is more than their state_dict."""

import itertools
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.parameter import is_lazy
from torch.nn.utils import parametrize

from trainback._adapters.torch import (
    dtensors,
    fsdp,
    loading,
    moves,
    optimizers,
    parametrizations,
    private_api,
    pruning,
    quantized,
    rnn_dropout,
    tensors,
    unsupported,
)
from trainback._base.script import is_library_file
from trainback._base.values import is_a
from trainback._core import Error
from trainback._interface.state import Accessor
from trainback._state.objects import placed, walk
from trainback._state.tree import Incidental
from trainback._state.unread import UnreadArray, in_memory

_OF_EVERY_OPTIMIZER = ("defaults", "param_groups", "state", "step")
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))

# The form that each lazy layer had at first. Taking its sizes is no change that a restore lacks.
_lazy_forms: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def accessor_for(value: object) -> Accessor | None:
    if isinstance(value, torch.nn.parallel.DistributedDataParallel):
        # Under its module's own names, so that a script without the wrapper can go on from it.
        return Accessor(
            lambda it: _capture_module(it.module),
            lambda it, saved: _restore_module(it.module, saved),
            takes_host_arrays=True,
        )
    if isinstance(value, torch.nn.Module):
        return Accessor(_capture_module, _restore_module, takes_host_arrays=True)
    if isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf:
        return Accessor(_capture_parameter, _restore_parameter, takes_host_arrays=True)
    return optimizers.accessor_for(value)


def is_stateless(value: object) -> bool:
    if not isinstance(value, torch.nn.Module) or next(value.parameters(), None) is not None:
        return False
    return not (value.state_dict() or [*value.buffers()] or any(map(_is_metric, value.modules())))


def parts_of(value: object) -> dict[str, Any] | None:
    if not isinstance(value, torch.nn.Module):
        return None
    own = value.named_parameters(recurse=False), value.named_buffers(recurse=False)
    parts = dict(itertools.chain(value.named_children(), *own))
    for name in pruning.pruned_in(value):  # A restore prunes by itself.
        original, mask = private_api.pruned_parts(name)
        parts[name] = parts.pop(original, None)
        parts.pop(mask, None)
    return parts


def structure_of(value: object) -> str | None:
    if not isinstance(value, torch.nn.Module):
        return None
    hooks = (it for each in private_api.hooks_of(value) for it in each.values())
    count = sum(map(_is_scripts, hooks))
    parts = _plain_parts_of(value).items()
    layers = [f"{k} {_form_of(it)}" for k, it in parts if isinstance(it, torch.nn.Module)]
    others = sorted(k for k, it in parts if not isinstance(it, torch.nn.Module))
    return ", ".join([*layers, *others, f"{count} hooks"])


def _plain_parts_of(layer: Any) -> dict[str, Any]:
    """As without the parametrizations that a restore can make, and the last original of each."""
    parts, chains = parts_of(layer) or {}, parametrizations.parametrized_in(layer)
    if chains and parametrizations.can_remake(layer):
        del parts["parametrizations"]
        for name, chain in chains.items():
            parts[name] = [*chain.buffers(recurse=False), *chain.parameters(recurse=False)][-1]
    return parts


def _is_scripts(hook: Any) -> bool:
    """Libraries add and remove their own hooks as they go."""
    module = sys.modules.get(str(getattr(getattr(hook, "func", hook), "__module__", "")))
    return not pruning.is_mask(hook) and not is_library_file(
        getattr(module, "__file__", None) or ""
    )


def _form_of(layer: Any) -> str:
    if _lazy_forms and layer in _lazy_forms:
        return _lazy_forms[layer]
    parts = _plain_parts_of(layer).values()
    name = parametrize.type_before_parametrizations(layer).__name__
    if any(map(is_lazy, parts)):
        return _lazy_forms.setdefault(layer, name)
    return f"{name}{sorted(list(it.shape) for it in parts if isinstance(it, torch.nn.Parameter))}"


def attributes_of(value: object) -> dict[str, Any] | None:
    if isinstance(value, torch.utils.data.DataLoader):
        return {name: it for name, it in vars(value).items() if not name.startswith("_")}
    if isinstance(value, torch.nn.Module):
        saved = _OF_EVERY_MODULE.union(pruning.pruned_in(value))
        found = {name: it for name, it in vars(value).items() if name not in saved}
        if next(value.parameters(), None) is None:  # On its own, no accessor saves such a module.
            found["training"] = value.training
    elif isinstance(value, torch.optim.Optimizer | torch.nn.Parameter):
        found = {name: it for name, it in vars(value).items() if name not in _OF_EVERY_OPTIMIZER}
    else:
        return None
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None) or ""
    # A library keeps its caches under private names.
    return {k: it for k, it in found.items() if not (k.startswith("_") and is_library_file(file))}


def modules_in(tracked: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Each with the name under which it, or what holds it, is tracked."""
    parts = [(name, part) for name in sorted(tracked) for part in walk(tracked[name])]
    return [(name, part) for name, part in parts if isinstance(part, torch.nn.Module)]


def _capture_module(module: Any) -> dict[str, Any]:
    parts = list(module.named_modules())
    unsupported.refuse_any_of(it for _, it in parts)
    metrics = {
        prefix: {name: getattr(part, name) for name in _metric_fields(part)}
        for prefix, part in parts
        if _is_metric(part)
    }
    layers = dict(parts)
    rnn_dropout.note_layers(layers.values())
    with quantized.as_they_are(quantized.layers_in(layers)):
        weights = {name: it for name, it in module.state_dict().items() if not is_lazy(it)}
    parameters = list(module.named_parameters())  # Only now, as that call has had FSDP reshard.
    rare = {
        "@moved": moves.capture(layers),
        "@pruned": pruning.capture(layers),
        "@parametrized": parametrizations.capture(layers),
        # Freezing a norm layer turns this off, and thawing turns it on.
        "@tracking": {
            prefix: part.track_running_stats
            for prefix, part in parts
            if type(vars(part).get("track_running_stats")) is bool
        },
    }
    return {
        **weights,
        **{name: Incidental(it) for name, it in rare.items() if it},
        **fsdp.capture(layers),
        "@metrics": metrics,
        "@buffers": {
            f"{prefix}.{name}".lstrip("."): private_api.buffers(part).get(name)
            for prefix, part in parts
            for name in sorted(private_api.non_persistent_buffers(part))
        },
        "@gradients": {name: it.grad for name, it in parameters if it.grad is not None},
        "@evaluating": {name for name, part in parts if not part.training},
        "@frozen": {name for name, it in parameters if not it.requires_grad},
    }


def _is_metric(module: Any) -> bool:
    return is_a(module, "torchmetrics", "Metric")


def _metric_fields(metric: Any) -> list[str]:
    """A torchmetrics Metric leaves its running sums out of its state_dict."""
    private_api.metric_update_count(metric)
    return [*private_api.metric_defaults(metric), private_api.metric_update_count.path]


def _restore_module(module: Any, saved: dict[str, Any]) -> None:
    metrics = placed(saved.pop("@metrics"))
    buffers, gradients = in_memory(saved.pop("@buffers")), saved.pop("@gradients")
    evaluating, frozen = saved.pop("@evaluating"), saved.pop("@frozen")
    pruned, tracking = in_memory(saved.pop("@pruned", {})), saved.pop("@tracking", {})
    unreduced = in_memory(saved.pop(fsdp.NAME, {}))
    if moved := saved.pop("@moved", None):
        moves.restore(dict(module.named_modules()), moved)
    pruning.match(dict(module.named_modules()), saved)
    parametrizations.match(module, in_memory(saved.pop("@parametrized", {})), saved)
    parts = dict(module.named_modules())
    _match_order_and_sizes(parts, saved)
    _load(module, parts, saved)
    pruning.restore(parts, pruned)
    for name, is_tracking in tracking.items():
        parts[name].track_running_stats = is_tracking
    for path, value in buffers.items():
        prefix, _, name = path.rpartition(".")
        _restore_buffer(parts[prefix], name, value)
    for name, part in parts.items():
        part.training = name not in evaluating
        if _is_metric(part) and name in metrics:
            for field in _metric_fields(part):
                setattr(part, field, metrics[name][field])
            private_api.metric_cache.set(part, None)
    for name, parameter in module.named_parameters():
        parameter.requires_grad = name not in frozen
        _set_gradient(parameter, gradients.get(name))
    fsdp.restore(parts, unreduced)


def _match_order_and_sizes(layers: dict[str, Any], saved: dict[str, Any]) -> None:
    """Pruning moves a weight behind the bias, and a sum over parameters() follows their order.
    Buffers may grow, as those of quantization's observers do."""
    places = {name: at for at, name in enumerate(saved)}
    for prefix, layer in layers.items():
        start, own = prefix and f"{prefix}.", private_api.tables_of(layer)[0]
        if not isinstance(own, dict):
            continue
        names = [it for it in own if start + it in places]
        if names != (ordered := sorted(names, key=lambda it: places[start + it])):
            own.update({name: own.pop(name) for name in ordered})
        for name, live in list(private_api.buffers(layer).items()):
            value: Any = saved.get(start + name)
            is_array = torch.is_tensor(value) or type(value) is UnreadArray
            if torch.is_tensor(live) and is_array and _is_resized(live, value):
                live.data = live.new_empty(value.shape)


def _is_resized(live: Any, saved: Any) -> bool:
    is_plain = type(live) is torch.Tensor and live.layout == torch.strided
    return is_plain and live.shape != saved.shape


def _load(module: Any, layers: dict[str, Any], saved: dict[str, Any]) -> None:
    scaled = quantized.layers_in(layers)
    if not scaled:
        direct = loading.DirectLoad(module, saved)
        if direct.is_complete:
            return
        saved.update(
            {k: it.detach() for k, it in direct.loaded.items() if type(saved[k]) is UnreadArray}
        )
    in_memory(saved)
    quantized.match_packing(scaled, saved)
    with quantized.as_they_are(scaled):
        quantized.take_scales(scaled, saved)
        present = module.state_dict()
    for name, value in saved.items():
        live = present.get(name)
        value = saved[name] = dtensors.taken_by(name, live, value)
        if not torch.is_tensor(live) or not torch.is_tensor(value) or name.endswith("extra_state"):
            saved[name] = placed(value)  # The module may keep it, and not copy from it.
        elif live.dtype != value.dtype:  # load_state_dict would convert the type in silence.
            raise Error(f"{name} is {value.dtype} in the snapshot, and {live.dtype} here")
    still_lazy = {name: it for name, it in present.items() if is_lazy(it)}
    module.load_state_dict(private_api.with_versions(still_lazy | saved, like=present))


def _restore_buffer(module: Any, name: str, value: Any) -> None:
    live = private_api.buffers(module).get(name)
    value = dtensors.taken_by(name, live, value)
    if live is None or value is None:
        module.register_buffer(name, placed(value), persistent=False)
    elif (live.shape, live.dtype) != (value.shape, value.dtype) or 0 in live.stride():
        module.register_buffer(name, value.to(live.device), persistent=False)
    else:
        live.detach().copy_(value)


def _set_gradient(parameter: Any, gradient: Any) -> None:
    live = parameter.grad
    if type(gradient) is UnreadArray:
        gradient = gradient.new()
        if live is None and type(parameter) is torch.nn.Parameter and parameter.is_cpu:
            parameter.grad = gradient
            return
    if dtensors.is_involved(parameter, gradient):
        gradient = dtensors.beside(parameter, live, gradient)
        if dtensors.is_dtensor(gradient):
            parameter.grad = gradient
            return
    # A view lies in a bucket of DistributedDataParallel's, which decides that for itself.
    is_own = live is not None and not live.requires_grad and not private_api.is_view(live)()
    if is_own and tensors.can_take(live, gradient):
        live.copy_(gradient)
    else:
        parameter.grad = live = None  # Frees it first.
        parameter.grad = None if gradient is None else gradient.to(parameter.device, copy=True)


def _capture_parameter(parameter: Any) -> dict[str, Any]:
    return {"value": parameter, "gradient": parameter.grad}


def _restore_parameter(parameter: Any, saved: dict[str, Any]) -> None:
    if type(saved["value"]) is not UnreadArray or not saved["value"].fill(parameter):
        value = dtensors.taken_by("it", parameter, in_memory(saved["value"]))
        if (value.shape, value.dtype) != (parameter.shape, parameter.dtype):
            raise Error(f"it is {value.dtype}{list(value.shape)} in the snapshot")
        parameter.detach().copy_(value)
    _set_gradient(parameter, saved["gradient"])
