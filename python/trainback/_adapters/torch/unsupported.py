"""The ways to split a model among processes whose state trainback cannot save."""

import sys
from collections.abc import Iterable

from trainback._adapters.torch import private_api
from trainback._core import Error

_USE_FSDP2 = "use FSDP2 (torch.distributed.fsdp.fully_shard)"
_FSDP1 = "FSDP1 (FullyShardedDataParallel)"
_PIPELINES = "pipeline parallelism (torch.distributed.pipelining)"
_NAMES = {
    ("torch.distributed.fsdp", "FullyShardedDataParallel"): _FSDP1,
    private_api.FLAT_PARAMETER: _FSDP1,
    private_api.PIPELINE_STAGE: _PIPELINES,
    private_api.SHARDED_TENSOR: "ShardedTensor",
    ("deepspeed.runtime.engine", "DeepSpeedEngine"): "DeepSpeed",
    ("deepspeed", "DeepSpeedEngine"): "DeepSpeed",
    ("fairscale.nn", "FullyShardedDataParallel"): "FairScale's FullyShardedDataParallel",
    ("fairscale.optim", "OSS"): "FairScale's OSS",
    ("megatron.core.transformer.module", "MegatronModule"): "Megatron's model parallelism",
    ("colossalai.interface", "ModelWrapper"): "Colossal-AI",
}


def refuse_any_of(values: Iterable[object]) -> None:
    """Imports nothing: a script that holds such a value has imported its module."""
    found = ((vars(sys.modules[it[0]]).get(it[1]), it) for it in _NAMES if it[0] in sys.modules)
    names = {kind: _NAMES[key] for kind, key in found if isinstance(kind, type)}
    for kind in set(map(type, values)) if names else ():
        if name := next(filter(None, map(names.get, kind.__mro__)), None):
            raise Error(
                f"trainback does not support {name}, and would not restore it exactly; "
                f"{_USE_FSDP2}, tensor parallelism, DistributedDataParallel or "
                "ZeroRedundancyOptimizer"
            )
