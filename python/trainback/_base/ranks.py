"""What a launcher's variables say of this process, before it has joined a process group."""

import os

_RANKS = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK")
_SIZES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


def rank_name() -> str:
    """Differs between the processes of a job. It is empty for the first, unless RANK is set."""
    if "RANK" in os.environ:
        return os.environ["RANK"]
    if any(os.environ.get(it, "0") != "0" for it in ("NODE_RANK", "GROUP_RANK")):
        node = os.environ.get("NODE_RANK") or os.environ["GROUP_RANK"]
        return f"{node}.{os.environ.get('LOCAL_RANK', 0)}"
    return next((os.environ[it] for it in _RANKS if os.environ.get(it, "0") != "0"), "")


def is_first_rank() -> bool:
    return rank_name() in ("", "0")


def is_one_of_several() -> bool:
    return any(os.environ.get(it, "1") not in ("", "1") for it in _SIZES)


def processes_on_this_machine(size: int) -> str | None:
    """None if the script has started its processes itself."""
    return os.environ.get("LOCAL_WORLD_SIZE", str(size)) if "RANK" in os.environ else None
