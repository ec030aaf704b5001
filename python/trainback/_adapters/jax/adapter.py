"""JAX's answers to the questions of the Adapter interface.

Other libraries import JAX unasked. Nothing here starts it, or acts unless the script has.
"""

import functools
import importlib.util
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax

from trainback._adapters.jax import errors, private_api, pytrees
from trainback._adapters.jax.arrays import Arrays
from trainback._adapters.jax.nonfinite import OperationProbe
from trainback._interface.adapter import (
    Adapter,
    NonFiniteProbe,
    Probe,
    ProbeRequest,
    UpdateListener,
)
from trainback._interface.source import Source
from trainback._sources.listed import Listed
from trainback._state import functional

_DIFFERENTIATORS = ("grad", "value_and_grad", "vjp", "jacrev", "jacfwd")
_DETERMINISTIC = "--xla_gpu_deterministic_ops"
_OPTIONS = (
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_enable_x64",
    "jax_threefry_partitionable",
)


class JaxAdapter(Adapter):
    arrays = Arrays()
    is_tree_node = staticmethod(pytrees.is_node)
    branches_of = staticmethod(pytrees.branches_of)
    with_branches = staticmethod(pytrees.with_branches)
    explain = staticmethod(errors.explain)
    _probe: OperationProbe | None = None

    def source_for(self, data: Any, keep_streams: bool) -> Source | None:
        return Listed(data) if isinstance(data, jax.Array) else None

    def describe(self) -> dict[str, str]:
        if not self.has_compiled():
            return {}
        facts = {it.replace("_", " "): str(getattr(jax.config, it, None)) for it in _OPTIONS}
        return facts | {"jax devices": f"{jax.device_count()} of {jax.devices()[0].device_kind}"}

    def seed(self, value: int) -> None:
        """JAX has no global generator. XLA reads its flags once, as it starts."""
        has_plugin = importlib.util.find_spec("jax_plugins") is not None
        flags = os.environ.get("XLA_FLAGS", "")
        if has_plugin and not self.has_compiled() and _DETERMINISTIC not in flags:
            os.environ["XLA_FLAGS"] = f"{flags} {_DETERMINISTIC}=true".strip()

    def is_deterministic(self) -> bool:
        is_on_gpu = self.has_compiled() and jax.default_backend() == "gpu"
        flags = os.environ.get("XLA_FLAGS", "").lower().split()
        return not is_on_gpu or any(_DETERMINISTIC + it in flags for it in ("", "=true", "=1"))

    def watch_updates(self, listener: UpdateListener) -> None:
        def announced(differentiate: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(differentiate)
            def announce_and_differentiate(*args: Any, **kwargs: Any) -> Any:
                listener.differentiates()
                return differentiate(*args, **kwargs)

            return announce_and_differentiate

        for name in _DIFFERENTIATORS:
            setattr(jax, name, announced(getattr(jax, name)))

    def compiler_test(self) -> Callable[[], bool]:
        is_outside_traces = private_api.is_outside_traces()
        return lambda: not is_outside_traces()

    def has_compiled(self) -> bool:
        return bool(private_api.has_started()())

    def stop_compiling(self) -> None:
        if self._probe and not self._probe.is_watching:
            jax.config.update("jax_disable_jit", True)
            self._probe.watch()

    def is_spoiled(self, tracked: Mapping[str, Any]) -> bool:
        found = (it for each in tracked.values() for it in functional.arrays_in(each))
        return functional.count_spoiled(filter(functional.is_weight, found)) > 0

    def probe(self, tracked: Mapping[str, Any], request: ProbeRequest) -> Probe | None:
        self._probe = OperationProbe(request) if self.has_compiled() else None
        return self._probe

    def nonfinite_probe(self, tracked: Mapping[str, Any]) -> NonFiniteProbe | None:
        return self._probe if self._probe and self._probe.is_watching else None


ADAPTER = JaxAdapter()
