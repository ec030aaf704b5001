"""Hugging Face's streaming datasets. Many a script has a module `datasets` of its own."""

from trainback._interface.registry import Framework

FRAMEWORK = Framework("datasets.iterable_dataset", 7, f"{__name__}.adapter")
