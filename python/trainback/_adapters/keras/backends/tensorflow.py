"""On TensorFlow, the step is a graph of trainback's own around train_step."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainback._adapters.keras import private_api
from trainback._adapters.keras.step import ClassWeights, TrainStep, as_numpy


class _Step(TrainStep):
    """Keras compiles its step for the shapes that it happens to meet first, and other graphs may
    give other bits. Here the graph for a batch depends on that batch alone."""

    def __init__(self, model: Any, class_weight: ClassWeights, spec: Any) -> None:
        super().__init__(model, class_weight)
        self._spec = spec
        self._compiled: dict[Any, Callable[[Any], Any]] = {}

    def __call__(self, batch: Any) -> Any:
        if self._spec is not None:
            return self._run(None, self._spec, batch)
        batch = self.as_tensors(batch)
        spec = tf.nest.map_structure(_spec_of, batch)
        return self._run(tuple(tf.nest.flatten(spec)), spec, batch)

    def _run(self, key: Any, spec: Any, batch: Any) -> Any:
        if self.model.run_eagerly:
            return self._step(batch)
        if key not in self._compiled:
            step = tf.autograph.experimental.do_not_convert(lambda batch: self._step(batch))
            jit = bool(self.model.jit_compile)
            self._compiled[key] = tf.function(step, input_signature=[spec], jit_compile=jit)
        with self.attributes.as_traced(key):
            return self._compiled[key](batch)

    def _step(self, batch: Any) -> Any:
        return self.model.train_step(self.weighted(batch))

    def _weights_of(self, y: Any, class_weight: Mapping[int, float]) -> Any:
        given = {int(number): it for number, it in class_weight.items()}
        # The last is for every class beyond those that are given.
        weights = [given.get(at, 1.0) for at in range(max(given) + 2)]
        one_hot = y.shape.rank >= 2 and y.shape[-1] != 1
        classes = tf.argmax(y, -1) if one_hot else tf.cast(tf.round(tf.cast(y, "float32")), "int64")
        if y.shape.rank >= 2 and not one_hot:
            classes = tf.squeeze(classes, -1)
        table = tf.constant(weights, keras.config.floatx())
        return tf.gather(table, tf.minimum(classes, len(weights) - 1))

    def as_tensors(self, batch: Any) -> Any:
        def convert(part: Any) -> Any:
            if tf.is_tensor(part):
                return part
            array = as_numpy(part)
            is_wide = array.dtype == np.float64
            return tf.convert_to_tensor(array.astype(keras.config.floatx()) if is_wide else array)

        return tf.nest.map_structure(convert, tuple(batch) if isinstance(batch, list) else batch)

    def gradients(self, loss_of: Callable[[], Any], variables: list[Any]) -> list[Any]:
        with tf.GradientTape() as tape:
            loss = loss_of()
        found = tape.gradient(loss, [it.value for it in variables])
        return [it.values if isinstance(it, tf.IndexedSlices) else it for it in found]

    def orders_of(self, adapter: Any) -> Callable[[], Any]:
        dataset = adapter.get_tf_dataset()  # Keras makes it once, before the first epoch ends.
        return lambda: np.concatenate(list(dataset.as_numpy_iterator()))

    def build(self, example: Any) -> None:
        def stand_in(part: Any) -> Any:
            options = {"sparse": True} if isinstance(part, tf.SparseTensorSpec) else {}
            options |= {"ragged": True} if isinstance(part, tf.RaggedTensorSpec) else {}
            shape = (None, *part.shape[1:])
            return keras.KerasTensor(shape, part.dtype.name, **options)

        model, parts = self.model, self._spec or self.as_tensors(example)
        try:
            if type(model).call is not keras.Model.call:
                build = private_api.symbolic_build(model)
                build(data_batch=tf.nest.map_structure(stand_in, parts))
        except Exception:  # A train_step of its own may give `call` something else than x.
            if type(model).train_step is keras.Model.train_step:
                raise
        is_built = all(it.built for it in private_api.inner_layers(model))
        if is_built and model.optimizer is not None and not model.optimizer.built:
            model.optimizer.build(model.trainable_weights)

    def build_as_fit_does(self, iterator: Any, example: Any) -> None:
        """Keras leaves it to the first step, which is too late for a restore of the metrics."""
        if example is None:
            self._spec = self._spec or iterator.data_adapter.get_tf_dataset().element_spec
        self.build(example)


class _RetracedStep(_Step):
    """Has the graphs of Keras's own fit: one for the first batch's shapes, and a more general one
    whenever a batch fits none. Their shapes are state, so a restart chooses the same."""

    def __init__(self, model: Any, class_weight: ClassWeights, spec: Any) -> None:
        super().__init__(model, class_weight, spec)
        self.graphs: list[list[tuple[int | None, ...]]] = []  # The shapes of each one's tensors.
        self._given: list[Any] = []  # Those that follow from the dataset, and so are no state.

    def build_as_fit_does(self, iterator: Any, example: Any) -> None:
        super().build_as_fit_does(iterator, example)
        parts = tf.nest.flatten(private_api.spec_of_only_graph(iterator))
        if all(isinstance(it, tf.TensorSpec) and it.shape.rank is not None for it in parts):
            self._given = [[tuple(it.shape) for it in parts]]

    def __call__(self, batch: Any) -> Any:
        batch = self.as_tensors(batch)
        parts = tf.nest.flatten(batch)
        shapes = self._shapes_for([tuple(it.shape) for it in parts])
        specs = [tf.TensorSpec(shape, it.dtype) for shape, it in zip(shapes, parts, strict=True)]
        return self._run(tuple(specs), tf.nest.pack_sequence_as(batch, specs), batch)

    def _shapes_for(self, met: list[Any]) -> list[Any]:
        common = met
        for known in (*self._given, *self.graphs):
            if list(map(len, known)) == list(map(len, met)):
                common = [
                    tuple(a if a == b else None for a, b in zip(*pair, strict=True))
                    for pair in zip(known, met, strict=True)
                ]
                if common == known:
                    return known
        self.graphs.append(common)
        return common


def step_for(model: Any, class_weight: ClassWeights, spec: Any, unasked: bool) -> TrainStep:
    return (_RetracedStep if unasked else _Step)(model, class_weight, spec)


def _spec_of(tensor: Any) -> Any:
    return tf.TensorSpec([None, *tensor.shape[1:]] if tensor.shape.rank else [], tensor.dtype)
