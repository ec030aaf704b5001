"""Every private name of TensorFlow that trainback uses."""

import importlib
import random
import sys
import types
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from trainback._interface.private_names import PrivateNames

_names = PrivateNames("tensorflow")
_attribute, _member = _names.attribute, _names.member

is_op_determinism_enabled = _member(
    "tensorflow.python.framework.config", "is_op_determinism_enabled"
)
reference_class = _member("tensorflow.python.util.object_identity", "Reference")

# Generators.

_random_ops = _member("tensorflow.python.ops", "stateful_random_ops", types.ModuleType)
_global_generator = _attribute("global_generator")
eager_context = _member("tensorflow.python.eager.context", "context")
eager_seed = _attribute("_seed")
eager_generator = _attribute("_rng", random.Random)  # It exists once there is a seed.


def global_generator_if_made() -> Any:
    """tf.random.get_global_generator() would make one, and so start TensorFlow."""
    return _global_generator(_random_ops())


def has_started() -> bool:
    return _attribute("_context_handle")(eager_context()()) is not None


def set_entropy_of_generators(entropy: Callable[..., Any]) -> None:
    _attribute("non_deterministic_ints", Callable).set(_random_ops(), entropy)


# Ops and functions.

eager_mode = _member("tensorflow.python.eager.context", "eager_mode")
find_op_def = _member("tensorflow.python.framework.op_def_registry", "get")
python_functions = _member("tensorflow.python.ops.script_ops", "_py_funcs", object)
eager_runtime = _member("tensorflow.python", "pywrap_tfe", types.ModuleType)
clear_kernels = _attribute("TFE_ContextClearCaches", Callable)
gradients_module = _member("tensorflow.python.ops", "gradients_util", types.ModuleType)
graph_gradients = _attribute("_GradientsHelper", Callable)
call_function = _attribute("call_function", Callable)
remove_function = _attribute("remove_function", Callable)
error_message = _attribute("_message", str)
_function_type = _member(
    "tensorflow.python.eager.polymorphic_function.atomic_function", "AtomicFunction", type
)
_own_graph = _attribute("_cached_graph")
_functions_in = _attribute("_functions", dict)
data_function_type = _member(
    "tensorflow.python.data.ops.structured_function", "StructuredFunctionWrapper", type
)
_OP_MODULES = ("random_ops", "candidate_sampling_ops", "image_ops", "nn_ops")


def seeded_op_functions() -> dict[str, tuple[Any, str]]:
    """By op: the module and the name through which TensorFlow's own Python calls it."""
    found: dict[str, tuple[Any, str]] = {}
    for stem in _OP_MODULES:
        module = importlib.import_module(f"tensorflow.python.ops.gen_{stem}")
        for op, it in vars(module).items():
            if op[0].isupper() and (op_def := find_op_def()(op)):
                is_seeded = any(attribute.name == "seed2" for attribute in op_def.attr)
                found |= {op: (module, it.__name__)} if is_seeded else {}
    if "RandomUniform" not in found or not all(hasattr(*it) for it in found.values()):
        raise _names.mismatch("tensorflow.python.ops.gen_random_ops")
    return found


def calling_function() -> tuple[Any, str]:
    """For a stand-in for call_function: the function's graph, if it is at hand, and signature."""
    if not isinstance(function := sys._getframe(2).f_locals.get("self"), _function_type()):
        raise _names.mismatch("AtomicFunction.call_flat")
    return _own_graph(function), repr(function.function_type.parameters)


def graphs_within(graph: Any) -> dict[str, Any]:
    """Those of the functions that it calls, however indirectly, by their names."""
    found = ((tf.compat.as_str(name), it) for name, it in _functions_in(graph).items())
    return {name: _own_graph(it) for name, it in found if _own_graph.exists(it) and _own_graph(it)}


def needs_xla(holder: Any) -> bool:
    """For a NodeDef or a FunctionDef."""
    return any(it in holder.attr and holder.attr[it].b for it in ("_XlaMustCompile", "_XlaCompile"))


def is_bookkeeping(name: str) -> bool:
    """Whether TensorFlow keeps that attribute in each tf.Module."""
    return name.startswith(("_self_", "_tf_")) or name in ("_name", "_name_scope", "_scope_name")


# Sessions.

base_session = _member("tensorflow.python.client.session", "BaseSession", type)
extend_session = _attribute("_extend_graph", Callable)
run_session = _attribute("_call_tf_sessionrun", Callable)
make_callable = _attribute("_make_callable_from_options", Callable)
graph_of_session = _attribute("_graph", tf.Graph)
is_closed = _attribute("_closed", bool)
_run_unchecked = _attribute("_do_run", Callable)
_native = _member("tensorflow.python.client", "pywrap_tf_session", types.ModuleType)
_scoped = _member("tensorflow.python.framework", "c_api_util", types.ModuleType)
_native_graph = _attribute("_c_graph.get", Callable)
_flow_context = _attribute("_control_flow_context")
name_of_operation = _member("tensorflow.python.client.pywrap_tf_session", "TF_OperationName")
native_output = _member("tensorflow.python.framework.c_api_util", "tf_output")


def run_unchecked(session: Any, targets: list[Any], feeds: dict[Any, Any]) -> None:
    """It also feeds a tensor whose constant value somebody has asked for."""
    _run_unchecked(session)(None, targets, [], feeds, None, None)


def loops_around(op: Any) -> set[bytes]:
    """The frames of the v1 while loops that it lies in."""
    frames, context = set(), _flow_context(op)
    while context is not None:
        frames |= {context.name.encode()} if context.IsWhileContext() else set()
        context = context.outer_context
    return frames


def import_nodes(graph: Any, definition: Any, earlier: dict[str, Any]) -> list[Any]:
    """Into the native part of the graph alone. They may take inputs from the `earlier` operations,
    and one whose name is that of an earlier scope gets another."""
    native, scoped = _native(), _scoped().ScopedTFImportGraphDefOptions()
    options = scoped.options
    native.TF_ImportGraphDefOptionsSetUniquifyNames(options, True)
    native.TF_ImportGraphDefOptionsSetValidateColocationConstraints(options, False)
    native.TF_ImportGraphDefOptionsSetPropagateDeviceSpec(options, True)
    for given in {it for node in definition.node for it in node.input}:
        name, _, index = given.removeprefix("^").partition(":")
        if name in earlier and given.startswith("^"):
            native.TF_ImportGraphDefOptionsRemapControlDependency(options, name, earlier[name])
        elif name in earlier:
            output = native_output()(earlier[name], int(index or 0))
            native.TF_ImportGraphDefOptionsAddInputMapping(options, name, int(index or 0), output)
    for node in definition.node:
        native.TF_ImportGraphDefOptionsAddReturnOperation(options, node.name)
    with _scoped().tf_buffer(definition.SerializeToString()) as text, _native_graph(graph)() as it:
        imported = native.TF_GraphImportGraphDefWithResults(it, text, options)
    results = _scoped().ScopedTFImportGraphDefResults(imported)
    return list(native.TF_ImportGraphDefResultsReturnOperations(results.results))
