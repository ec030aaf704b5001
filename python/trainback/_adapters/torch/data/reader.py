"""Reads one batch of a map-style dataset, in a worker or in the main process alike."""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from trainback import _core
from trainback._adapters.torch import private_api
from trainback._adapters.torch.data.loader_parts import WorkerResult, start_worker
from trainback._adapters.torch.data.workers import WorkerStatus
from trainback._base.errors import Blame, blamed, headline
from trainback._base.records import Samples, records_at
from trainback._base.script import line_of
from trainback._interface.source import Batch
from trainback._sources.attributes import generators_to_seed
from trainback._sources.batches import leaves
from trainback._sources.generator_states import GeneratorStates
from trainback._sources.keyed_streams import KeyedStreams
from trainback._sources.subsets import kept_copy


class Request(NamedTuple):
    indices: Any  # One index if the loader does not batch.
    seed: int | None  # None leaves the generators alone.
    number: int = -1  # Of the batch in its pass.

    @property
    def pass_key(self) -> int:
        return (self.seed or 0) >> 1


class Reply(WorkerResult):
    is_batched = True
    kept: list[Any] | None = None  # Its samples, if they are wanted.

    def __init__(self, indices: Any, value: Any = None, error: Any = None) -> None:
        self.indices, self.value, self.error = indices, value, error
        self.blame = Blame()

    def fail(
        self,
        error: Exception,
        where: str,
        find_blame: Callable[[], Blame],
        called: Mapping[str, Any] | None = None,
    ) -> None:
        """Call while handling the error. `called` are the objects that `find_blame` calls."""
        self.error = error
        if worker := torch.utils.data.get_worker_info():
            place = f"in DataLoader worker process {worker.id}"
            self.error = private_api.exception_wrapper()(where=place)
        with GeneratorStates(called or {}).preserved():
            blame = find_blame()
        compared = f" (expected {blame.expected}, got {blame.actual})" if blame.actual else ""
        self.blame = blame._replace(where=line_of(error, where), message=headline(error) + compared)

    def open(self, records: _core.Records) -> Any:
        """The batch, or the exception as DataLoader would have raised it."""
        if self.error is None:
            return self.value
        try:
            if isinstance(self.error, Exception):
                raise self.error
            self.error.reraise()
        except Exception as error:
            blamed(error, self.blame._replace(records=records))
            raise


