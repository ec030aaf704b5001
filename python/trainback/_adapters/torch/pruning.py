"""Gives a model the masks of torch.nn.utils.prune that a snapshot's had."""

from collections.abc import Mapping
from typing import Any

import torch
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
            if start + name in saved and private_api.pruned_parts(start + name)[1] not in saved:
                prune.remove(layer, name)
        for name, _ in list(layer.named_parameters(recurse=False)):
            if all(it in saved for it in private_api.pruned_parts(start + name)):
                prune.identity(layer, name)


def restore(layers: Mapping[str, Any], masked: Mapping[tuple[str, str], Any]) -> None:
    for (prefix, name), value in masked.items():
        if name in pruned_in(layer := layers[prefix]):
            mask = getattr(layer, private_api.pruned_parts(name)[1])
            setattr(layer, name, torch.as_tensor(value).to(mask.device))
