"""The one interface between trainback and a framework."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from trainback._base.errors import Blame
from trainback._interface.arrays import ArrayLibrary
from trainback._interface.group import ProcessGroup
from trainback._interface.passes import LoaderPass, PassListener
from trainback._interface.source import Batch, Source
from trainback._interface.spawns import SpawnListener
from trainback._interface.state import (
    Accessor,
    GeneratorKind,
    GlobalGenerator,
    Schedule,
    Setting,
    Undo,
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
    def add_batch(self, batch: Batch) -> None: ...
    def culprit(self) -> Blame | None: ...


class OperatorRequest(Protocol):
    """What the command wants of a step's operators: a list of them, or else the origin of a NaN."""

    lists_operators: bool

    def add_operator(self, name: str, inputs: int, outputs: int) -> None:
        """With the hashes of its operands."""

    def show_cause(
        self, step: int, phase: str, name: str, inputs: Tensors, outputs: Tensors, rows: int
    ) -> None:
        """An array of length `rows` has a row for each of the batch's records."""


class UpdateListener(Protocol):
    def backward(self, loss: Any) -> None:
        """`loss` is a number for float(), or None."""

    def update(self, weights: WeightSampler) -> None: ...

    def differentiates(self) -> None:
        """The script makes a function that takes gradients, whose calls cannot be seen."""

    def captures_update(self) -> None:
        """The script puts an update into a device's graph, whose launches cannot be seen."""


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

    def contents_of(self, value: Any) -> dict[Any, Any] | None:
        """For an object that is a sample or a batch: its arrays and values, by name."""
        return None

    def is_tree_node(self, value: Any) -> bool:
        """Whether its functions take such an object apart, and return new ones of its class."""
        return False

    def branches_of(self, value: Any) -> dict[str, Any] | None:
        """What lies directly within such a node, by name."""
        return None

    def with_branches(self, node: Any, branches: dict[str, Any]) -> Any:
        """A new node like this one. Raises Error if the names are not its own."""
        raise NotImplementedError

    # Objects with state.

    def accessor_for(self, value: Any) -> Accessor | None:
        """Only where state_dict() and load_state_dict() are missing, or not enough."""
        return None

    def is_model(self, value: Any) -> bool:
        return False

    def parameters_of(self, value: Any) -> list[Any] | None:
        """Those of a model, if they are arrays of `arrays`."""
        return None

    def is_stateless(self, value: Any) -> bool:
        """Whether it is a model with nothing to save, as a loss function or a transform is."""
        return False

    def parts_of(self, value: Any) -> dict[str, Any] | None:
        """The objects and arrays directly within it that its accessor saves, by name."""
        return None

    def structure_of(self, value: Any) -> str | None:
        """What a restore cannot change in it, such as a layer's hooks. Not that of its parts."""
        return None

    def groups_of(self, value: Any) -> list[list[Any]] | None:
        """For an optimizer: the weights in each of its groups."""
        return None

    def add_group(self, optimizer: Any, weights: list[Any]) -> None:
        raise NotImplementedError

    def share_memory(self, array: Any, other: Any) -> bool:
        """Has an array of its own lie where `other` does from now on, if they are alike."""
        return False

    def is_variable(self, value: Any) -> bool:
        """Whether it only holds or names one array, so that its recipe serves any script."""
        return False

    def recipe_of(self, value: Any) -> dict[str, Any] | None:
        """What make() needs for another such object, if restoring does the rest."""
        return None

    def make(self, kind: type, recipe: dict[str, Any]) -> Any:
        """None for a class that it has no recipes of. Both come from a stranger's file."""
        return None

    def regroup(self, optimizer: Any, groups: list[list[Any]]) -> None:
        """Gives it just these groups of weights. A restore then sets their other values."""
        raise NotImplementedError

    def layout_of(self, value: Any) -> list[Any] | None:
        """For a model: a list that changes when it gains, loses or renames a weight."""
        return None

    def repeating_changes(self, value: Any) -> contextlib.AbstractContextManager[None]:
        """Meanwhile, the script may change a model's or an optimizer's parts as a restore has."""
        return contextlib.nullcontext()

    def attributes_of(self, value: Any) -> dict[str, Any] | None:
        """Those that may be state and that its accessor, if it has one, does not save."""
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

    def take_entropy(self, draw: Callable[[], int]) -> None:
        """Seeds from `draw` what would be seeded by the operating system, now and later."""

    def generator_kind(self, value: Any) -> GeneratorKind | None:
        return None

    def data_generators(self) -> dict[str, GlobalGenerator]:
        """The global generators that a dataset may draw from, to be seeded for each batch."""
        return {}

    def global_generators(self) -> dict[str, GlobalGenerator]:
        """By names that snapshots hold, in the order in which the journal hashes them."""
        return self.data_generators()

    def start_generators(self, names: Iterable[str]) -> None:
        """Makes those of the global generators that exist only once their device is in use."""

    def capture_hidden(self) -> Any:
        """State of the whole process that no object holds, such as counters within kernels. The
        positions of any iterators are a list under the key "passes", for the sake of privacy."""
        return None

    def restore_hidden(self, saved: Any) -> list[str]:
        """Returns why a restart from this state would not be exact."""
        return []

    # Data.

    def source_for(self, data: Any, keep_streams: bool) -> Source | None:
        return None

    def is_loader(self, value: Any) -> bool:
        """Whether it is data whose position a Source saves, so that tracking it adds nothing."""
        return False

    def is_dataset(self, value: Any) -> bool:
        """Whether its attributes hold samples."""
        return False

    def omits_state(self, part: Any) -> bool:
        """Whether data that holds this has a state_dict which is known not to be whole."""
        return False

    def keeper_for(self, data: Any) -> Any:
        """An iterable of the same items, where the data's own state_dict needs care."""
        return None

    def batches_taken(self, iterator: Any) -> int | None:
        """For the iterator of a loader."""
        return None

    def watch_passes(self, listener: PassListener) -> None:
        """From now on, each iterator of a loader in this process is a LoaderPass's."""

    def pass_of(self, iterator: Any) -> LoaderPass | None:
        return None

    def between_passes(self, value: Any) -> Accessor | None:
        """For a loader: what it keeps from pass to pass beside its attributes, as persistent
        workers do. It is restored before any of its passes."""
        return None

    # The process.

    def describe(self) -> dict[str, str]:
        """The facts that decide the bits, such as thread counts and the device."""
        return {}

    def is_deterministic(self) -> bool:
        """Whether the same machine gives the same bits twice."""
        return True

    def finish_work(self) -> None:
        """Waits for all that the script has asked of its devices."""

    def device_in_use(self, tracked: Mapping[str, Any]) -> str | None:
        """The name of one other than the CPU, on which the process has computed."""
        return None

    def imitate(self, recorded: Mapping[str, str]) -> None:
        """Takes on what it can of the facts that describe() once gave."""

    def while_recording(self, keep_streams: bool) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def process_group(self) -> ProcessGroup | None:
        """The group that this process is in, if that has more than one."""
        return None

    def watch_spawns(self, listener: SpawnListener) -> None:
        """From now on, the listener starts the ranks that the script asks the framework for."""

    def stand_in_for_rank(self, rank: int, size: int) -> None:
        """From now on, the script joins a group as that rank, with no other process in it."""

    # Training and debugging.

    def watch_updates(self, listener: UpdateListener) -> None:
        """From now on, tells it of each backward pass and of each step of an optimizer."""

    def watching_losses(
        self, is_wanted: Callable[[], bool], on_nonfinite: Callable[[], None]
    ) -> contextlib.AbstractContextManager[None]:
        """Meanwhile, it tells of a loss that is not finite before any gradient is taken of it. It
        reads a loss only if that is wanted then."""
        return contextlib.nullcontext()

    def undo_for(self, tracked: Mapping[str, Any]) -> Undo | None:
        """For what a step changes in these before its update, such as running statistics."""
        return None

    def is_update(self, value: Any) -> bool:
        """Whether it is a part of a graph that updates weights each time that it is run."""
        return False

    def explain(self, error: BaseException) -> Blame | None:
        """For an error whose traceback misses the script's line, or whose text buries the cause."""
        return None

    def compiler_test(self) -> Callable[[], bool] | None:
        """A function that says whether its compiler is tracing the caller."""
        return None

    def has_compiled(self) -> bool:
        """Whether the process has compiled code, into which the probes cannot see."""
        return False

    def stop_compiling(self) -> None:
        """From now on, compiled functions run as they are written."""

    def is_spoiled(self, tracked: Mapping[str, Any]) -> bool:
        """Whether weights, or gradients that are sure to be applied, are not finite."""
        return False

    def fit_function(self, model: Any) -> Callable[..., Any] | None:
        """For `run.fit(model, ...)`. It takes the Run, and then the same arguments."""
        return None

    def probe(self, tracked: Mapping[str, Any], request: ProbeRequest) -> Probe | None:
        return None

    shows_operators = False  # Whether watching() does anything.

    def watching(
        self, tracked: Mapping[str, Any], request: OperatorRequest
    ) -> contextlib.AbstractContextManager[None]:
        """Meanwhile, it looks at each operator, even if that changes bits."""
        return contextlib.nullcontext()

    def nonfinite_probe(self, tracked: Mapping[str, Any]) -> NonFiniteProbe | None:
        return None
