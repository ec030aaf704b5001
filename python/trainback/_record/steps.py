"""Makes each turn of the script's training loop a step of a Loop."""

import ast
import collections
import functools
import math
import time
from types import FrameType
from typing import Any

from trainback._heap import iterators, kinds
from trainback._heap.baseline import Baseline
from trainback._interface.passes import LoaderPass
from trainback._interface.source import Batch
from trainback._interface.state import WeightSampler
from trainback._loop.loop import Loop
from trainback._record.feed import ScriptFeed
from trainback._record.loops import Entered
from trainback._record.rewind import ScriptRewinder
from trainback._record.source import remaking
from trainback._record.state import FoundState, OwnLoop
from trainback._record.turns import Turn
from trainback._script import syntax
from trainback._sources.batches import begin_hash, leaves
from trainback._state import arrays, functional

# For the snapshots at the end of a pass that may be the last: seconds, and a share of the time.
_FREE_SECONDS, _SHARE = 2.0, 0.01
_FREE_REQUESTS, _SECONDS_A_REQUEST = 16, 10  # Likewise for those after the start of a pass.
_BATCHES_KEPT = 16  # Of one step, to look for a NaN in.


class Steps:
    def __init__(self, loop: Loop, state: FoundState, baseline: Baseline) -> None:
        self.loop, self._state, self._source = loop, state, OwnLoop()
        assert isinstance(loop.rewinder, ScriptRewinder)
        self._rewinder = loop.rewinder
        self._is_advancing = False  # Whether the loop is asking its iterator for an item.
        self._baseline = baseline
        self._turn: Turn | None = None
        self._made: list[Any] = []  # The arrays of the turn that is being closed.
        loop.find_objects = lambda: (
            state.find()[0] | {f"@{at}": it for at, it in enumerate(self._made)}
        )
        self.is_in_turn = False
        self._is_functional = False  # Whether the turn has replaced its weights with new arrays.
        self._losses: list[Any] = []
        self._batches: collections.deque[Batch] = collections.deque(maxlen=_BATCHES_KEPT)
        self._began, self._seconds_saving = time.monotonic(), 0.0
        self._requests = 0

    @property
    def _feed(self) -> ScriptFeed | None:
        feed = self.loop.feed
        return feed if isinstance(feed, ScriptFeed) else None

    def begin_pass(self, loops: list[Entered]) -> None:
        """It completes a step that the script has left by `break`."""
        loop, follows_a_pass = self.loop, self.loop.begun
        loop.leave_pass()
        loop.begin_pass(self._source, loop.progress.epoch)
        self._rewinder.watch(loops[-1])
        has_time = (
            self._requests < _FREE_REQUESTS + (time.monotonic() - self._began) / _SECONDS_A_REQUEST
        )
        # So that a restart seldom runs the code that saves an epoch's results again.
        if (
            follows_a_pass
            and has_time
            and remaking.writes_between_passes(loops[0].loop.node, loops[-1].loop.node)
        ):
            self._requests += 1
            loop.request_snapshot()

    def begin_turn(self, entered: Entered) -> Any:
        """Gives the loop's next item, or raises StopIteration."""
        loop = self.loop
        self._state.last_updated = [] if self._is_functional else [*self._state.updated.values()]
        self.is_in_turn, self._losses, self._state.updated = True, [], {}
        self._is_functional = False
        self._batches.clear()
        self._turn = Turn(entered, self._baseline) if functional.is_possible() else None
        self._rewinder.begin_turn(entered)
        item = self._next_item(entered)
        if not self._batches:
            if feed := self._feed:
                item = self._after_skips(entered, item, feed)
                feed.show_item(item)
            loop.begin_step(_hashed(Batch(item)))
        entered.count += 1
        return item

    def _next_item(self, entered: Entered) -> Any:
        self._is_advancing = True
        try:
            return next(entered.iterator)
        except Exception as error:
            if type(error) is not StopIteration:
                self._rewinder.keep()  # The traceback will hold the loop, which thus is never left.
            raise
        finally:
            self._is_advancing = False

    def _after_skips(self, entered: Entered, item: Any, feed: ScriptFeed) -> Any:
        is_data = any(type(it) not in kinds.SCALARS for _, it in leaves(item))
        for _ in range(feed.items_to_skip(self.loop.progress.step) if is_data else 0):
            item, entered.count = next(entered.iterator), entered.count + 1
        return item

    def read(self, source: LoaderPass) -> Any:
        """A batch that the step trains on."""
        loop, is_first = self.loop, not self._batches
        if not self._is_advancing:
            self._rewinder.note_read(source)
        loop.expect_batch(source.upcoming())
        feed, self._rewinder.has_data_ended = self._feed, False
        try:
            context = loop.state.context
            batch = feed.read(source, is_first, loop.progress, context) if feed else source.read()
        except StopIteration:
            self._rewinder.has_data_ended = True
            raise
        except Exception:
            self._rewinder.keep()  # Now, since the script may close its data as the error leaves.
            raise
        self._batches.append(_hashed(batch))
        (loop.begin_step if is_first else loop.add_batch)(batch)
        return batch.value

    def add_loss(self, loss: Any) -> None:
        if loss is not None:
            self._losses.append(loss)

    def add_update(self, weights: WeightSampler) -> None:
        self._state.updated[id(weights)] = weights

    def close_turn(self, frame: FrameType | None) -> None:
        """The recording ends here if the turn has spoiled the weights. `frame` is its loop's."""
        loop, self.is_in_turn = self.loop, False
        if loop.batch is None:
            return
        if self._turn and frame and self.is_idle:
            self._read_variables(self._turn, frame)
        losses, self._losses = self._losses, []
        if losses:
            loop.note_losses(losses, functools.partial(_first_flawed, tuple(self._batches)))
        self._made = []
        if feed := self._feed:
            feed.require_skips_done(loop.progress.step)
            if frame:
                feed.show_variables(frame)

    def _read_variables(self, turn: Turn, frame: FrameType) -> None:
        """For a turn in which no framework has told of a gradient or an update."""
        if made := turn.made_arrays(frame):
            self._made, self._is_functional, step = made, True, self.loop.progress.step
            self.add_update(functools.partial(functional.sample, made))
            self.add_loss(turn.loss(frame, made, step))

    @property
    def is_idle(self) -> bool:
        """Whether the turn under way has yet to train."""
        return not self._losses and not self._state.updated

    def end_pass(self, outer: list[Entered]) -> None:
        """The loop has run out. The state is saved if the training may end here."""
        self.is_in_turn = False
        self.loop.drop_step()
        began, ends = time.monotonic(), [_may_end(it) for it in outer]
        has_time = self._seconds_saving < _FREE_SECONDS + _SHARE * (began - self._began)
        saves = False not in ends and (has_time or None not in ends)
        self.loop.end_pass(is_whole=True, saves=saves)
        self._seconds_saving += (time.monotonic() - began) * saves


def _hashed(batch: Batch) -> Batch:
    try:
        batch.entry = begin_hash(batch)
    except (ValueError, TypeError, BufferError, RecursionError):  # It holds no plain values.
        batch.entry = begin_hash(Batch(None, batch.records))
    return batch


def _first_flawed(batches: tuple[Batch, ...]) -> Batch | None:
    return next(filter(_is_flawed, batches), None)


def _is_flawed(batch: Batch) -> bool:
    floats = (arrays.as_floats(it) for _, it in leaves(batch.value))
    return any(it is not None and not math.isfinite(it.sum()) for it in floats)


def _may_end(entered: Entered) -> bool | None:
    """Whether this is the loop's last turn. None if that cannot be known."""
    node = entered.loop.node
    left = iterators.remaining(entered.iterator) if isinstance(node, ast.For) else None
    if left is None or (left > 0 and _can_be_left(node)):
        return None
    return left == 0


def _can_be_left(loop: Any) -> bool:
    return syntax.jumps_out(loop.body, ast.Break) or any(
        type(it) is ast.Return for it in syntax.in_scope(loop)
    )
