"""Stands between the script and each v1 Session that it runs."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from trainback._adapters.tensorflow import private_api
from trainback._adapters.tensorflow.counters import COUNTERS, State
from trainback._adapters.tensorflow.native_kernels import OwnSession
from trainback._adapters.tensorflow.nodes import without_marks
from trainback._adapters.tensorflow.random_ops import Site
from trainback._adapters.tensorflow.site_bank import SiteBank
from trainback._adapters.tensorflow.v1 import reach, variables
from trainback._adapters.tensorflow.v1.iterators import Iterators
from trainback._adapters.tensorflow.v1.reach import Call, Name
from trainback._adapters.tensorflow.v1.shadow_graph import ShadowGraph

Observer = Callable[[Sequence[Any]], None]  # It gets the results of each run.
# For a Session, the names of a run's fetches, and the ops that it reaches.
find_observer: Callable[[Any, list[str], list[Any]], Observer | None] = lambda *_: None  # noqa: E731

BANK_NAME = "Session"
_IN_A_CALLABLE = "a callable of its Session reads it, which cannot be fed"
_TOO_LATE = "its Session was made before trainback was imported"


class _Plan(NamedTuple):
    """What is to be done around each run with the same feeds, fetches and targets."""

    uncovered: list[str]
    reads: list[Any]  # The ops that take an element from an iterator,
    starts: list[Any]  # and those that begin one.
    observer: Observer | None


class _SessionBank(SiteBank):
    def __init__(self, watched: "Watched", sites: dict[str, Site]) -> None:
        self._watched = weakref.proxy(watched)
        self._nodes: dict[str, tuple[str, str, str]] = {}  # To read, to feed, and to assign.
        super().__init__(BANK_NAME, sites)

    def read_variables(self, names: list[str]) -> Sequence[Any]:
        return list(self._watched.run_own({}, [(self._nodes[it][0], 0) for it in names], []))

    def write_variables(self, states: dict[str, State]) -> None:
        add, long = self._watched.shadow.add, tf.int64
        for name in states.keys() - self._nodes.keys():
            handle = add("VarHandleOp", dtype=long, shape=[3], shared_name=name)
            given = add("Placeholder", dtype=long, shape=[3])
            assign = add("AssignVariableOp", [handle, given], dtype=long)
            self._nodes[name] = add("ReadVariableOp", [handle], dtype=long), given, assign
        feeds = {(self._nodes[k][1], 0): np.array(it, np.int64) for k, it in states.items()}
        self._watched.run_own(feeds, [], [self._nodes[it][2] for it in states])


class Watched:
    """What trainback keeps for one Session. Without a shadow, that runs the script's own graph."""

    def __init__(self, session: Any, shadow: ShadowGraph | None, obstacle: str = "") -> None:
        self._session, self.graph = weakref.ref(session), session.graph
        self.shadow, self._obstacle = shadow, obstacle
        self.is_open = True
        self._version = 0
        self._bank: _SessionBank | None = None
        self._plans: dict[tuple[Call, bool], _Plan] = {}
        self.iterators = Iterators(self.graph, shadow, weakref.WeakMethod(self.run_own))

    def follow_graph(self) -> None:
        if self.shadow is None or self._version == self.graph.version:
            return
        with COUNTERS.lock:
            if self._version == (version := self.graph.version):
                return
            sites = {it.path: it for it in self.shadow.follow(self.graph)}
            if self._bank:
                self._bank.add(sites)
            elif sites:
                self._bank = _SessionBank(self, sites)
            self._version = version

    def run_own(self, feeds: dict[Name, Any], fetches: list[Name], targets: list[str]) -> Any:
        """For nodes that only the shadow may have."""
        _plain.extend(session := self._session())
        return _plain.run(session, None, *self._native(feeds, fetches, targets), None)

    def _native(self, feeds: dict[Name, Any], fetches: Any, targets: Any) -> tuple[Any, Any, Any]:
        assert self.shadow
        output = self.shadow.output
        given = {output(*name): it for name, it in feeds.items()}
        return given, [output(*it) for it in fetches], [*map(self.shadow.operation, targets)]

    def plan_for(self, call: Call, can_feed: bool = True) -> _Plan:
        if (plan := self._plans.get((call, can_feed))) is None:
            ops, shadow = reach.ops_reached(self.graph, call), self.shadow
            uncovered = reach.lost_state_in(self.graph, ops)
            if shadow is None:
                uncovered += reach.random_ops_in(self.graph, ops, self._obstacle)
            else:
                uncovered += [it for op in ops for it in shadow.uncovered.get(op.name, ())]
            obstacle = self._obstacle or ("" if can_feed else _IN_A_CALLABLE)
            reads, starts, lost = self.iterators.sort_out(ops, obstacle)
            fetched = [f"{name}:{index}" for name, index in call.fetches]
            observer = find_observer(self._session(), fetched, ops)
            plan = self._plans[call, can_feed] = _Plan(uncovered + lost, reads, starts, observer)
        COUNTERS.note_uncovered(plan.uncovered)
        return plan

    def run(self, options: Any, feeds: Any, fetches: Any, targets: Any, metadata: Any) -> Any:
        named = private_api.name_of_operation()
        call = Call(
            tuple((named(it.oper), it.index) for it in feeds or ()),
            tuple((named(it.oper), it.index) for it in fetches),
            tuple(map(named, targets)),
        )
        plan = self.plan_for(call)
        if plan.reads or plan.starts or (self.shadow and self.shadow.has_other_names):
            given = dict(zip(call.feeds, (feeds or {}).values(), strict=True))
            given |= self.iterators.read(plan.reads, given)

            def run_with(more: list[Name]) -> Any:
                _plain.extend(session := self._session())
                native = self._native(given, [*call.fetches, *more], call.targets)
                return _plain.run(session, options, *native, metadata)

            results = self.iterators.start(plan.starts, given, run_with)
        else:
            results = _plain.run(self._session(), options, feeds, fetches, targets, metadata)
        if plan.observer:
            plan.observer(results)
        return results

    def close(self) -> None:
        self.is_open = False
        self.iterators.close()
        if self._bank:
            COUNTERS.close(self._bank)


