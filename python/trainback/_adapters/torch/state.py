"""The whole state of modules, optimizers and parameters, which is more than their state_dict."""

import itertools
import sys
from collections.abc import Mapping
from typing import Any

import torch

from trainback._adapters.torch import private_api
from trainback._adapters.torch.tensors import tensor_bytes
from trainback._base.script import is_library_file
from trainback._base.values import is_a
from trainback._core import Error
from trainback._interface.state import Accessor, WeightSampler
from trainback._state.objects import walk

_DEVICE_WINDOW = 64
_OF_EVERY_OPTIMIZER = ("defaults", "param_groups", "state", "step")
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))


def accessor_for(value: object) -> Accessor | None:
    if isinstance(value, torch.nn.parallel.DistributedDataParallel):
        # Under its module's own names, so that a script without the wrapper can go on from it.
        return Accessor(
            lambda it: _capture_module(it.module),
            lambda it, saved: _restore_module(it.module, saved),
        )
    if isinstance(value, torch.nn.Module):
        return Accessor(_capture_module, _restore_module)
    if isinstance(value, torch.optim.Optimizer):
        return Accessor(lambda optimizer: optimizer.state_dict(), _restore_optimizer)
    if isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf:
        return Accessor(lambda it: {"value": it, "gradient": it.grad}, _restore_parameter)
    return None


def is_stateless(value: object) -> bool:
    if not isinstance(value, torch.nn.Module) or next(value.parameters(), None) is not None:
        return False
    return not (value.state_dict() or [*value.buffers()] or any(map(_is_metric, value.modules())))


def parts_of(value: object) -> dict[str, Any] | None:
    if not isinstance(value, torch.nn.Module):
        return None
    own = value.named_parameters(recurse=False), value.named_buffers(recurse=False)
    return dict(itertools.chain(value.named_children(), *own))


def structure_of(value: object) -> str | None:
    parts = parts_of(value)
    if parts is None:
        return None
    hooks = (it for each in private_api.hooks_of(value) for it in each.values())
    count = sum(not _is_a_probes(it) for it in hooks)
    forms = [f"{name} {type(it).__name__}{_shapes_of(it)}" for name, it in parts.items()]
    return ", ".join([*forms, f"{count} hooks"])


def _is_a_probes(hook: Any) -> bool:
    return str(getattr(getattr(hook, "func", hook), "__module__", "")).startswith("trainback.")


def _shapes_of(part: Any) -> list[list[int]]:
    weights = part.parameters(recurse=False) if isinstance(part, torch.nn.Module) else ()
    return [list(it.shape) for it in weights if not torch.nn.parameter.is_lazy(it)]


def attributes_of(value: object) -> dict[str, Any] | None:
    if isinstance(value, torch.utils.data.DataLoader):
        return {name: it for name, it in vars(value).items() if not name.startswith("_")}
    if isinstance(value, torch.nn.Module):
        found = {name: it for name, it in vars(value).items() if name not in _OF_EVERY_MODULE}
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
    parameters = list(module.named_parameters())
    metrics = {
        prefix: {name: getattr(part, name) for name in _metric_fields(part)}
        for prefix, part in parts
        if _is_metric(part)
    }
    return {
        **module.state_dict(),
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
    metrics = saved.pop("@metrics")
    buffers, gradients = saved.pop("@buffers"), saved.pop("@gradients")
    evaluating, frozen = saved.pop("@evaluating"), saved.pop("@frozen")
    present = module.state_dict()
    for name, value in saved.items():
        live = present.get(name)
        # load_state_dict would convert the type in silence.
        if torch.is_tensor(live) and torch.is_tensor(value) and live.dtype != value.dtype:
            raise Error(f"{name} is {value.dtype} in the snapshot, and {live.dtype} here")
    module.load_state_dict(private_api.with_versions(saved, like=present))

    parts = dict(module.named_modules())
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
        parameter.requires_grad_(name not in frozen)
        _set_gradient(parameter, gradients.get(name))


def _restore_buffer(module: Any, name: str, value: Any) -> None:
    live = private_api.buffers(module).get(name)
    if live is None or value is None:
        module.register_buffer(name, value, persistent=False)
    elif (live.shape, live.dtype) != (value.shape, value.dtype) or 0 in live.stride():
        module.register_buffer(name, value.to(live.device), persistent=False)
    else:
        live.detach().copy_(value)


def _set_gradient(parameter: Any, gradient: Any) -> None:
    parameter.grad = None if gradient is None else gradient.to(parameter.device)


def _restore_parameter(parameter: Any, saved: dict[str, Any]) -> None:
    value = saved["value"]
    if (value.shape, value.dtype) != (parameter.shape, parameter.dtype):
        raise Error(f"it is {value.dtype}{list(value.shape)} in the snapshot")
    parameter.detach().copy_(value)
    _set_gradient(parameter, saved["gradient"])


def _restore_optimizer(optimizer: Any, saved: dict[str, Any]) -> None:
    groups = optimizer.param_groups
    held = list(groups)
    optimizer.load_state_dict(saved)
    if optimizer.param_groups is not groups:  # The script may hold a group, and set its rate.
        for old, new in zip(held, optimizer.param_groups, strict=True):
            old.clear()
            old.update(new)
        optimizer.param_groups = groups
    if "state" not in saved or "param_groups" not in saved:
        return
    # Loading gives every slot its parameter's type, which rounds float32 moments of bf16 weights.
    for saved_group, group in zip(saved["param_groups"], optimizer.param_groups, strict=True):
        for number, parameter in zip(saved_group["params"], group["params"], strict=True):
            for name, value in saved["state"].get(number, {}).items():
                slots = optimizer.state[parameter]
                if torch.is_tensor(value) and slots[name].dtype != value.dtype:
                    slots[name] = value.to(slots[name].device)


def weight_sampler(value: object) -> WeightSampler | None:
    if isinstance(value, torch.nn.Module):
        return WeightViews(list(value.parameters()))
    return WeightViews([value]) if isinstance(value, torch.nn.Parameter) else None


class WeightViews:
    """The bytes of parameters, without a copy where they are on the CPU."""

    def __init__(self, parameters: list[Any]) -> None:
        self._parameters = [it for it in parameters if not it.is_sparse]
        self._addresses: list[int] = []
        self._on_cpu: list[Any] = []
        self._elsewhere: list[Any] = []

    def __call__(self, step: int) -> list[Any]:
        addresses = [*map(torch.Tensor.data_ptr, self._parameters)]
        if addresses != self._addresses:
            self._addresses = addresses
            rows = [_in_memory_order(it.detach()) for it in self._parameters if it.numel() > 0]
            self._on_cpu = [memoryview(tensor_bytes(row)) for row in rows if row.is_cpu]
            self._elsewhere = [row for row in rows if not row.is_cpu]
        if not self._elsewhere:
            return self._on_cpu
        # One small transfer a step.
        row = self._elsewhere[step % len(self._elsewhere)]
        return [*self._on_cpu, tensor_bytes(row[:_DEVICE_WINDOW])]


def _in_memory_order(tensor: Any) -> Any:
    """A flat view. Of a tensor with gaps in its memory, it shows the first element only."""
    ordered = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    return tensor.as_strided((tensor.numel() if ordered.is_contiguous() else 1,), (1,))
