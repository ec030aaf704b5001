"""The ranks' states as one, while they meet.

Rank 0 gets only the small entries in which another rank differs from it. For the rest, it decides
which rank holds what: each has its slices, its own large entries, and a share of the large entries
that all have alike. In rank 0's state those are remote, and their holders hash, send or write them.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any

from trainback import _core
from trainback._core import Error
from trainback._ranks.loading import StateReceiver, StateSender, answer_of, tell
from trainback._ranks.messenger import Message, Messenger, packed, unpacked
from trainback._ranks.slice_files import Held, SliceCollector, SliceWriter, slices_of
from trainback._state import rank_states, shards
from trainback._state.drafts import Draft
from trainback._state.shards import Box, Outline
from trainback._state.tree import STRUCTURE

OCCASION = "a snapshot"
_LARGE = 1 << 20  # Bytes. A rank keeps an entry of its own from this size on.
_SMALLEST_DEALT = 1 << 16
_SHARE = 32 << 20  # Of the entries that all have alike, less is not worth a rank's own file.


def _fingerprints(draft: Draft) -> tuple[dict[str, str], dict[str, str]]:
    """Of the plain entries, and of the slices that other ranks may have too."""
    sharding = draft.sharding
    found = draft.fingerprints(skip=sharding.slices.keys() - set(sharding.copies))
    copies = {key: found.pop(key) for key in sharding.copies}
    return found, copies


class _Holding:
    """What one rank holds of a state, until the meeting ends."""

    def __init__(self, draft: Draft, rank: int, plan: Message, also: list[str]) -> None:
        """The draft is completed with those entries `also`."""
        sharding, copies = draft.sharding, set(draft.sharding.copies) - set(plan["first"])
        self.held: Held = {
            key: (path, sharding.entries[path].shape, box)
            for key, (path, box) in sharding.slices.items()
            if key not in copies
        }
        paths = {key: key for key in plan["dealt"]}
        paths |= {key: rank_states.path_for(rank, key) for key in plan["own"]}
        for key, path in paths.items():
            shape = draft.outline(key)[0].shape
            self.held[key] = path, shape, shards.whole_box(shape)
        self.state = draft.complete({*self.held, *also})

    def hashes(self, summed: bool) -> list[Any]:
        hashes = slices_of(self.state, self.held, _core.Slices()).hashes(summed)
        return [*zip((it[0] for it in self.held.values()), hashes, strict=True)]

    def keys_of(self, path: str) -> list[str]:
        return [key for key, it in self.held.items() if it[0] == path]


class _Plan:
    """Which rank holds what."""

    def __init__(self, draft: Draft, copies: dict[str, str]) -> None:
        self.sharded = dict(draft.sharding.entries)
        self.whole: dict[str, Outline] = {}  # The other remote entries.
        self.pools = {path: list(it) for path, it in draft.sharding.pools.items()}
        self.orders: dict[int, Message] = collections.defaultdict(
            lambda: {"do": "hold", "first": [], "own": [], "dealt": []}
        )
        self.orders[0]["first"] = list(copies)
        self.writers: set[int] = set()
        self._copies = dict(copies)

    def add(self, rank: int, offer: Message) -> None:
        order = self.orders[rank]
        for path, outline in offer["sharded"].items():
            if self.sharded.setdefault(path, Outline(*outline)) != Outline(*outline):
                raise Error(
                    f"{path} is {outline[0]}{outline[1]} on rank {rank}, and has another type or "
                    "shape on another rank; trainback does not support pipeline parallelism"
                )
        for path, pairs in offer["pools"].items():
            self.pools.setdefault(path, []).extend(pairs)
        own = dict(offer["large"])
        for key, (fingerprint, outline) in offer["copies"].items():
            if key not in self._copies:
                self._copies[key] = fingerprint
                order["first"].append(key)
            elif fingerprint != self._copies[key]:
                own[key] = outline
        order["own"] = list(own)
        self.whole |= {rank_states.path_for(rank, key): Outline(*it) for key, it in own.items()}
        if offer["has_slices"] or order["first"] or own:
            self.writers.add(rank)

    def deal(self, rank: int, path: str, outline: Outline) -> None:
        self.orders[rank]["dealt"].append(path)
        self.whole[path] = outline
        self.writers.add(rank)


class _Holders:
    """Gets the values and the hashes of a state's remote entries from the ranks that hold them."""

    def __init__(self, messenger: Messenger, own: _Holding, plan: _Plan) -> None:
        self._messenger, self._hear = messenger, functools.partial(answer_of, messenger)
        self.own, self.ranks = own, sorted(plan.writers)
        self._hashes: dict[bool, dict[str, list[Any]]] = {}

    def ask(self, message: Message) -> None:
        tell(self._messenger, self.ranks, message)

    def hashes(self, path: str, summed: bool) -> list[Any]:
        if summed not in self._hashes:
            self.ask({"do": "hash", "summed": summed})
            parts = [self.own.hashes(summed), *(self._hear(it)["hashes"] for it in self.ranks)]
            found = self._hashes[summed] = {}
            for name, hashes in (it for part in parts for it in part):
                if name not in found:
                    found[name] = hashes
                else:  # Only sums can be put together from slices.
                    found[name] = (
                        [(0, (found[name][0][1] + hashes[0][1]) % 2**64)] if summed else []
                    )
        return self._hashes[summed].get(path, [])

    def read(self, path: str, offset: list[int], shape: list[int], into: memoryview) -> None:
        self.ask({"do": "send", "path": path})
        own, wanted = self.own, Box(offset, shape)
        for key in own.keys_of(path):
            shards.copy_overlap(own.held[key][2], own.state.entry(key)[2], wanted, into)
        for rank in self.ranks:
            for box, size in self._hear(rank)["slices"]:
                shards.copy_overlap(Box(*box), self._messenger.take_bytes(rank, size), wanted, into)


