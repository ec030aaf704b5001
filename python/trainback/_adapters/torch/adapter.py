"""PyTorch's answers to the questions of the Adapter interface."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from trainback import _core
from trainback._adapters.torch import (
    backward,
    determinism,
    devices,
    generators,
    optimizers,
    private_api,
    recipes,
    repeated_changes,
    settings,
    state,
    tensors,
    undo,
    updates,
    weights,
)
from trainback._adapters.torch.data import passes
from trainback._adapters.torch.data.loader_parts import persistent_loaders_drawing_nothing
from trainback._adapters.torch.data.loaders import loader_source
from trainback._adapters.torch.probes import compiler, operator_calls
from trainback._adapters.torch.probes.nonfinite import NonFiniteTracer
from trainback._adapters.torch.probes.probe import ModuleProbe
from trainback._adapters.torch.ranks import lone_rank, spawning
from trainback._adapters.torch.ranks.distributed import DefaultGroup
from trainback._base.errors import Blame
from trainback._base.script import line_of
from trainback._interface import portability
from trainback._interface.adapter import (
    Adapter,
    NonFiniteProbe,
    OperatorRequest,
    Probe,
    ProbeRequest,
)
from trainback._interface.group import ProcessGroup
from trainback._interface.source import Source
from trainback._interface.state import GeneratorKind, GlobalGenerator
from trainback._sources.listed import Listed

_THREADS = "torch threads"
_MOST_THREADS = 1024


class TorchAdapter(Adapter):
    arrays = tensors.Tensors()
    encode_value = staticmethod(tensors.encode_value)
    decode_value = staticmethod(tensors.decode_value)
    accessor_for = staticmethod(state.accessor_for)
    is_stateless = staticmethod(state.is_stateless)
    parts_of = staticmethod(state.parts_of)
    structure_of = staticmethod(state.structure_of)
    attributes_of = staticmethod(state.attributes_of)
    recipe_of = staticmethod(recipes.recipe_of)
    make = staticmethod(recipes.make)
    share_memory = staticmethod(recipes.share_memory)
    watch_updates = staticmethod(updates.watch)
    watching_losses = staticmethod(undo.watching_losses)
    undo_for = staticmethod(undo.ModelUndo)
    is_spoiled = staticmethod(updates.is_spoiled)
    take_entropy = staticmethod(generators.take_entropy)
    start_generators = staticmethod(generators.start_cuda)
    finish_work = staticmethod(devices.finish_work)
    weight_sampler = staticmethod(weights.weight_sampler)
    is_deterministic = staticmethod(determinism.is_on)
    regroup = staticmethod(optimizers.regroup)
    repeating_changes = staticmethod(repeated_changes.allowed)
    settings_of = staticmethod(settings.as_built)
    schedule_of = staticmethod(settings.ScheduleReplay.of)
    has_compiled = staticmethod(private_api.has_compiled)
    stop_compiling = staticmethod(compiler.stop_compiling)
    watch_passes = staticmethod(passes.watch)
    pass_of = staticmethod(passes.pass_of)
    between_passes = staticmethod(passes.between_passes)
    watch_spawns = staticmethod(spawning.watch)
    stand_in_for_rank = staticmethod(lone_rank.install)
    shows_operators = True
    _tracer: NonFiniteTracer | None = None

    def is_model(self, value: Any) -> bool:
        return isinstance(value, torch.nn.Module)

    def parameters_of(self, value: Any) -> list[Any] | None:
        return list(value.parameters()) if self.is_model(value) else None

    def layout_of(self, value: Any) -> list[Any] | None:
        if not self.is_model(value):
            return None
        return [(name, id(it)) for name, it in value.named_parameters()]

    def groups_of(self, value: Any) -> list[list[Any]] | None:
        is_optimizer = isinstance(value, torch.optim.Optimizer)
        return [it["params"] for it in value.param_groups] if is_optimizer else None

    def add_group(self, optimizer: Any, weights: list[Any]) -> None:
        optimizer.add_param_group({"params": weights})

    def seed(self, value: int) -> None:
        torch.manual_seed(value)
        determinism.turn_on()

    def generator_kind(self, value: Any) -> GeneratorKind | None:
        return generators.KIND if isinstance(value, torch.Generator) else None

    def data_generators(self) -> dict[str, GlobalGenerator]:
        return {"torch": generators.cpu_generator()}

    def global_generators(self) -> dict[str, GlobalGenerator]:
        return self.data_generators() | generators.cuda_generators()

    def source_for(self, data: Any, keep_streams: bool) -> Source | None:
        if isinstance(data, torch.Tensor):
            return Listed(data)
        return loader_source(data, keep_streams) if self.is_loader(data) else None

    def is_loader(self, value: Any) -> bool:
        return isinstance(value, DataLoader)

    def is_dataset(self, value: Any) -> bool:
        return isinstance(value, Dataset)

    def batches_taken(self, iterator: Any) -> int | None:
        is_loaders = isinstance(iterator, private_api.loader_iterator_class())
        return int(private_api.batches_yielded(iterator)) if is_loaders else None

    def describe(self) -> dict[str, str]:
        facts = {
            _THREADS: str(torch.get_num_threads()),
            "torch deterministic": str(torch.are_deterministic_algorithms_enabled()),
        }
        if torch.cuda.is_initialized():
            facts["gpu"] = torch.cuda.get_device_name()
            facts["torch strictly deterministic"] = str(determinism.is_strict())
            facts["cudnn benchmark"] = str(torch.backends.cudnn.benchmark)
            facts["cudnn deterministic"] = str(torch.backends.cudnn.deterministic)
        return facts

    def imitate(self, recorded: Mapping[str, str]) -> None:
        """The number of threads decides the order of a long sum, unless the run is portable."""
        if portability.process.is_portable:
            return
        count = recorded.get(_THREADS, "")
        plausible = re.fullmatch("[1-9][0-9]{0,3}", count) and int(count) <= _MOST_THREADS
        if plausible and int(count) != torch.get_num_threads():
            torch.set_num_threads(int(count))

    @contextlib.contextmanager
    def while_recording(self, keep_streams: bool) -> Iterator[None]:
        loaders = contextlib.nullcontext() if keep_streams else persistent_loaders_drawing_nothing()
        with loaders, backward.listening(devices.note_backward):
            yield

    def process_group(self) -> ProcessGroup | None:
        dist = torch.distributed
        has_others = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
        return DefaultGroup() if has_others and dist.get_backend() != lone_rank.BACKEND else None

    def compiler_test(self) -> Callable[[], bool] | None:
        return getattr(torch.compiler, "is_dynamo_compiling", None)

    def probe(self, tracked: Mapping[str, Any], request: ProbeRequest) -> Probe:
        return ModuleProbe(tracked, request)

    def watching(
        self, tracked: Mapping[str, Any], request: OperatorRequest
    ) -> contextlib.AbstractContextManager[None]:
        if request.lists_operators:
            return operator_calls.watched(
                tracked, lambda call: request.add_operator(call.name, *call.hashes())
            )
        self._tracer = self._tracer or NonFiniteTracer(tracked, request)
        return operator_calls.watched(tracked, self._tracer.see)

    def nonfinite_probe(self, tracked: Mapping[str, Any]) -> NonFiniteProbe | None:
        return self._tracer

    def explain(self, error: BaseException) -> Blame | None:
        """A failed kernel's error comes from a later call, unless each launch is waited for."""
        if not isinstance(error, RuntimeError) or not (fault := devices.fault()):
            return None
        if os.environ.get("CUDA_LAUNCH_BLOCKING") == "1":
            fault += f", at {line_of(error)}"
        return Blame(where=_core.gpu_kernel, message=fault)

    def device_in_use(self, tracked: Mapping[str, Any]) -> str | None:
        modules = state.modules_in(tracked)
        return devices.first_in_use(it for _, module in modules for it in module.parameters())


ADAPTER = TorchAdapter()
