"""Every private name of PyTorch, torchmetrics and bitsandbytes that trainback uses."""

import collections
import ctypes
import datetime
import functools
import re
import struct
import sys
from collections.abc import Callable
from typing import Any

import torch

from trainback._interface.private_names import PrivateNames, VersionMismatch

_names = PrivateNames("torch")
_attribute, _member = _names.attribute, _names.member

# Tensors and modules.

sparse_indices = _attribute("_indices", Callable)  # These two do not coalesce, which would round.
sparse_values = _attribute("_values", Callable)
is_view = _attribute("_is_view", Callable)
version = _attribute("_version", int)
versions_of = version.of_each
copy_each = _member("torch", "_foreach_copy_")
buffers = _attribute("_buffers")  # In TorchScript it is no dict.
non_persistent_buffers = _attribute("_non_persistent_buffers_set", set)
_HOOKS = [
    _attribute(f"_{it}_hooks") for it in ("forward", "forward_pre", "backward", "backward_pre")
]


forward_pre_hooks = _HOOKS[1]
pruned_name = _attribute("_tensor_name", str)
_TABLES = _attribute("_parameters"), _attribute("_modules")


def pruned_parts(name: str) -> tuple[str, str]:
    """The names of the parameter and of the mask that a pruned weight is made of."""
    return f"{name}_orig", f"{name}_mask"


def tables_of(module: Any) -> list[Any]:
    """Its own parameters and its own layers, by name. In TorchScript they are no dicts."""
    return [it(module) for it in _TABLES]


def hooks_of(module: Any) -> list[Any]:
    return [it(module) for it in _HOOKS]


_load_own_weights = _attribute("_load_from_state_dict", Callable)
_LOAD_HOOKS = [_attribute(f"_load_state_dict_{it}_hooks") for it in ("pre", "post")]
_norm_class = _member("torch.nn.modules.batchnorm", "_NormBase", type)


@functools.lru_cache(maxsize=1024)
def _class_loads_plainly(kind: Any) -> bool:
    """A norm layer's own code only mends the state of an old version."""
    plain = _load_own_weights(torch.nn.Module), _load_own_weights(_norm_class())
    has_extra_state = kind.set_extra_state is not torch.nn.Module.set_extra_state
    return _load_own_weights(kind) in plain and not has_extra_state


def loads_plainly(layer: Any) -> bool:
    """Whether load_state_dict only copies into this layer's own parameters and buffers."""
    try:
        is_hooked = _load_own_weights.name in vars(layer) or any(it(layer) for it in _LOAD_HOOKS)
        return not is_hooked and _class_loads_plainly(type(layer))  # type: ignore[arg-type]
    except VersionMismatch:
        return False


_optimizer_load_hooks = _attribute("_optimizer_load_state_dict_pre_hooks")


def is_stock_load(optimizer: Any) -> bool:
    """Whether only PyTorch's own code sees what the optimizer's load_state_dict is given."""
    load = getattr(optimizer.load_state_dict, "__func__", None)
    try:
        return load is torch.optim.Optimizer.load_state_dict and not _optimizer_load_hooks(
            optimizer
        )
    except VersionMismatch:
        return False


def with_versions(weights: dict[str, Any], like: Any) -> Any:
    """Gives a state_dict the module versions of another. Without them it loads as an old one."""
    versioned: Any = collections.OrderedDict(weights)
    versioned._metadata = getattr(like, "_metadata", None)
    return versioned


_metrics = PrivateNames("torchmetrics")
metric_defaults = _metrics.attribute("_defaults", dict)
metric_update_count = _metrics.attribute("_update_count")
metric_cache = _metrics.attribute("_computed")

_quantized = PrivateNames("bitsandbytes")
pack_for_cpu = _quantized.member("bitsandbytes.functional", "_convert_weight_packed_for_cpu")
unpack_for_cpu = _quantized.member(
    "bitsandbytes.functional", "_convert_weight_packed_for_cpu_inverse"
)

# In a scheduler's state: what follows from the rate, says how far it has got, or changes no bit.
# A name that is missing here counts as a setting, so a restart would name it.
SCHEDULER_PROGRESS = re.compile(
    r"(^|/)(_last_lr|last_epoch|_step_count|verbose|_get_lr_\w+|_is_initial)$"
)

# The process.

