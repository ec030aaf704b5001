"""Copies saved weights into the layers that leave loading to PyTorch.

load_state_dict would need all of them in memory at once, and takes a time that grows with the
square of the number of a layer's children.
"""

from typing import Any

import torch

from trainback._adapters.torch import private_api
from trainback._state.unread import UnreadArray

_PLAIN = (torch.Tensor, torch.nn.Parameter)


class DirectLoad:
    def __init__(self, model: Any, saved: dict[str, Any]) -> None:
        self._saved = saved
        self.loaded: dict[str, Any] = {}  # The live tensors that have their values, by name.
        self._is_whole = "load_state_dict" not in vars(model) and (
            type(model).load_state_dict is torch.nn.Module.load_state_dict
        )
        if self._is_whole:
            with torch.no_grad():
                self._load(model, "")

    @property
    def is_complete(self) -> bool:
        """Whether load_state_dict would do nothing more, and would find no fault."""
        return self._is_whole and len(self.loaded) == len(self._saved)

    def _load(self, layer: Any, prefix: str) -> None:
        parameters, layers = private_api.tables_of(layer)
        if not isinstance(parameters, dict) or not private_api.loads_plainly(layer):
            self._is_whole = False
            return
        unsaved = private_api.non_persistent_buffers(layer)
        for name, live in (*parameters.items(), *private_api.buffers(layer).items()):
            if live is None or name in unsaved:
                continue
            if copy_into(live, self._saved.get(prefix + name)):
                self.loaded[prefix + name] = live
            else:
                self._is_whole = False
        for name, inner in layers.items():
            if inner is not None:
                self._load(inner, f"{prefix}{name}.")


def copy_into(live: Any, saved: Any) -> bool:
    """False unless both are plain tensors of the same type and shape."""
    if type(live) not in _PLAIN or live.layout != torch.strided or live.is_meta:
        return False
    if type(saved) is UnreadArray:
        return saved.fill(live) or copy_into(live, saved.new())
    if type(saved) is not torch.Tensor or saved.layout != torch.strided:
        return False
    if is_alike := live.shape == saved.shape and live.dtype == saved.dtype:
        live.copy_(saved)
    return bool(is_alike)