class _Plain:
    """TensorFlow's own methods."""

    extend: Callable[..., Any]
    run: Callable[..., Any]


_plain = _Plain()
_watched: weakref.WeakKeyDictionary[Any, Watched] = weakref.WeakKeyDictionary()


def open_sessions() -> dict[Any, Watched]:
    """The oldest first."""
    return {session: it for session, it in list(_watched.items()) if it.is_open}


def with_state() -> dict[Any, Watched]:
    """Those that have variables or iterators, brought up to date with their graphs."""
    for it in open_sessions().values():
        it.follow_graph()
    found = open_sessions().items()
    return {
        key: it for key, it in found if it.iterators.names() or variables.variables_of(it.graph)
    }


def _watched_for(session: Any, obstacle: str = _TOO_LATE) -> Watched | None:
    if (found := _watched.get(session)) is None and not isinstance(session, OwnSession):
        found = _watched[session] = Watched(session, None, obstacle)
    return found


def install() -> None:
    kind = private_api.base_session()
    make, close, make_callable = kind.__init__, kind.close, private_api.make_callable(kind)
    _plain.extend, _plain.run = private_api.extend_session(kind), private_api.run_session(kind)

    @functools.wraps(make)
    def init(session: Any, target: Any = "", graph: Any = None, config: Any = None) -> None:
        graph = tf.compat.v1.get_default_graph() if graph is None else graph
        if target or isinstance(session, OwnSession) or not isinstance(graph, tf.Graph):
            make(session, target, graph, config)
            _watched_for(session, "its Session runs on a server")
            return
        shadow = ShadowGraph()
        make(session, target, shadow.graph, config)
        private_api.graph_of_session.set(session, graph)
        _watched[session] = Watched(session, shadow)

    def extend(session: Any) -> None:
        if watched := _watched_for(session):
            watched.follow_graph()
        _plain.extend(session)

    def run(session: Any, *args: Any) -> Any:
        try:
            watched = _watched_for(session)
            return watched.run(*args) if watched else _plain.run(session, *args)
        except tf.errors.OpError as error:
            private_api.error_message.set(error, without_marks(error.message))
            raise

    def watched_callable(session: Any, options: Any) -> Any:
        plain, watched = make_callable(session, options), _watched_for(session)
        call = reach.call_of(options)

        def run_callable(*args: Any, **kwargs: Any) -> Any:
            plan = watched.plan_for(call, can_feed=False) if watched else None
            results = plain(*args, **kwargs)
            if plan and plan.observer:
                plan.observer(results)
            return results

        return run_callable

    @functools.wraps(close)
    def watched_close(session: Any) -> None:
        if (watched := _watched.get(session)) and watched.is_open:
            if COUNTERS.is_recording:
                with contextlib.suppress(tf.errors.OpError):
                    variables.keep_last_values(session)
            watched.close()
        close(session)

    kind.__init__, kind.close = init, watched_close
    private_api.extend_session.set(kind, extend)
    private_api.run_session.set(kind, run)
    private_api.make_callable.set(kind, watched_callable)