_set_deterministic = _member("torch._C", "_set_deterministic_algorithms")


def use_deterministic_algorithms(warn_only: bool) -> None:
    try:
        _set_deterministic()(True, warn_only=warn_only)
    except (VersionMismatch, TypeError):  # The public call imports the compiler, for seconds.
        torch.use_deterministic_algorithms(True, warn_only=warn_only)


def stop_timing_kernels() -> None:
    """For a compiler that has read its environment variables already."""
    config: Any = sys.modules.get("torch._inductor.config")
    if hasattr(config, "deterministic"):
        config.deterministic = True


_dispatch_mode = _member("torch.utils._python_dispatch", "TorchDispatchMode", type)
_higher_order_operator = _member("torch._ops", "HigherOrderOperator", type)
_schema = _attribute("_schema")
READ_OF_NUMBER = "_local_scalar_dense"
WORKS_ON_LISTS = re.compile(r"_(amp_)?foreach_|_fused_(adam|sgd|adagrad)")


def running_operators(run: Callable[[Any, Any, Any, Any], Any]) -> Any:
    """A context in which `run(operator, types, args, kwargs)` takes each operator's place."""

    def dispatch(_self: Any, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return run(operator, types, args, kwargs or {})

    members = {
        "__torch_dispatch__": dispatch,
        "supports_higher_order_operators": True,
        "_should_skip_dynamo": classmethod(lambda _: False),  # Else it imports the compiler.
    }
    return type("Running", (_dispatch_mode(),), members)()


def schema_of(operator: Any) -> Any:
    """None for an operator that takes functions, such as cond."""
    return None if isinstance(operator, _higher_order_operator()) else _schema(operator)


def dropout_buffer_among(operator: Any, args: Any) -> Any:
    """None unless the operator is cuDNN's RNN."""
    schema = _schema(operator)
    names = [it.name for it in schema.arguments] if schema.name == "aten::_cudnn_rnn" else []
    return dict(zip(names, args, strict=False)).get("dropout_state")


@functools.cache
def thread_count_setter() -> Callable[[int], object]:
    """torch.set_num_threads also empties the cache of the model's compiled kernels."""
    library = ctypes.CDLL(torch._C.__file__)
    if hasattr(library, "omp_set_num_threads"):
        return library.omp_set_num_threads
    return lambda _: None  # Without OpenMP the count is fixed at the first operation.


# Autograd.

MODULE_CALL = "_call_impl"
NODE_OF_WRITE_TO_VIEW = "torch::autograd::CopySlices"
number_of_node = _attribute("_sequence_nr", Callable)
_count_of_nodes = _member("torch.autograd", "_get_sequence_nr")
_running_node = _member("torch._C", "_current_autograd_node")
start_of_backward = _member("torch.autograd.graph", "_engine_run_backward.__code__", object)
call_of_function = _member("torch.autograd", "Function.apply.__code__", object)


def count_of_nodes() -> int:
    """Those that this thread has made, which is the number of its next."""
    return int(_count_of_nodes()())


def running_node() -> Any:
    """None outside a backward pass."""
    return _running_node()()


# The CPU generator. In its memory, from the seed on: the seed, the draws left, whether it is
# seeded, the next word, the words, and a spare normal as an optional float and as a double.
GENERATOR_MEMORY = struct.Struct("Qi?I624I4xf?3xd?7x")
GENERATOR_FIELDS = {"left": 8, "seeded": 12, "next": 16, "words": 20, "spares": 2520}
GENERATOR_SPARE_FLAGS = (2524, 2536)
# What get_state() gives: the same first five, and then the spares the other way round.
_GENERATOR_STATE = struct.Struct("QiiQ624Q8xd8xi4xf?3x")


def generator_memory_from(state: Any) -> bytes:
    if state.size != _GENERATOR_STATE.size:
        raise _names.mismatch("the layout of Generator.get_state()")
    *twister, double, has_double, single, has_single = _GENERATOR_STATE.unpack(state)
    return GENERATOR_MEMORY.pack(*twister, single, has_single, double, has_double)


def generator_state_from(memory: Any) -> bytearray:
    *twister, single, has_single, double, has_double = GENERATOR_MEMORY.unpack(memory)
    return bytearray(_GENERATOR_STATE.pack(*twister, double, has_double, single, has_single))


def generator_address(generator: Any) -> int | None:
    """Of GENERATOR_MEMORY within a CPU generator, if this version of PyTorch lays it out so."""
    offset = _seed_offset()
    return None if offset is None else int(generator._cdata) + offset


@functools.cache
def _seed_offset() -> int | None:
    seed = 0x1234_5678_9ABC_DEF0
    trial = torch.Generator().manual_seed(seed)
    address = getattr(trial, "_cdata", None)
    offset = ctypes.string_at(address, 256).find(struct.pack("Q", seed)) if address else -1
    if not address or offset < 0:
        return None
    for _ in range(3):  # Every other normal leaves a spare one.
        seen = GENERATOR_MEMORY.unpack(ctypes.string_at(address + offset, GENERATOR_MEMORY.size))
        expected = GENERATOR_MEMORY.unpack(generator_memory_from(trial.get_state().numpy()))
        if (seen[:-4], seen[-3::2]) != (expected[:-4], expected[-3::2]):
            return None
        torch.randn(1, generator=trial, dtype=torch.float64, device="cpu")
    return offset


# The compiler.

_compiler_counters = _member("torch._dynamo.utils", "counters", dict)


def is_compiler_loaded() -> bool:
    return "torch._dynamo" in sys.modules


def has_compiled() -> bool:
    return is_compiler_loaded() and bool(_compiler_counters().get("stats", {}).get("unique_graphs"))


# DataLoader.

_LOADER = "torch.utils.data.dataloader"
_SIGNALS = "torch.utils.data._utils.signal_handling"
loader_iterator_class = _member(_LOADER, "_BaseDataLoaderIter", type)
pin_memory = _member("torch.utils.data._utils.pin_memory", "pin_memory")
exception_wrapper = _member("torch._utils", "ExceptionWrapper", type)
batches_yielded = _attribute("_num_yielded", int)
persistent_iterator = _attribute("_iterator")
make_iterator = _attribute("_get_iterator", Callable)
shut_down_workers = _attribute("_shutdown_workers", Callable)
pins_memory = _attribute("_pin_memory", bool)
_worker_processes = _attribute("_workers", list)
_is_shut_down = _attribute("_shutdown", bool)
_raises_on_death = _attribute("_worker_pids_set", bool)
_multiprocessing_iterator = _member(_LOADER, "_MultiProcessingDataLoaderIter", type)
_single_process_iterator = _member(_LOADER, "_SingleProcessDataLoaderIter", type)
_raise_if_worker_died = _member(_SIGNALS, "_error_if_any_worker_fails")
_watch_workers = _member(_SIGNALS, "_set_worker_pids")
_unwatch_workers = _member(_SIGNALS, "_remove_worker_pids")


def makes_plain_iterators(loader: Any) -> bool:
    """Not a subclass with iterators of its own, nor a stand-in of ours."""
    return make_iterator(type(loader)) is make_iterator(torch.utils.data.DataLoader)


@functools.cache
def iterator_class(own: type, has_workers: bool) -> Any:
    """One that passes for PyTorch's. `own` has the methods, and a `trainback_pass`."""
    base = _multiprocessing_iterator() if has_workers else _single_process_iterator()

    def shut_down(self: Any) -> None:
        if has_workers and (iterator := self.trainback_pass.iterator) is not None:
            shut_down_workers(iterator)()

    members = {
        "_num_yielded": property(lambda self: self.trainback_pass.taken),
        "_shutdown_workers": shut_down,
        "__del__": lambda _: None,  # The workers end with the iterator within.
    }
    return type(base.__name__, (own, base), members)


@functools.cache
def _quiet_iterator_class() -> Any:
    base = _multiprocessing_iterator()
    _attribute("_reset", Callable)(base)

    class QuietIterator(base):  # type: ignore[misc, valid-type]
        def _reset(self, *args: Any, **kwargs: Any) -> None:
            self._raise_on_death(False)
            super()._reset(*args, **kwargs)

        def __next__(self) -> Any:
            # Polling alone would wait for ever for the rest of a message that was cut short.
            self._raise_on_death(not _is_shut_down(self))
            try:
                _raise_if_worker_died()()
                return super().__next__()
            finally:
                self._raise_on_death(False)

        def _raise_on_death(self, wanted: bool) -> None:
            if wanted and not _raises_on_death(self):
                _watch_workers()(id(self), tuple(it.pid for it in _worker_processes(self)))
            elif _raises_on_death(self) and not wanted:
                _unwatch_workers()(id(self))
            self._worker_pids_set = wanted

    return QuietIterator


class QuietLoader(torch.utils.data.DataLoader):  # type: ignore[misc]
    """Raises for a dead worker only while a batch is awaited, and not from the SIGCHLD handler."""

    workers: Any = ()  # The processes that it started last.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        make_iterator(torch.utils.data.DataLoader)
        super().__init__(*args, **kwargs)

    def _get_iterator(self) -> Any:
        if self.num_workers == 0:
            return super()._get_iterator()
        self.check_worker_number_rationality()
        iterator = _quiet_iterator_class()(self)
        self.workers = _worker_processes(iterator)
        return iterator


# torch.distributed.

default_store = _member("torch.distributed.distributed_c10d", "_get_default_store")
# Importing its module registers the backend.
register_fake_backend = _member("torch.testing._internal.distributed.fake_pg", "FakeStore")
_gloo_options = _member("torch.distributed", "ProcessGroupGloo._Options")
_gloo_devices, _gloo_timeout = _attribute("_devices", list), _attribute("_timeout")
has_rebuilt_buckets = _attribute("_has_rebuilt_buckets", bool)
push_all_rebuilt_params = _attribute("reducer._push_all_rebuilt_params", Callable)
rebuild_buckets = _attribute("reducer._rebuild_buckets", Callable)
is_joining = _attribute("_join_config.enable", bool)
communication_hooks = _attribute("_comm_hooks", list)  # Each with its state.
gradient_buckets = _attribute("reducer._get_zeros_like_grad_buckets", Callable)
_group_devices = _attribute("_device_types", list)
_group_backend = _attribute("_get_backend", Callable)
_backend_timeout = _attribute("options._timeout", datetime.timedelta)

local_tensor = _attribute("_local_tensor", torch.Tensor)
storage_address = _attribute("_cdata", int)
strided_shard_class = _member("torch.distributed.tensor.placement_types", "_StridedShard", type)
pending_tensor_class = _member("torch.distributed._functional_collectives", "AsyncCollectiveTensor")
zero_overlaps = _attribute("_overlap_with_ddp", bool)
FLAT_PARAMETER = "torch.distributed.fsdp._flat_param", "FlatParameter"
PIPELINE_STAGE = "torch.distributed.pipelining.stage", "_PipelineStageBase"
SHARDED_TENSOR = "torch.distributed._shard.sharded_tensor", "ShardedTensor"

_OPTIONAL_TENSOR = torch.Tensor, type(None)
_fsdp_state = _attribute("_get_fsdp_state", Callable)
_fsdp_groups, _fsdp_group = _attribute("_fsdp_param_groups", list), _attribute("_fsdp_param_group")
fsdp_weights, fsdp_device = _attribute("fsdp_params", list), _attribute("device", torch.device)
fsdp_switches = [
    _attribute(it, (bool, int))
    for it in ("reduce_grads", "all_reduce_grads", "reshard_after_backward")
]
fsdp_scattered = _attribute("_partial_reduce_output", _OPTIONAL_TENSOR)
fsdp_sharded = _attribute("sharded_param", torch.Tensor)
fsdp_unsharded = _attribute("_unsharded_param", torch.Tensor)  # From the first forward pass on.
fsdp_accumulated = _attribute("unsharded_accumulated_grad", _OPTIONAL_TENSOR)


def fsdp_groups(module: Any) -> list[Any]:
    """The groups of weights that an FSDPModule gathers together. Older versions have one."""
    state = _fsdp_state(module)()
    groups = _fsdp_groups(state) if _fsdp_groups.exists(state) else [_fsdp_group(state)]
    return [it for it in groups if it and fsdp_weights(it)]


def gloo_options(devices: list[Any], timeout: datetime.timedelta) -> Any:
    options = _gloo_options()()
    _gloo_devices.set(options, devices)
    _gloo_timeout.set(options, timeout)
    return options


def group_timeout(group: Any) -> float | None:
    """In seconds. gloo and NCCL keep it in their options, and MPI has none."""
    backends = (_group_backend(group)(device) for device in _group_devices(group))
    timeouts = [_backend_timeout(it) for it in backends if hasattr(it, "options")]
    return max((it.total_seconds() for it in timeouts), default=None)
