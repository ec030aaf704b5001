"""Prepares a process for the script: the first, and each rank that the script starts itself."""

import functools
import importlib.machinery
import json
import os
import types
from typing import Any

from trainback._base.importing import when_imported
from trainback._base.ranks import rank_name
from trainback._interface import portability, registry
from trainback._interface.spawns import Spawn
from trainback._portable import portable
from trainback._record import imports, lone_rank, started_ranks
from trainback._record.options import VARIABLE, Options
from trainback._record.watcher import Watcher
from trainback._restart import parent_files


class Preparation:
    def __init__(self, main_module: str | None) -> None:
        """Raises Error unless the `trainback` command has started the process."""
        if portability.is_asked_by_command():
            portable()
        self._given = os.environ.get(VARIABLE)
        has_own_run = self._given is None and lone_rank.VARIABLE in os.environ
        options = None if has_own_run else Options.take()
        self._lone = lone = lone_rank.LoneRank.take()
        self._watcher = None
        if lone:
            lone.install()
        if options:
            parent_files.keep_if_fork(options.folder)
            imports.rewrite_own_modules(options, main_module)
            rank = options.rank or (lone.name if lone else rank_name())
            self._watcher = Watcher(options, rank, needs_group=options.is_child and not lone)
            started_ranks.follow(self._variables_for(None), self._watcher.claim_for_rank)
        for name in (it.name for it in registry.frameworks() if it.adapter):
            when_imported(name, functools.partial(self._watch_spawns, name))

    def _watch_spawns(self, framework: str) -> None:
        registry.adapter_named(framework).watch_spawns(self._spawn)

    def _variables_for(self, rank: int | None) -> dict[str, str]:
        """`rank` is None for a child whose own variables tell it."""
        variables = {}
        if self._given:
            own = {"is_child": True, "rank": None if rank is None else str(rank)}
            variables[VARIABLE] = json.dumps(json.loads(self._given) | own)
        if self._lone and rank is not None:
            variables |= self._lone.variables_to_pass_on()
        return variables

    def _spawn(self, spawn: Spawn) -> Any:
        from trainback._record import spawned_ranks

        only = self._lone.rank % spawn.ranks if self._lone else None
        if spawn.forks and only is not None:
            return spawn.target(only, *spawn.arguments)
        if spawn.forks or not (self._watcher.claim_for_rank() if self._watcher else self._lone):
            return spawn.start(spawn.target, spawn.ranks)
        return spawned_ranks.start(spawn, Preparation, self._variables_for, only)

    def execute(self, module: types.ModuleType, path: str, source: bytes) -> None:
        loader = importlib.machinery.SourceFileLoader(module.__name__, path)
        vars(module).update(__file__=path, __cached__=None, __loader__=loader)
        if self._watcher:
            exec(imports.compile_own(module.__name__, path, source), vars(module))
        else:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))

    def end(self, error: BaseException | None) -> None:
        """The script has come to its end, or to an error that nobody catches."""
        if self._watcher:
            self._watcher.end(error)
