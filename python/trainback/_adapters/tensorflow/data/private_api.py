"""Every private name of tf.data that trainback uses."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from trainback._adapters.tensorflow.private_api import eager_context, eager_mode
from trainback._interface.private_names import PrivateNames

_names = PrivateNames("tensorflow")
_attribute, _member, mismatch = _names.attribute, _names.member, _names.mismatch

disable_op_determinism = _member("tensorflow.python.framework.config", "disable_op_determinism")


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Also while a function is traced, or where the script has turned eager execution off."""
    if tf.executing_eagerly():
        yield
    else:
        with tf.init_scope(), eager_mode()():
            yield


def register_functions(functions: Iterable[Any]) -> None:
    context = eager_context()()
    for function in functions:
        if not context.has_function(function.signature.name):
            context.add_function_def(function)


_optimize_graph = _member("tensorflow.python.grappler.tf_optimizer", "OptimizeGraph")


def split_maps(graph: Any, last: str) -> tuple[dict[str, tuple[Any, Any]], Any]:
    """What op determinism makes of the parallel maps in a dataset's graph: by the name of each that
    it splits, a sequential map and a parallel one. And the library with their functions."""
    config, whole = tf.compat.v1.ConfigProto(), tf.compat.v1.MetaGraphDef(graph_def=graph)
    options = config.graph_options.rewrite_options
    options.min_graph_nodes, options.fail_on_optimizer_errors = -1, True
    options.optimizers.append("tf_data_meta_optimizer")
    parameters = options.custom_optimizers.add(name=options.optimizers[0]).parameter_map
    parameters["optimizers"].list.s.append(b"make_deterministic")
    parameters["optimizer_configs"].list.SetInParent()
    whole.collection_def["train_op"].node_list.value.append(last)
    made = _optimize_graph()(config, whole)
    readers = {it.input[0]: it for it in made.node if it.input}
    stem = "make_deterministic_sequential_map/"
    firsts = (it for it in made.node if it.name.startswith(stem))
    return {it.name.removeprefix(stem): (it, readers[it.name]) for it in firsts}, made.library


# Python's objects for the stages of a dataset.

stage_inputs = _attribute("_inputs", Callable)
stage_functions = _attribute("_functions", Callable)
python_function = _attribute("_func", Callable)
_variant = _attribute("_variant_tensor", tf.Tensor)


def is_eager_dataset(value: Any) -> bool:
    is_dataset = issubclass(type(value), tf.data.Dataset) and _variant.exists(value)
    return is_dataset and not tf.is_symbolic_tensor(_variant(value))


def shuffles(stage: Any) -> bool:
    return any(it in type(stage).__name__ for it in ("Shuffle", "Random", "Variant"))


def tensors_in(stage: Any) -> list[Any]:
    return list(vars(stage).get("_tensors", ()))


_seeds_module = _member("tensorflow.python.data.util", "random_seed", object)
_get_seed = _attribute("get_seed", Callable)


def wrap_dataset_seeds(choose: Callable[[Any, tuple[Any, Any]], tuple[Any, Any]]) -> None:
    """`choose` gets the seed that the script gives a stage, and TensorFlow's two for it."""
    plain = _get_seed(_seeds_module())
    _get_seed.set(_seeds_module(), lambda seed: choose(seed, plain(seed)))


# Iterators.

new_iterator = _member("tensorflow.python.data.ops.iterator_ops", "OwnedIterator", type)
numpy_iterator_class = _member("tensorflow.python.data.ops.dataset_ops", "NumpyIterator", type)
inner_iterator = _attribute("_iterator")
iterator_resource = _attribute("_iterator_resource", tf.Tensor)
_next_internal = _attribute("_next_internal", Callable)
_type_spec = _attribute("_type_spec", property)


def iterator_like(plain: Any, read: Callable[[], Any], lend: Callable[[], None]) -> Any:
    """One with the same resource, whose elements come from `read`. It calls `lend` before
    TensorFlow gets to read from the resource by itself, as a compiled function does."""
    iterator: Any = object.__new__(_followed_iterator())
    vars(iterator).update(vars(plain), trainback_read=read, trainback_lend=lend)
    return iterator


@functools.cache
def _followed_iterator() -> type:
    base = new_iterator()
    get_next, type_spec = _next_internal(base), _type_spec(base)

    def next_internal(self: Any) -> Any:
        if not tf.executing_eagerly():
            self.trainback_lend()
            return get_next(self)
        try:
            return self.trainback_read()
        except StopIteration:
            raise tf.errors.OutOfRangeError(None, None, "End of sequence") from None

    def lending(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def lend_and_call(self: Any) -> Any:
            self.trainback_lend()
            return method(self)

        return tf.autograph.experimental.do_not_convert(lend_and_call)  # type: ignore[no-any-return]

    members = {
        "__module__": base.__module__,
        "_next_internal": next_internal,
        "_type_spec": property(lending(type_spec.fget)),
        "get_next_as_optional": lending(base.get_next_as_optional),
    }
    return type(base)(base.__name__, (base,), members)  # type: ignore[no-any-return]
