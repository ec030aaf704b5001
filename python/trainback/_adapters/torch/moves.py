"""The layers that a script has moved to another device since it built them.

A restart may skip the statement that moved them, such as `model.to(device)` in a function that
trains one epoch. Layers that have not moved stay where the restarted script has put them.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from trainback._adapters.torch import devices

# By model: each layer's device at its first capture. The CPU may be left out.
_first_devices = WeakIdKeyDictionary()


def _device_of(layer: Any) -> str | None:
    own = itertools.chain(layer.parameters(recurse=False), layer.buffers(recurse=False))
    return next((str(it.device) for it in own if not it.is_meta), None)


def capture(layers: Mapping[str, Any]) -> dict[str, str]:
    found = {k: _device_of(it) for k, it in layers.items()} if torch.cuda.is_initialized() else {}
    now = {name: it for name, it in found.items() if it}
    first = _first_devices.setdefault(layers[""], now)
    return {name: it for name, it in now.items() if it != first.get(name, "cpu")}


def restore(layers: Mapping[str, Any], saved: Mapping[str, str]) -> None:
    for name, device in saved.items():  # A layer comes before its parts.
        if name in layers and (device == "cpu" or devices.link_named(device)):
            layers[name].to(device)
