"""The facts that explain why two executions of a script may differ in their bits."""

import os
import platform
import sys
from pathlib import Path

import numpy as np

from trainback import _core
from trainback._base import ranks
from trainback._base.messages import note
from trainback._base.values import as_utf8, command_words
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
    startup.command = command_words()
    startup.packages = provenance.installed_versions()
    startup.sources = provenance.source_texts("git commit" in facts)
    startup.deterministic = all(it.is_deterministic() for it in registry.adapters())
    startup.can_show_operators = any(it.shows_operators for it in registry.adapters())
    return startup


def keep_arithmetic(run: _core.RunFolder) -> None:
    """For a restart on more cores, where a framework would take more threads and give other bits.
    On the run's own kind of machine, or with another variable, another count is the user's wish."""
    first, latest = run.environment(), run.latest_environment()
    cores, had = len(os.sched_getaffinity(0)), latest.get("cores", "")
    if not had.isdecimal() or int(had) > cores or first.get("cores") == had == str(cores):
        return
    if any(latest.get(it) != os.environ.get(it) for it in _VARIABLES if it.endswith("_THREADS")):
        return
    for adapter in registry.adapters():
        before = adapter.describe()
        adapter.imitate(latest)
        for name, value in adapter.describe().items() - before.items():
            note(
                f"{name} stays {value}, so that the bits stay the same; to go on with "
                f"{before.get(name)}, set TRAINBACK_ON_CHANGE=accept once"
            )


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
