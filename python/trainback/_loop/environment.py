"""The facts that explain why two executions of a script may differ in their bits."""

import os
import platform
import sys
from pathlib import Path

import numpy as np

from trainback import _core
from trainback._base import ranks
from trainback._base.values import as_utf8
from trainback._interface import portability, registry
from trainback._loop import provenance

# Runs get shipped, so no variable is read but these and those that the frameworks declare.
_VARIABLES = (
    "CUBLAS_WORKSPACE_CONFIG",
    "MKL_CBWR",
    "MKL_NUM_THREADS",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "ONEDNN_MAX_CPU_ISA",
    "OPENBLAS_NUM_THREADS",
    "PYTHONHASHSEED",
    "XLA_FLAGS",
)


def describe_process(processes: int, entropy: str | None) -> _core.Startup:
    startup = _core.Startup()
    facts = _describe_environment(processes)
    startup.environment = facts | ({"record": entropy} if entropy else {})
    startup.command = [*map(as_utf8, sys.orig_argv)]
    startup.packages = provenance.installed_versions()
    startup.sources = provenance.source_texts("git commit" in facts)
    startup.deterministic = all(it.is_deterministic() for it in registry.adapters())
    startup.can_show_operators = any(it.shows_operators for it in registry.adapters())
    return startup


def deciding_facts(processes: int) -> dict[str, str]:
    """Those that decide whether a replay can start, and from which snapshot."""
    facts = {"processes": str(processes)} if processes > 1 else {}
    if portability.process.is_portable:
        facts["portable"] = str(portability.rules().VERSION)
    return facts


def _describe_environment(processes: int) -> dict[str, str]:
    names = (*_VARIABLES, *(name for it in registry.frameworks() for name in it.variables))
    facts = {name: os.environ[name] for name in names if name in os.environ}
    packages = (name.partition(".")[0] for name in registry.imported())
    facts |= {name: str(sys.modules[name].__version__) for name in packages}
    facts |= {
        "numpy": np.__version__,
        "python": platform.python_version(),
        "hash seed": os.environ.get("PYTHONHASHSEED") or "random",
        "cores": str(len(os.sched_getaffinity(0))),
    }
    facts |= deciding_facts(processes)
    if processes > 1 and (local := ranks.processes_on_this_machine(processes)):
        facts["processes on a machine"] = local
    if commit := _git_commit(provenance.script_folder()):
        facts["git commit"] = commit
    for adapter in registry.adapters():
        facts |= adapter.describe()
    return {name: as_utf8(text) for name, text in facts.items()}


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
