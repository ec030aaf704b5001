"""What the sources for a DataLoader have in common."""

import contextlib
import multiprocessing
import signal
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from trainback import _core
from trainback._adapters.torch import generators, private_api
from trainback._adapters.torch.data.workers import SupervisedLoader
from trainback._interface.source import DataContext, length_of
from trainback._sources.generator_states import GeneratorStates

plain_iter = torch.utils.data.DataLoader.__iter__  # `record` replaces it in the class.
_WORKERS = "@workers"
_WORKER_SETTINGS = (
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "pin_memory",
    "prefetch_factor",
    "timeout",
)


class WorkerResult:
    """What a worker sends. Not a tuple, which DataLoader would take apart to pin its memory."""

    value: Any = None

    def pin_memory(self) -> "WorkerResult":
        self.value = private_api.pin_memory()(self.value)
        return self


def stand_in_for(loader: Any, dataset: Any, **own: Any) -> Any:
    """A loader with the script's workers, for a dataset whose items are whole batches."""
    settings = {name: getattr(loader, name) for name in _WORKER_SETTINGS} | own
    return SupervisedLoader(
        dataset,
        batch_size=None,
        collate_fn=_unchanged,
        worker_init_fn=dataset.start_worker,
        **settings,
    )


def settings_of(loader: Any) -> dict[str, str]:
    batches = loader.batch_sampler
    found = {
        "the batch size": getattr(batches, "batch_size", loader.batch_size),
        "drop_last": getattr(batches, "drop_last", loader.drop_last),
        "the dataset's length": length_of(loader.dataset),
    }
    return {name: str(value) for name, value in found.items() if value is not None}


def pass_settings(loader: Any) -> dict[str, str]:
    """With the script's own draws, the workers decide the bits too."""
    return {**settings_of(loader), "the number of workers": str(loader.num_workers)}


def changed_settings(saved: dict[str, str], loader: Any) -> list[str]:
    now = pass_settings(loader)
    changed = [name for name in now if saved.get(name, now[name]) != now[name]]
    return [f"{name} was {saved[name]} and is now {now[name]}" for name in changed]


def datasets_of(loader: Any) -> list[Any]:
    """Outermost first, as through a Subset."""
    chain = [loader.dataset]
    while (inner := getattr(chain[-1], "__dict__", {}).get("dataset")) is not None and len(
        chain
    ) < 8:
        chain.append(inner)
    return chain


def samplers_of(loader: Any) -> list[Any]:
    """Outermost first."""
    chain = [loader.batch_sampler if loader.batch_sampler is not None else loader.sampler]
    while (inner := _sampler_within(chain[-1])) is not None and len(chain) < 8:
        chain.append(inner)
    return chain


def _sampler_within(sampler: Any) -> Any:
    inner = getattr(sampler, "sampler", None)
    return getattr(sampler, "batch_sampler", None) if inner is None else inner


def generators_of(loader: Any, with_globals: bool) -> GeneratorStates:
    roots = {"loader": loader.generator, "dataset": loader.dataset, "collate": loader.collate_fn}
    return GeneratorStates(roots | {"sampler": samplers_of(loader)}, with_globals)


def kept_workers(loader: Any) -> Any:
    if private_api.makes_plain_iterators(loader):
        return private_api.persistent_iterator(loader)
    return vars(loader).get(_WORKERS)


def keep_workers(loader: Any, workers: Any) -> None:
    """Where PyTorch keeps persistent ones, since libraries clear that to end them. A loader with
    iterators of its own needs that place itself."""
    if private_api.makes_plain_iterators(loader):
        private_api.persistent_iterator.set(loader, workers)
    else:
        vars(loader)[_WORKERS] = workers


def set_epoch_of(loader: Any, epoch: int) -> None:
    for part in (*samplers_of(loader), loader.dataset):
        if callable(getattr(part, "set_epoch", None)):
            part.set_epoch(epoch)


def seed_of(loader: Any, context: DataContext) -> int:
    """As in PyTorch, everything follows from the loader's generator, or else from torch's."""
    if loader.generator is not None:
        return generators.KIND.fingerprint(loader.generator)
    return context.seeds["torch"]


def _unchanged(reply: Any) -> Any:
    return reply


def generator_holder(loader: Any) -> Any:
    return types.SimpleNamespace(generator=loader.generator)


def start_worker(dataset: Any, scripts_own: Callable[[int], None] | None, number: int) -> None:
    """The script's code finds its own dataset in get_worker_info(), and not our stand-in."""
    if dataset is not None:
        object.__setattr__(torch.utils.data.get_worker_info(), "dataset", dataset)
    if (parent := multiprocessing.parent_process()) and parent.pid:
        _core.obey_sigterm_only_from(parent.pid)
    if signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:  # It is sent to the whole job.
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    if scripts_own:
        scripts_own(number)


@contextlib.contextmanager
def persistent_loaders_drawing_nothing() -> Iterator[None]:
    """A loader with persistent workers, say for validation, draws their seed from torch's generator
    once in a process. After a resume that would be one draw too many, so it draws from a copy."""
    loader_class = torch.utils.data.DataLoader
    make_iterator = private_api.make_iterator(loader_class)

    def make_with_copy(loader: Any) -> Any:
        if not loader.persistent_workers or loader.generator is not None:
            return make_iterator(loader)
        loader.generator = torch.Generator().set_state(torch.get_rng_state())
        try:
            return make_iterator(loader)
        finally:
            loader.generator = None

    private_api.make_iterator.set(loader_class, make_with_copy)
    try:
        yield
    finally:
        if private_api.make_iterator(loader_class) is make_with_copy:
            private_api.make_iterator.set(loader_class, make_iterator)
