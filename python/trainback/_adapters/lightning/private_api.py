"""Every private name of Lightning that trainback uses."""

import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from trainback._interface.private_names import Attribute, PrivateNames

# The same library goes by two names, whose classes do not mix.
_uses_old_name = "pytorch_lightning" in sys.modules and "lightning" not in sys.modules
lightning = importlib.import_module("pytorch_lightning" if _uses_old_name else "lightning.pytorch")

_names = PrivateNames(lightning.__name__)
_attribute = _names.attribute

# Of a Trainer.
data_fetcher = _attribute("fit_loop._data_fetcher")
combined_loader = _attribute("fit_loop._combined_loader")
training_loaders = _attribute("fit_loop._combined_loader.flattened", list)
logged_results = _attribute("fit_loop.epoch_loop._results", dict)
logged_steps = _attribute("fit_loop.epoch_loop._batches_that_stepped", int)
callback_metrics = _attribute("_logger_connector._callback_metrics", dict)
epoch_progress = _attribute("fit_loop.epoch_progress")
reset_epoch_loop = _attribute("fit_loop.epoch_loop.reset", Callable)
validation_loaders = _attribute("fit_loop.epoch_loop.val_loop._combined_loader.flattened", list)
end_fit = _attribute("fit_loop.on_run_end", Callable)
batches_in_epoch = _attribute("fit_loop.epoch_loop.batch_progress.current.ready", int)
received_sigterm = _attribute("_signal_connector.received_sigterm", bool)
checkpoint_connector = _attribute("_checkpoint_connector")
# They are set for a while after it has loaded a checkpoint of its own.
RESTARTING = [_attribute(f"fit_loop{it}._restarting", bool) for it in ("", ".epoch_loop")]


class Stage(NamedTuple):
    loop: Attribute  # Of a Trainer.
    should_reload: Attribute  # Of that loop.


STAGES = {
    "training": Stage(_attribute("fit_loop"), _attribute("_should_reload_train_dl")),
    "validation": Stage(
        _attribute("fit_loop.epoch_loop.val_loop"), _attribute("_should_reload_val_dl")
    ),
}
# Of either loop.
set_up_data = _attribute("setup_data", Callable)
loaders_of_loop = _attribute("_combined_loader")

begin_loading = _attribute("resume_start", Callable)  # Of that connector.

# Of a CombinedLoader.
combining_mode = _attribute("_mode", str)
_structure = _attribute("_spec")
_unflatten = _names.member("torch.utils._pytree", "tree_unflatten")

# Of its own data fetcher: the iterators that it has opened, and what it has read ahead.
open_iterators = _attribute("iterator._iterator.iterators", list)
batches_ahead = _attribute("batches", list)
fetcher_length = _attribute("length")

# Of the results, and of one metric in them.
update_metrics = _attribute("update_metrics", Callable)
metric_defaults = _attribute("_defaults", dict)


def package_of(trainer: Any) -> Any:
    """The library, by the name that this Trainer has it under."""
    names = (it.__module__.partition(".trainer.")[0] for it in type(trainer).__mro__)
    return sys.modules[next(it for it in names if it in ("lightning.pytorch", "pytorch_lightning"))]


def joiner(combined: Any) -> Callable[[list[Any]], Any]:
    """Puts a batch of each loader into the containers that the loaders were given in."""
    return lambda batches: _unflatten()(batches, _structure(combined))


def only_part(combined: Any, batch: Any) -> Any:
    """The reverse, for a single loader."""
    shape = joiner(combined)([None])
    while shape is not None:
        key = next(iter(shape)) if isinstance(shape, dict) else 0
        shape, batch = shape[key], batch[key]
    return batch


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
