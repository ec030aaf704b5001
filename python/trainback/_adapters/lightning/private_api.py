"""Every private name of Lightning that trainback uses."""

import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from trainback._interface.private_names import PrivateNames

# The same library goes by two names, whose classes do not mix.
_uses_old_name = "pytorch_lightning" in sys.modules and "lightning" not in sys.modules
lightning = importlib.import_module("pytorch_lightning" if _uses_old_name else "lightning.pytorch")

_names = PrivateNames(lightning.__name__)
_attribute = _names.attribute

# Of a Trainer.
data_fetcher = _attribute("fit_loop._data_fetcher")
training_loaders = _attribute("fit_loop._combined_loader.flattened", list)
logged_results = _attribute("fit_loop.epoch_loop._results", dict)
logged_steps = _attribute("fit_loop.epoch_loop._batches_that_stepped", int)
callback_metrics = _attribute("_logger_connector._callback_metrics", dict)
epoch_progress = _attribute("fit_loop.epoch_progress")
reset_epoch_loop = _attribute("fit_loop.epoch_loop.reset", Callable)

# Of the results, and of one metric in them.
update_metrics = _attribute("update_metrics", Callable)
metric_defaults = _attribute("_defaults", dict)

# Gives a training_step the loader's iterator, in place of a batch.
iterator_fetcher_class = _names.member(
    f"{lightning.__name__}.loops.fetchers", "_DataLoaderIterDataFetcher", type
)


def progress_trackers(trainer: Any) -> dict[str, Any]:
    """The counters of the fit loop and of the loops within it, by their paths."""
    found = dict(_trackers_in(trainer.fit_loop, ""))
    if "epoch_loop.batch_progress" not in found:
        raise _names.mismatch("fit_loop.epoch_loop.batch_progress")
    return found


def _trackers_in(loop: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in vars(loop).items():
        if name.endswith("progress"):
            yield prefix + name, value
        elif name.endswith(("_loop", "_optimization")):
            yield from _trackers_in(value, f"{prefix}{name}.")
