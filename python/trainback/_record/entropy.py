"""Gives an unseeded script the same entropy at each start of one run.

A generator that would be seeded by the operating system is seeded from the run's own entropy
instead, which was random once. Secrets, and whatever the standard library draws for itself, are
left alone.
"""

import collections
import functools
import hashlib
import os
import random
import sys
import sysconfig
from typing import Any

from trainback._base.importing import when_imported
from trainback._base.script import is_installed
from trainback._interface import registry

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Entropy:
    def __init__(self, text: str, rank: str) -> None:
        self._key = f"{text} {rank}"
        # By who asked, so that one who asks only once in a process moves nobody else's draws.
        self.draws: collections.Counter[str] = collections.Counter()

    def draw(self, asker: str, bits: int = 128) -> int:
        self.draws[asker] += 1
        address = f"{self._key} {asker} {self.draws[asker]}".encode()
        drawn = hashlib.shake_256(address).digest(-(-bits // 8))
        return int.from_bytes(drawn, "little") % (1 << bits)

    def install(self) -> None:
        self._install_for_python()
        when_imported("numpy.random", self._install_for_numpy)
        for name in (it.name for it in registry.frameworks() if it.adapter):
            when_imported(name, functools.partial(self._install_for, name))
        os.register_at_fork(before=self._count_fork, after_in_child=self._branch)

    def _install_for_python(self) -> None:
        seed = random.Random.seed

        @functools.wraps(seed)
        def seed_from_run(generator: Any, a: Any = None, version: int = 2) -> None:
            asker = sys._getframe(1)
            if asker.f_back and asker.f_globals is vars(random):
                asker = asker.f_back
            file = asker.f_code.co_filename
            if a is None and (is_installed(file) or not file.startswith(_STANDARD_LIBRARY)):
                a = self.draw(asker.f_code.co_name)
            seed(generator, a, version)

        random.Random.seed = seed_from_run  # type: ignore[assignment, method-assign]
        random.seed = random.random.__self__.seed  # type: ignore[attr-defined]
        random.seed(self.draw("@python"))

    def _install_for_numpy(self) -> None:
        module: Any = sys.modules["numpy.random"]
        module.seed(module.SeedSequence(self.draw("@numpy")).generate_state(4))
        module.bit_generator.randbits = lambda bits: self.draw(_caller(), bits)

    def _install_for(self, name: str) -> None:
        registry.adapter_named(name).take_entropy(lambda: self.draw(f"@{name}", 63))

    def _count_fork(self) -> None:
        self.draws["@fork"] += 1

    def _branch(self) -> None:
        self._key += f" {self.draws['@fork']}"
        self.draws.clear()


def _caller() -> str:
    return sys._getframe(2).f_code.co_name
