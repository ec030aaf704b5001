"""A loader's workers, which can be started again exactly as they were after any batch.

A worker sends its generators' states along with each batch. Those of the batches that the script
has taken, and the state that the workers were forked from, are all that is needed of them.
"""

import collections
import contextlib
import pickle
from collections.abc import Iterator
from typing import Any

import torch

from trainback._adapters.torch import private_api
from trainback._adapters.torch.data.batch_order import BatchOrder, storable
from trainback._adapters.torch.data.loader_parts import datasets_of, stand_in_for
from trainback._adapters.torch.data.reader import BatchReader, Reply, Request
from trainback._base.errors import Blame, blame_of, blamed
from trainback._core import Error
from trainback._sources.frozen import SCALARS_ONLY, PlainAttributes
from trainback._sources.generator_states import GeneratorStates

_BLANK = -1  # The number of a request that only takes up a worker's turn.
_Task = tuple[int, Any]  # A batch's number and indices. A plain tuple is the cheapest to send.


def _roots(loader: Any) -> dict[str, Any]:
    return {"dataset": loader.dataset, "collate": loader.collate_fn}


def _unpickled(states: list[bytes]) -> list[dict[str, Any]]:
    return [pickle.loads(it) if it else {} for it in states]


class _Reply(Reply):
    """Only what differs from these defaults is sent, which saves the main process time."""

    indices: Any = None
    error: Any = None
    blame = Blame()
    number = _BLANK
    states = b""  # Pickled, so that the main process need not unpack them for each batch.

    def __init__(self) -> None:
        pass


class _Reader(BatchReader):
    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self._roots = _roots(loader)
        # For each worker: the states to take on, and batches to read in vain after that.
        self.starts: list[tuple[dict[str, Any], list[Any]]] = []
        self._start: Any = None
        self._generators: GeneratorStates
        self._unmoved: dict[str, Any] = {}

    def start_worker(self, number: int) -> None:
        self._start = self.starts[number]
        super().start_worker(number)

    def __getitem__(self, task: Any) -> Reply:
        reply, request = _Reply(), Request(task[1], None, task[0])
        if request.number == _BLANK:
            return reply
        if is_first := self._start is not None:
            self._catch_up(request, *self._start)
        read = super().__getitem__(request)
        reply.number, reply.value = request.number, read.value
        if read.error is not None or read.kept is not None:
            vars(reply).update(vars(read))
        if is_first:
            self._find_generators()
        moved = {
            k: it for k, it in self._generators.get().items() if it is not self._unmoved.get(k)
        }
        reply.states = pickle.dumps(moved) if moved else b""
        return reply

    def _catch_up(self, request: Request, states: dict[str, Any], dropped: list[Any]) -> None:
        self._start, self._generators = None, GeneratorStates(self._roots)
        self._unmoved = {k: it for k, it in self._generators.get().items() if k not in states}
        if states.keys() - self._generators.names:  # The dataset makes one at its first sample.
            with self._generators.preserved():
                super().__getitem__(request)
            self._find_generators()
        self._generators.set(states)
        for indices in dropped:
            super().__getitem__(Request(indices, None))

    def _find_generators(self) -> None:
        found = GeneratorStates(self._roots)
        if found.names != self._generators.names:
            self._generators, self._unmoved = found, {}


class _Requests:
    """The sampler of the stand-in. It does not know the pool, which has to end when dropped."""

    def __init__(self, seeder: Any) -> None:
        self.order: BatchOrder
        self.first_number = 0  # Of this pass's first batch, among those of all passes.
        self.opens = 0  # How often the script's sampler is still to be opened.
        self.may_draw = True
        self.repeated: collections.deque[_Task] = collections.deque()
        self._seeder = seeder
        self.seed_state: Any = None  # That of the generator just before it gave the workers' seed.

    def __iter__(self) -> "_Requests":
        if self.opens > 0:
            self.opens -= 1
            self.order.open()
        if self.seed_state is None:
            self.seed_state = self._seeder.get_state().numpy()
        return self

    def __next__(self) -> _Task:
        if self.repeated:
            return self.repeated.popleft()
        if not self.may_draw:
            raise StopIteration
        order = self.order
        number = self.first_number + order.taken + len(order.ahead)
        return number, order.draw()