class BatchReader(torch.utils.data.Dataset):  # type: ignore[misc]
    """Stands between the workers and the script's dataset, to seed each batch and to see which
    sample is at fault when it cannot be made."""

    def __init__(self, loader: Any) -> None:
        self.dataset, self._collate = loader.dataset, loader.collate_fn
        self._batched = loader.batch_sampler is not None
        self._start_worker = loader.worker_init_fn
        self._streams = KeyedStreams({"torch": 0})
        self._own_generators: list[Any] | None = None
        self.tracked: list[Any] = []  # Generators whose states are saved, and so need no seed.
        self.status = WorkerStatus(loader.num_workers) if loader.num_workers else None
        self._cells: Any = None  # In a worker: its own part of the status.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_own_generators": None}  # For workers that are spawned.

    def start_worker(self, number: int) -> None:
        assert self.status
        self._cells, self._own_generators = self.status.cells_of(number), None
        self._cells[0] = -1
        start_worker(self.dataset, self._start_worker, number)

    def records(self, indices: Any) -> _core.Records:
        return records_at(indices if self._batched or isinstance(indices, list) else [indices])

    def open(self, reply: Reply, records: _core.Records | None = None) -> Batch:
        """Raises the loader's error. `records` are those of the reply, if they are at hand."""
        records = self.records(reply.indices) if records is None else records
        samples = Samples(self._collate, reply.kept, self.dataset, reply.indices)
        return Batch(reply.open(records), records, samples=samples if self._batched else None)

    def __getitem__(self, request: Request) -> Reply:
        if self._cells is None:
            return self._read_seeded(request)
        self._cells[0], self._cells[1], self._cells[2] = request.number, request.pass_key, -1
        reply = self._read_seeded(request)
        self._cells[0] = -1
        return reply

    def _read_seeded(self, request: Request) -> Reply:
        if request.seed is None:
            return self._read(request.indices)
        if self._own_generators is not None:
            return self._read_with(self._own_generators, request.indices, request.seed)
        data = [self.dataset, self._collate]
        before = generators_to_seed(data, self.tracked)
        reply = self._read_with(before, request.indices, request.seed)
        # A dataset may make its generator when it is first read.
        self._own_generators = after = generators_to_seed(data, self.tracked)
        return reply if len(after) == len(before) else self._read_seeded(request)

    def _read_with(self, generators: list[Any], indices: Any, seed: int) -> Reply:
        states = [kind.get(generator) for generator, kind in generators]
        for number, (generator, kind) in enumerate(generators):
            kind.seed(generator, _core.mix(seed, number))
        threads, set_thread_count = torch.get_num_threads(), private_api.thread_count_setter()
        set_thread_count(1)  # As in a worker: it decides the order of a long sum.
        try:
            with self._streams.at(seed):
                return self._read(indices)
        finally:
            set_thread_count(threads)
            for (generator, kind), state in zip(generators, states, strict=True):
                kind.set(generator, state)

    def _read(self, indices: Any) -> Reply:
        samples: list[Any] = []
        try:
            if not self._batched:
                return Reply(indices, self._collate(self.dataset[indices]))
            if getattr(self.dataset, "__getitems__", None):
                samples = self.dataset.__getitems__(indices)
            elif self._cells is None:
                for index in indices:
                    samples.append(self.dataset[index])
            else:
                for self._cells[2], index in enumerate(indices):
                    samples.append(self.dataset[index])
                self._cells[2] = -1
            kept = kept_copy(samples)
            reply = Reply(indices, self._collate(samples))
            reply.kept = kept
        except Exception as error:
            collating = self._batched and len(samples) == len(indices)
            reply = Reply(indices)
            reply.fail(
                error,
                "the collate function" if collating else "the dataset",
                functools.partial(self._blame, indices, samples) if self._batched else Blame,
                {"dataset": self.dataset, "collate": self._collate},
            )
        return reply

    def _blame(self, indices: Sequence[Any], samples: Any) -> Blame:
        if not isinstance(samples, list):
            return Blame()
        if len(samples) == len(indices):
            return blame_collation(samples, self._collate)
        if not getattr(self.dataset, "__getitems__", None):
            return Blame(rows=[len(samples)])
        rows = [at for at, it in enumerate(indices) if _raises(self.dataset.__getitems__, [it])]
        return Blame(rows=rows or None)


def _raises(function: Callable[[Any], Any], argument: Any) -> bool:
    try:
        function(argument)
    except Exception:
        return True
    return False


def _form(sample: Any) -> dict[str, str]:
    return {
        path: f"{str(leaf.dtype).removeprefix('torch.')}{list(leaf.shape)}"
        if hasattr(leaf, "shape") and hasattr(leaf, "dtype")
        else type(leaf).__name__
        for path, leaf in leaves(sample)
    }


def blame_collation(samples: list[Any], collate: Callable[[Any], Any]) -> Blame:
    """Blames the samples that are unlike most, if the rest go together without them."""
    forms = [_form(sample) for sample in samples]
    usual, count = collections.Counter(map(repr, forms)).most_common(1)[0]
    odd = [row for row, form in enumerate(forms) if repr(form) != usual]
    rest = [sample for row, sample in enumerate(samples) if row not in odd]
    if odd and count > len(odd) and not _raises(collate, rest):
        expected, actual = _form(rest[0]), forms[odd[0]]
        path = next((at for at in expected | actual if expected.get(at) != actual.get(at)), "")
        shown = expected.get(path, "nothing"), actual.get(path, "nothing")
        return Blame("shape", rows=odd, expected=shown[0], actual=shown[1])
    alone = [row for row, sample in enumerate(samples) if _raises(collate, [sample])]
    return Blame(rows=alone or None)
