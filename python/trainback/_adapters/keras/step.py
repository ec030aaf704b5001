"""Runs a model's train_step on batches that trainback reads."""

import abc
import contextlib
import importlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import keras
import numpy as np

from trainback._adapters.keras import private_api
from trainback._core import Error
from trainback._script import sites

BACKENDS = ("tensorflow", "jax", "torch")
_MODES = ("built", "stop_training", "stop_evaluating", "stop_predicting", "training")
ClassWeights = Mapping[int, float] | None


class TrainStep(abc.ABC):
    def __init__(self, model: Any, class_weight: ClassWeights) -> None:
        self.model, self._class_weight = model, class_weight
        self.attributes = PlainAttributes(model)
        self.graphs: list[Any] | None = None  # If the choice of a graph depends on earlier batches.

    @abc.abstractmethod
    def __call__(self, batch: Any) -> Any:
        """Gives the step's logs."""

    @abc.abstractmethod
    def as_tensors(self, batch: Any) -> Any: ...

    @abc.abstractmethod
    def gradients(self, loss_of: Callable[[], Any], variables: list[Any]) -> list[Any]:
        """Without the compiler."""

    @abc.abstractmethod
    def orders_of(self, adapter: Any) -> Callable[[], Any]:
        """For Keras's adapter of the rows' numbers. Each call gives their order in an epoch."""

    def begin_epoch(self) -> None:  # noqa: B027
        pass

    def end_epoch(self) -> None:  # noqa: B027
        pass

    def open_iterator(self, data: Any, is_spare: bool) -> None:  # noqa: B027
        """Makes the random draws of Keras's own fit as that opens an iterator over the data."""

    def weighted(self, batch: Any) -> Any:
        """With the sample weights that follow from the class weights."""
        if not self._class_weight:
            return batch
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
        if sample_weight is not None or keras.tree.is_nested(y):
            raise Error("class_weight needs a model with one output, and no sample weights")
        return x, y, self._weights_of(y, self._class_weight)

    def _weights_of(self, y: Any, class_weight: Mapping[int, float]) -> Any:
        return self.as_tensors(private_api.sample_weights_of_classes()(y, class_weight))

    def build(self, example: Any) -> None:
        """Makes the variables of the model, its metrics and its optimizer, and changes none."""
        private_api.symbolic_build(self.model)(data_batch=self.weighted(self.as_tensors(example)))

    def build_as_fit_does(self, iterator: Any, example: Any) -> None:
        """`iterator` is Keras's own, from which it may read a batch."""
        private_api.build_from(self.model, iterator)

    def _make_function(self) -> Any:
        """Keras's own function, for one batch at a time."""
        model = self.model
        if (count := model.steps_per_execution) == 1:
            model.make_train_function()
            return model.train_function
        model.steps_per_execution = 1
        model.make_train_function(force=True)
        function = model.train_function
        model.steps_per_execution, model.train_function = count, None
        return function


def step_for(model: Any, class_weight: ClassWeights, spec: Any, unasked: bool) -> TrainStep:
    """`spec` is that of a tf.data.Dataset."""
    backend = importlib.import_module(f"{__package__}.backends.{keras.backend.backend()}")
    step: TrainStep = backend.step_for(model, class_weight, spec, unasked)
    return step


def as_numpy(part: Any) -> Any:
    """For the array of any framework."""
    return np.asarray(part.detach().cpu() if hasattr(part, "detach") else part)


class PlainAttributes:
    """The numbers and flags of the layers, which a callback may change.

    A graph keeps those with which it was traced. So a restart traces it with the same ones.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._layers: list[Any] = []
        self._first: dict[tuple[int, str], Any] = {}
        self._by_graph: dict[str, dict[tuple[int, str], Any]] = {}
        self._traced: set[Hashable] = set()

    def begin(self) -> None:
        """Call before anything is restored."""
        self._layers = private_api.all_layers(self._model)()
        self._first = {
            (number, name): value
            for number, layer in enumerate(self._layers)
            for name, value in {"trainable": layer.trainable, **vars(layer)}.items()
            if _is_plain(value)
            and name not in _MODES
            and (name[0] != "_" or sites.is_attribute(name))
        }

    def _changes(self) -> dict[tuple[int, str], Any]:
        now = {(at, name): getattr(self._layers[at], name, None) for at, name in self._first}
        return {key: it for key, it in now.items() if _is_plain(it) and it != self._first[key]}

    def _set(self, old: Mapping[tuple[int, str], Any], new: Mapping[tuple[int, str], Any]) -> None:
        for key, first in self._first.items():  # A layer passes `trainable` on to later ones.
            layer, name, value = self._layers[key[0]], key[1], new.get(key, first)
            is_concerned = key in old or key in new or name == "trainable"
            if is_concerned and getattr(layer, name, None) is not value:
                setattr(layer, name, value)

    def capture(self) -> Any:
        graphs = {graph: [*it.items()] for graph, it in self._by_graph.items()}
        return {"now": [*self._changes().items()], "graphs": graphs}

    def restore(self, saved: Any) -> None:
        self._set(self._changes(), dict(saved["now"]))
        self._by_graph = {graph: dict(it) for graph, it in saved["graphs"].items()}

    def as_traced(self, graph: Hashable) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if graph in self._traced else self._tracing(graph)

    @contextlib.contextmanager
    def _tracing(self, graph: Hashable) -> Iterator[None]:
        self._traced.add(graph)
        now = self._changes()
        then = self._by_graph.setdefault(str(graph), now)
        if then != now:
            self._set(now, then)
        yield
        if then != now:
            self._set(then, now)


def _is_plain(value: Any) -> bool:
    return isinstance(value, int | float | str | np.number)
