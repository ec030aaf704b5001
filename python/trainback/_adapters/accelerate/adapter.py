"""Accelerate's answers to the questions of the Adapter interface."""

from trainback._adapters.accelerate import accumulation
from trainback._interface.adapter import Adapter


class AccelerateAdapter(Adapter):
    accessor_for = staticmethod(accumulation.accessor_for)


ADAPTER = AccelerateAdapter()