class WorkerPool:
    """Lives as long as its workers would: for one pass, or for all if they are persistent."""

    def __init__(self, loader: Any) -> None:
        self._count = loader.num_workers
        self._seeder = loader.generator or torch.default_generator
        self.reader, self._requests = _Reader(loader), _Requests(self._seeder)
        self._stand_in = stand_in_for(
            loader, self.reader, sampler=self._requests, generator=loader.generator
        )
        self.iterator: Any = None  # PyTorch's, while the workers run.
        # What the workers inherit, and how that was when they were first started.
        self._generators = GeneratorStates(_roots(loader), with_globals=False)
        self._attributes = PlainAttributes([(it, SCALARS_ONLY) for it in datasets_of(loader)])
        self._origin = self._generators.get(), self._attributes.freeze()
        self._states = [b""] * self._count
        # Persistent workers still read what they were given in a pass that the script has left.
        self._dropped: list[list[Any]] = [[] for _ in range(self._count)]
        self._before_last: tuple[list[bytes], list[list[Any]]] = [], []  # Those two, a batch ago.
        self._blanks = 0
        self._fatal: dict[int, Exception] = {}  # By the number of the batch that killed a worker.
        self.order: BatchOrder | None = None
        self._is_just_resumed = False

    def begin(self, order: BatchOrder) -> None:
        """Does what iter(loader) does."""
        requests = self._requests
        if self._blanks:  # The workers have not been given all that they had been before.
            self.stop()
        if self.order:
            self._dropped = self._unreported()
            requests.first_number += self.order.taken + len(self.order.ahead)
        self.order = requests.order = order
        self._blanks, self._fatal, self._is_just_resumed = 0, {}, False
        requests.repeated.clear()
        requests.may_draw = True
        if self.iterator is not None:
            requests.opens = 1
            self.iterator = iter(self._stand_in)
        elif requests.seed_state is None:
            requests.opens, self.reader.starts = 2, [({}, [])] * self._count
            self.iterator = iter(self._stand_in)
        else:
            order.open()
            for _ in range(self._count * self._stand_in.prefetch_factor):
                with contextlib.suppress(StopIteration):
                    order.draw()
            self._restart()

    def _unreported(self) -> list[list[Any]]:
        """For each worker: what it has been given since its last states."""
        given = [list(it) for it in self._dropped]
        if self.order:
            for number, indices in enumerate(self.order.ahead, self.order.taken):
                given[number % self._count].append(indices)
        return given

    def _restart(self) -> None:
        """Starts workers as they were after the last batch taken. It draws nothing."""
        order, requests = self.order, self._requests
        assert order
        self.stop()
        # PyTorch gives its first request to worker 0.
        self._blanks = order.taken % self._count
        blank: _Task = _BLANK, None
        requests.repeated = collections.deque([blank] * self._blanks)
        for number, indices in enumerate(order.ahead, requests.first_number + order.taken):
            is_fatal = number in self._fatal
            requests.repeated.append(blank if is_fatal else (number, indices))
        self.reader.starts = list(zip(_unpickled(self._states), self._dropped, strict=True))
        self._stand_in.generator = seeder = torch.Generator(self._seeder.device)
        seeder.set_state(torch.from_numpy(requests.seed_state))
        requests.opens, requests.may_draw = 0, False
        with self._as_at_origin():
            self.iterator = iter(self._stand_in)
        requests.may_draw = self._blanks == 0

    @contextlib.contextmanager
    def _as_at_origin(self) -> Iterator[None]:
        with self._generators.preserved(), self._attributes.as_in(self._origin[1]):
            self._generators.set(self._origin[0])
            yield

    def stop(self) -> None:
        for iterator in (self.iterator, private_api.persistent_iterator(self._stand_in)):
            if iterator is not None:
                private_api.shut_down_workers(iterator)()
        self.iterator = None
        private_api.persistent_iterator.set(self._stand_in, None)

    def next_reply(self) -> Reply:
        order, first = self.order, self._requests.first_number
        assert order
        self._is_just_resumed = False
        if self.iterator is None and not order.ahead:
            raise StopIteration
        reply = self._await(first + order.taken)
        while first + order.taken < reply.number:  # PyTorch raised in place of these.
            order.take()
        worker = order.taken % self._count
        reply.indices = order.take()
        self._before_last = self._states[:], self._dropped[:]
        self._states[worker], self._dropped[worker] = reply.states or self._states[worker], []
        return reply

    def _await(self, number: int) -> _Reply:
        """A worker that dies takes finished batches with it. New workers read those again."""
        while True:
            if self.iterator is None:
                self._restart()
            try:
                while self._blanks:
                    next(self.iterator)
                    self._blanks -= 1
                self._requests.may_draw = True
                reply: _Reply = next(self.iterator)
            except StopIteration:
                raise
            except Exception as error:
                if not self._note_deaths(number, error):
                    raise
                self.stop()
                continue
            if number in self._fatal:
                reply.number, reply.error = number, self._fatal.pop(number)
                reply.blame = blame_of(reply.error)
            return reply

    def _note_deaths(self, awaited: int, error: Exception) -> bool:
        assert self.reader.status
        deaths = self._stand_in.deaths()
        for worker, how in deaths.items():
            number, _, row = self.reader.status.reading(worker)
            blame = Blame("signal", "a DataLoader worker", how, [row] if row >= 0 else None)
            if not isinstance(error, RuntimeError):  # The broken connection was noticed first.
                error = RuntimeError(f"DataLoader worker {worker} exited unexpectedly: {how}")
            if number < awaited or number in self._fatal:  # New workers might die for ever.
                raise blamed(error, blame._replace(rows=None))
            self._fatal[number] = blamed(error, blame)
        return bool(deaths)

    def capture(self, between_passes: bool = False, before_last: bool = False) -> Any:
        states, dropped = self._before_last if before_last else (self._states, self._dropped[:])
        return {
            "seed": self._requests.seed_state,
            "generators": self._origin[0],
            "attributes": self._attributes.changes(self._attributes.freeze(), self._origin[1]),
            "states": _unpickled(states),
            "dropped": storable(self._unreported() if between_passes else dropped),
        }

    def restore(self, saved: Any, order: BatchOrder | None = None) -> None:
        """Within the pass of `order`, or else between passes."""
        if order is None and self._is_just_resumed:
            return
        if saved["dropped"] is None:
            raise Error(
                "cannot restore a DataLoader's persistent workers, which have read ahead in a pass "
                "that the script left: the dataset's keys cannot be stored; use numbers or text"
            )
        self.stop()
        self.order, self._fatal, self._is_just_resumed = order, {}, order is not None
        self._requests.seed_state = saved["seed"]
        with self._attributes.as_in(self._attributes.freeze()):
            self._attributes.apply(saved["attributes"])
            self._origin = saved["generators"], self._attributes.freeze()
        is_same = len(saved["states"]) == self._count
        states = saved["states"] if is_same else [{}] * self._count
        self._states = [pickle.dumps(it) for it in states]
        self._dropped = [*saved["dropped"]] if is_same else [[] for _ in states]
        if order:
            self._requests.order = order
            if order.ahead:
                self._restart()
