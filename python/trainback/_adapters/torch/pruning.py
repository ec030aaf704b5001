"""Gives a model the masks of torch.nn.utils.prune that a snapshot's had."""

from collections.abc import Mapping
from typing import Any

from torch.nn.utils import prune

from trainback._adapters.torch import private_api


def pruned_in(layer: Any) -> list[str]:
    """The names of its own pruned weights."""
    hooks = private_api.forward_pre_hooks(layer).values()
    return [private_api.pruned_name(it) for it in hooks if is_mask(it)]


def is_mask(hook: Any) -> bool:
    return isinstance(hook, prune.BasePruningMethod)


def capture(layers: Mapping[str, Any]) -> dict[tuple[str, str], Any]:
    """The masked weights of the last forward pass, by which a further pruning would choose."""
    return {
        (prefix, name): getattr(layer, name)
        for prefix, layer in layers.items()
        for name in pruned_in(layer)
    }


def match(layers: Mapping[str, Any], saved: Mapping[str, Any]) -> None:
    """Goes by the keys of a state_dict, where a pruned weight has two in place of its own."""
    for prefix, layer in layers.items():
        start = prefix and f"{prefix}."
        for name in pruned_in(layer):
            if start + name in saved and f"{start}{name}_mask" not in saved:
                prune.remove(layer, name)
        for name, _ in list(layer.named_parameters(recurse=False)):
            if f"{start}{name}_orig" in saved and f"{start}{name}_mask" in saved:
                prune.identity(layer, name)


def restore(layers: Mapping[str, Any], masked: Mapping[tuple[str, str], Any]) -> None:
    for (prefix, name), value in masked.items():
        if name in pruned_in(layers[prefix]):
            layer = layers[prefix]
            setattr(layer, name, value.to(getattr(layer, f"{name}_mask").device))
