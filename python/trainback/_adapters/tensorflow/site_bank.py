"""The counters of the random ops in one graph."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

from trainback._adapters.tensorflow.counters import COUNTERS, Bank, State
from trainback._adapters.tensorflow.random_ops import Site, seeds_of


class SiteBank(Bank):
    def __init__(self, stem: str, sites: dict[str, Site]) -> None:
        self._sites: dict[str, Site] = {}
        seeds = {seeds_of(it.node) for it in sites.values()}
        self._given = COUNTERS.open(stem, self, seeds)  # A graph may gain their ops later.
        self.add(sites)

    @abc.abstractmethod
    def read_variables(self, names: list[str]) -> Sequence[Any]: ...

    @abc.abstractmethod
    def write_variables(self, states: dict[str, State]) -> None:
        """Makes those that do not exist."""

    def add(self, sites: dict[str, Site]) -> None:
        self._sites |= sites
        self._set(sites)

    def read(self) -> dict[str, State]:
        variables = {name: it.variable for name, it in self._sites.items() if it.variable}
        values = self.read_variables([*variables.values()]) if variables else []
        states = {name: tuple(it.tolist()) for name, it in zip(variables, values, strict=True)}
        kernels = {name: it.kernel.state for name, it in self._sites.items() if it.kernel}
        return self._given | states | kernels

    def write(self, states: Mapping[str, State]) -> None:
        self._given = dict(states)
        self._set(self._sites)

    def _set(self, sites: dict[str, Site]) -> None:
        variables = {}
        for name, site in sites.items():
            state = self._given.pop(name, None) or COUNTERS.first_state(*seeds_of(site.node))
            if site.kernel:
                site.kernel.state = state
            else:
                variables[site.variable] = state
        if variables:
            self.write_variables(variables)
