"""The facts that explain why two executions of a script may differ in their bits."""

import os
import platform
import re
import sys
from pathlib import Path

from trainback import _core, _provenance
from trainback._frameworks import loaded, rank_and_size

# Runs get shipped, so nothing outside this list is read.
VARIABLES = (
    "ATEN_CPU_CAPABILITY",
    "CUBLAS_WORKSPACE_CONFIG",
    "KERAS_BACKEND",
    "MKL_CBWR",
    "MKL_NUM_THREADS",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "ONEDNN_MAX_CPU_ISA",
    "OPENBLAS_NUM_THREADS",
    "PYTHONHASHSEED",
    "TF_DETERMINISTIC_OPS",
    "TF_ENABLE_ONEDNN_OPTS",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "XLA_FLAGS",
)
_LIBRARIES = ("numpy", "torch", "tensorflow", "keras", "lightning", "transformers")
_TORCH_THREADS = "torch threads"
_MOST_THREADS = 1024


def describe_process() -> _core.Startup:
    startup = _core.Startup()
    facts = startup.environment = _describe_environment()
    startup.command = [it.encode(errors="backslashreplace").decode() for it in sys.orig_argv]
    startup.packages = _provenance.installed_versions()
    startup.sources = _provenance.source_texts("git commit" in facts)
    startup.deterministic = _has_deterministic_kernels(facts)
    return startup


def _has_deterministic_kernels(facts: dict[str, str]) -> bool:
    if "gpu" in facts:
        return (facts["torch deterministic"], facts["cudnn benchmark"]) == ("True", "False")
    if facts.get("tensorflow deterministic") == "False":
        return not loaded("tensorflow").config.list_physical_devices("GPU")
    return True


def _describe_environment() -> dict[str, str]:
    facts = {name: os.environ[name] for name in VARIABLES if name in os.environ}
    facts |= {name: str(loaded(name).__version__) for name in _LIBRARIES if loaded(name)}
    facts |= {
        "python": platform.python_version(),
        "hash seed": os.environ.get("PYTHONHASHSEED") or "random",
        "cores": str(len(os.sched_getaffinity(0))),
    }
    if (processes := rank_and_size()[1]) > 1:
        facts["processes"] = str(processes)
    if commit := _git_commit(_provenance.script_folder()):
        facts["git commit"] = commit
    if torch := loaded("torch"):
        facts[_TORCH_THREADS] = str(torch.get_num_threads())
        facts["torch deterministic"] = str(torch.are_deterministic_algorithms_enabled())
        if torch.cuda.is_initialized():
            facts["gpu"] = torch.cuda.get_device_name()
            facts["cudnn benchmark"] = str(torch.backends.cudnn.benchmark)
            facts["cudnn deterministic"] = str(torch.backends.cudnn.deterministic)
    if tf := loaded("tensorflow"):
        threads = tf.config.threading
        counts = threads.get_intra_op_parallelism_threads, threads.get_inter_op_parallelism_threads
        facts["tensorflow threads"] = ", ".join(str(count() or "default") for count in counts)
        config = loaded("tensorflow.python.framework.config")
        facts["tensorflow deterministic"] = str(config.is_op_determinism_enabled())
    return {name: text.encode(errors="backslashreplace").decode() for name, text in facts.items()}


def match_thread_count(recorded: dict[str, str]) -> None:
    """Gives torch the number of threads that the run had, which decides the order of its sums."""
    torch, count = loaded("torch"), recorded.get(_TORCH_THREADS, "")
    plausible = re.fullmatch("[1-9][0-9]{0,3}", count) and int(count) <= _MOST_THREADS
    if torch and plausible and int(count) != torch.get_num_threads():
        torch.set_num_threads(int(count))


def _git_commit(folder: Path) -> str | None:
    """Read from the files, since the machine may have no git."""
    try:
        git = next(up / ".git" for up in (folder, *folder.parents) if (up / ".git").exists())
        if git.is_file():  # A worktree or a submodule.
            git = git.parent / git.read_text().removeprefix("gitdir:").strip()
        head = (git / "HEAD").read_text().strip()
        if not head.startswith("ref: "):
            return head
        name = head.removeprefix("ref: ")
        if (git / "commondir").exists():
            git /= (git / "commondir").read_text().strip()
        if (git / name).exists():
            return (git / name).read_text().strip()
        packed = (git / "packed-refs").read_text().splitlines()
        return next(line.split()[0] for line in packed if line.endswith(f" {name}"))
    except (OSError, StopIteration, UnicodeDecodeError):
        return None