class LeaderSnapshots:
    """The peers of rank 0's session."""

    def __init__(self, messenger: Messenger) -> None:
        self._messenger = messenger
        self._others = range(1, messenger.size)
        self._sender, self._collector = StateSender(messenger), SliceCollector(messenger)
        self._holders: _Holders | None = None
        # An entry stays with its rank, whose next file can then leave out what has not changed.
        self._dealt: dict[str, int] = {}
        self.share, self.hurry = self._sender.share, self._collector.hurry
        self.write_slices, self.raise_if_lost = self._collector.write, self._collector.raise_if_lost
        self.find_damage = self._sender.find_damage

    def capture(
        self, make_draft: Callable[[], Draft], note: Callable[[int, Message], None]
    ) -> _core.State:
        """`note` gets each rank's message, which may say more than what it holds."""
        messenger = self._messenger
        messenger.deadline.occasion = OCCASION
        tell(messenger, self._others, {"do": "capture"})
        draft = make_draft()
        plain, copies = _fingerprints(draft)
        tell(messenger, self._others, {"fingerprints": plain, "sharded": draft.sharding.entries})
        plan, differences, unlike = _Plan(draft, copies), [], set()
        for rank in self._others:
            note(rank, offer := answer_of(messenger, rank))
            differences.append(self._take(rank, offer["listing"]))
            plan.add(rank, offer)
            unlike.update(offer["unlike"])
        self._deal(draft, [it for it in plain if it not in unlike], plan)
        for rank in plan.writers:
            messenger.post(rank, plan.orders[rank])
        messenger.flush()
        local = [it for it in plain if it not in plan.whole]
        own = _Holding(draft, 0, plan.orders[0], local)
        self._holders = _Holders(messenger, own, plan)
        state = rank_states.joined([(own.state, local), *differences], plan.pools)
        for path, outline in (plan.sharded | plan.whole).items():
            if not shards.add_empty(state, path, outline):
                state.add_remote(path, *outline, path in plan.sharded, self._holders, path)
        return state

    def _take(self, rank: int, listing: list[Any]) -> tuple[_core.State, list[str]]:
        state = unpacked(listing, lambda size: self._messenger.take_bytes(rank, size))
        return state, state.paths()

    def _deal(self, draft: Draft, alike: list[str], plan: _Plan) -> None:
        outlines = {path: draft.outline(path) for path in alike}
        sizes = {
            path: size
            for path, (it, size) in outlines.items()
            if size >= _SMALLEST_DEALT and not it.incidental
        }
        able = [it for it in range(self._messenger.size) if it not in self._collector.blind]
        loads = dict.fromkeys(able[: max(1, sum(sizes.values()) // _SHARE)], 0)
        for path in sorted(sizes, key=lambda it: (self._dealt.get(it) not in loads, -sizes[it])):
            rank = self._dealt.get(path, -1)
            rank = self._dealt[path] = rank if rank in loads else min(loads, key=loads.__getitem__)
            loads[rank] += sizes[path]
            if rank > 0:
                plan.deal(rank, path, outlines[path][0])

    def keep_slices(self) -> None:
        """The state that was captured last is to be saved."""
        holders = self._holders
        assert holders
        holders.ask({"do": "keep"})
        self._collector.keep(holders.own.state, holders.own.held, holders.ranks)

    def end_meeting(self) -> None:
        if self._holders:
            del self._holders.own  # The snapshot that is being written still has the holders.
        self._holders = None

    def release(self) -> None:
        self.end_meeting()
        self._collector.release()


class FollowerSnapshots:
    def __init__(self, messenger: Messenger) -> None:
        self._messenger = messenger
        self._receiver, self._writer = StateReceiver(messenger), SliceWriter(messenger)
        self._draft: Draft | None = None
        self._holding: _Holding | None = None

    def _answer(self, message: Message, buffers: Any = ()) -> None:
        self._messenger.post(0, {"at": OCCASION, **message}, buffers)

    def receive(self, order: Message) -> _core.State | None:
        return self._receiver.receive(order, self._answer)

    def offer(self, draft: Draft, take: Callable[[], Message], also: Message) -> None:
        """`take` gives rank 0's next message."""
        ours, copies = _fingerprints(draft)  # While rank 0 does its own.
        theirs, sharding = take(), draft.sharding
        fingerprints, sharded = theirs["fingerprints"], theirs["sharded"]
        outlines = {it: draft.outline(it) for it in ours if ours[it] != fingerprints.get(it)}
        large = {k: it for k, (it, size) in outlines.items() if size >= _LARGE and k != STRUCTURE}
        small = [it for it in outlines if it not in large]
        listing, buffers = packed(draft.complete(set(small)), small)
        offer = {
            "listing": listing,
            "large": large,
            "unlike": [it for it in fingerprints if fingerprints[it] != ours.get(it)],
            "sharded": {k: it for k, it in sharding.entries.items() if list(it) != sharded.get(k)},
            "copies": {key: (it, draft.outline(key)[0]) for key, it in copies.items()},
            "has_slices": len(sharding.slices) > len(copies),
            "pools": sharding.pools,
        }
        self._draft = draft
        self._answer(offer | also, buffers)

    def obey(self, order: Message) -> bool:
        """False for an order that is not about a state."""
        holding = self._holding
        match order["do"]:
            case "check":
                self._answer(self._receiver.check(order))
            case "hold" if self._draft:
                self._holding = _Holding(self._draft, self._messenger.rank, order, [])
            case "keep" if holding:
                self._writer.keep(holding.state, holding.held)
            case "hash" if holding:
                self._answer({"hashes": holding.hashes(order["summed"])})
            case "send" if holding:
                keys = holding.keys_of(order["path"])
                buffers = [holding.state.entry(it)[2] for it in keys]
                slices = [
                    (holding.held[k][2], it.size) for k, it in zip(keys, buffers, strict=True)
                ]
                self._answer({"slices": slices}, buffers)
            case _:
                self._draft = self._holding = None
                return False
        return True

    def release(self) -> None:
        self._draft = self._holding = None
        self._writer.release()
        self._receiver.release()
