"""The 4-bit and 8-bit layers of bitsandbytes. They save their scales beside their weights, and
cannot load them: a 4-bit layer never, and an 8-bit one not after its first forward pass."""

import contextlib
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from trainback._adapters.torch import private_api, tensors
from trainback._adapters.torch.memory import tensor_bytes
from trainback._base.values import is_a
from trainback._core import Error

_PACKED = "packing_format_for_cpu"


def layers_in(layers: Mapping[str, Any]) -> dict[str, Any]:
    found = layers.items() if "bitsandbytes" in sys.modules else ()
    return {prefix: it for prefix, it in found if any(map(_is_quantized, it.parameters(False)))}


def _is_quantized(weight: Any) -> bool:
    return any(is_a(weight, "bitsandbytes.nn", it) for it in ("Params4bit", "Int8Params"))


def _scales_of(layer: Any) -> Any:
    return getattr(getattr(layer, "weight", None), "quant_state", None)


@contextlib.contextmanager
def as_they_are(layers: Mapping[str, Any]) -> Iterator[None]:
    """Some CPUs repack a 4-bit layer for inference. state_dict() would undo that, and round."""
    packed = [it for it in map(_scales_of, layers.values()) if getattr(it, _PACKED, False)]
    for scales in packed:
        setattr(scales, _PACKED, False)
    try:
        yield
    finally:
        for scales in packed:
            setattr(scales, _PACKED, True)


def match_packing(layers: Mapping[str, Any], saved: Mapping[str, Any]) -> None:
    for prefix, layer in layers.items():
        scales, theirs = _scales_of(layer), saved.get(f"{prefix}.weight.absmax".lstrip("."))
        is_packed = getattr(scales, _PACKED, False)
        if scales is not None and theirs is not None and is_packed != (theirs.dim() == 2):
            convert = private_api.unpack_for_cpu() if is_packed else private_api.pack_for_cpu()
            layer.weight.data = convert(layer.weight.data, scales)[0]


def take_scales(layers: Mapping[str, Any], saved: dict[str, Any]) -> None:
    """Restores in place what the layers save beside their parameters, and takes it from `saved`."""
    for prefix, layer in layers.items():
        start, weights = prefix and f"{prefix}.", dict(layer.named_parameters())
        present = {k: it for k, it in layer.state_dict().items() if k not in weights}
        wanted = {name: saved.pop(start + name) for name in present if start + name in saved}
        for name, value in wanted.items():
            if "quant_state" in name:  # It is JSON, and the offset is all that follows the weights.
                offset = json.loads(tensor_bytes(value).tobytes()).get("nested_offset")
                if offset is not None and _scales_of(layer).nested:
                    _scales_of(layer).offset.fill_(offset)
            elif tensors.can_take(present[name], value):
                present[name].copy_(value)
        for name, it in layer.state_dict().items():
            if name in present and not (name in wanted and _have_same_bits(it, wanted[name])):
                raise Error(f"{start}{name} shows that the run's layer was quantized otherwise")


def _have_same_bits(live: Any, saved: Any) -> bool:
    return tensor_bytes(live).tobytes() == tensor_bytes(saved).tobytes()
