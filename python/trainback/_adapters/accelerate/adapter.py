"""Accelerate's answers to the questions of the Adapter interface."""

from trainback._adapters.accelerate import accumulation, loaders
from trainback._interface.adapter import Adapter


class AccelerateAdapter(Adapter):
    accessor_for = staticmethod(accumulation.accessor_for)
    attributes_of = staticmethod(loaders.attributes_of)
    source_for = staticmethod(loaders.source_for)
    watch_passes = staticmethod(loaders.watch)
    pass_of = staticmethod(loaders.pass_of)


ADAPTER = AccelerateAdapter()
