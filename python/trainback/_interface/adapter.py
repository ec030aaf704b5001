"""The one interface between trainback and a framework."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from trainback._base.errors import Blame
from trainback._interface.arrays import ArrayLibrary
from trainback._interface.group import ProcessGroup
from trainback._interface.source import Batch, Source
from trainback._interface.state import (
    Accessor,
    GeneratorKind,
    GlobalGenerator,
    Schedule,
    Setting,
    WeightSampler,
)

Tensors = dict[str, Any]


class ProbeRequest(Protocol):
    """What `replay --watch`, `--break` and `explain` want to see of a step."""

    def wants(self, phase: str) -> bool: ...
    def show(self, phase: str, name: str, inputs: Tensors, outputs: Tensors) -> None: ...


class Probe(Protocol):
    """Shows a ProbeRequest the activations and gradients of the tracked models."""

    def end_step(self) -> None: ...


class NonFiniteProbe(Protocol):
    """Looks into a model during the last steps before a loss that was recorded as not finite."""

    def begin_step(self, step: int, batch: Batch) -> None: ...
    def culprit(self) -> Blame | None: ...


class Adapter:
    """Each default says that the value is not this framework's, or that there is nothing to do."""

    # Values.

    arrays: ArrayLibrary | None = None

    def encode_value(self, value: Any) -> tuple[str, Any] | None:
        """For what is neither plain nor a dense array: one of the framework's `value_kinds`, and
        parts that can be stored."""
        return None

    def decode_value(self, kind: str, parts: Any) -> Any:
        """The parts come from a stranger's file."""
        raise ValueError(f"an unknown kind of value, {kind}")

    # Objects with state.

    def accessor_for(self, value: Any) -> Accessor | None:
        """Only where state_dict() and load_state_dict() are missing, or not enough."""
        return None

    def is_model(self, value: Any) -> bool:
        return False

    def parameters_of(self, value: Any) -> list[Any] | None:
        """Those of a model, if they are arrays of `arrays`."""
        return None

    def weight_sampler(self, value: Any) -> WeightSampler | None:
        return None

    def settings_of(self, live: Any, state: Any) -> dict[str, Setting] | None:
        """By path. `state` is what the object's accessor captured before any restore."""
        return None

    def schedule_of(self, value: Any) -> Schedule | None:
        return None

    # Random generators.

    def seed(self, value: int) -> None:
        """Seeds the global generators, and turns on deterministic kernels."""

    def generator_kind(self, value: Any) -> GeneratorKind | None:
        return None

    def data_generators(self) -> dict[str, GlobalGenerator]:
        """The global generators that a dataset may draw from, to be seeded for each batch."""
        return {}

    def global_generators(self) -> dict[str, GlobalGenerator]:
        """By names that snapshots hold, in the order in which the journal hashes them."""
        return self.data_generators()

    # Data.

    def source_for(self, data: Any, keep_streams: bool) -> Source | None:
        return None

    def is_loader(self, value: Any) -> bool:
        """Whether it is data whose position a Source saves, so that tracking it adds nothing."""
        return False

    def is_dataset(self, value: Any) -> bool:
        """Whether its attributes hold samples."""
        return False

    def batches_taken(self, iterator: Any) -> int | None:
        """For the iterator of a loader."""
        return None

    # The process.

    def describe(self) -> dict[str, str]:
        """The facts that decide the bits, such as thread counts and the device."""
        return {}

    def is_deterministic(self) -> bool:
        """Whether the same machine gives the same bits twice."""
        return True

    def imitate(self, recorded: Mapping[str, str]) -> None:
        """For a replay: takes on what it can of the facts that describe() once gave."""

    def while_recording(self, keep_streams: bool) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def process_group(self) -> ProcessGroup | None:
        """The group that this process is in, if that has more than one."""
        return None

    # Training and debugging.

    def fit_function(self, model: Any) -> Callable[..., Any] | None:
        """For `run.fit(model, ...)`. It takes the Run, and then the same arguments."""
        return None

    def probe(self, tracked: Mapping[str, Any], request: ProbeRequest) -> Probe | None:
        return None

    def nonfinite_probe(self, tracked: Mapping[str, Any]) -> NonFiniteProbe | None:
        return None
