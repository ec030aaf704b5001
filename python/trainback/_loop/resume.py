"""Puts a saved state back into the script's objects and its data, and has the restart checked."""

from trainback import _core
from trainback._base.messages import note
from trainback._core import Error
from trainback._interface.source import DataContext, Source
from trainback._loop.launch import Launch
from trainback._loop.progress import Progress
from trainback._loop.session import LoopSession
from trainback._loop.state import LoopState, kind_of_data
from trainback._sources import anchors
from trainback._state import hidden, rank_states
from trainback._state.objects import WAYS_ON
from trainback._state.tree import SavedState


def other_kind_of_data(was: str, source: Source, keep_streams: bool) -> str | None:
    now = kind_of_data(source, keep_streams)
    return None if was == now else f"the run reads its data as {was}, and this script as {now}"


def resume_source(
    source: Source, saved: SavedState, context: DataContext, resized: bool = False
) -> None:
    """The global generators have to be restored before, and again afterwards."""
    data = saved.read("@data")
    if change := other_kind_of_data(data["kind"], source, context.keep_streams):
        raise Error(f"{change}; give it the same kind of data, or {WAYS_ON}")
    resume = source.resume_resized if resized else source.resume
    resume(Progress.of(saved).epoch, anchors.position_in(data["position"]), context)
    anchors.catch_up(data["position"], source.skip)


def resume_pass(
    launch: Launch, state: LoopState, session: LoopSession | None, site: object
) -> None:
    """Takes up the pass that the saved state is in, with `state.source`."""
    saved, source, context, check = state.saved, state.source, state.context, state.check
    assert saved and source and state.whole
    saved_processes = rank_states.process_count(state.whole)
    resized = launch.is_resized(state.whole)
    first_ranks = None
    if resized and session and launch.team and rank_states.is_sharded(state.whole):
        first_ranks = SavedState(rank_states.state_of_rank(state.whole, 0)).read("@random")
    as_seeded = dict(state.global_generators.initial)
    state.saved = state.whole = None
    # Restored both before and after the data, which may depend on them and may disturb them.
    state.tracked.restore(saved)
    state.tracked.find_hashed_parts()
    if launch.accepts and (
        other_kind := other_kind_of_data(saved.read("@data")["kind"], source, launch.keep_streams)
    ):
        context.changes.append(other_kind)
        state.progress.batch = 0
        source.start(state.progress.epoch, context)
    else:
        state.global_generators.restore(saved.read("@random"))
        resume_source(source, saved, context, resized)
    lost = _restore_objects(state, saved, with_replicas=not resized)
    if first_ranks and launch.team:
        # Ranks that share one copy of a model have to draw alike, and the script's seeds say which.
        state.global_generators.restore(first_ranks)
        state.global_generators.branch(launch.team.first_alike(as_seeded))
    elif launch.rank >= saved_processes:  # A new rank has been given rank 0's generators.
        state.global_generators.branch(dict.fromkeys(as_seeded, launch.rank))
    state.tracked.follow_new_schedules()
    state.tracked.first_state = None

    has_proof = launch.has_failed or launch.rank > 0 or bool(session and session.repeating())
    if resized:
        changes = check.changes_when_resized()
    else:
        changes = check.data_changes(source, context.changes, has_proof)
    changes = [*changes, *lost]
    objections, suspects = check.compare(changes)
    check.begin_pass(source, site)
    if session and not launch.serves_command:
        session.check_start(objections, suspects)
    elif launch.rank == 0:
        for change in changes:
            note(change)
    if resized and launch.rank == 0:
        promise = "" if changes else "no sample is repeated or lost, but "
        note(
            f"the number of processes was {saved_processes} and is now {launch.processes}: "
            f"{promise}the bits will differ from here on"
        )
    _announce(launch, state)


def resume_after_epochs(
    launch: Launch, state: LoopState, session: LoopSession, after_epochs: _core.State, count: int
) -> bool:
    """Goes on from the end of a loop over epochs that is now to have `count` of them.

    Returns False if that would not be exact, or if there is a change to stop for or to accept. The
    script then goes through the end of its last epoch again, from the snapshot.
    """
    snapshot = state.whole
    assert snapshot
    state.load(after_epochs)
    saved, notes = state.saved, state.progress.notes
    assert saved
    state.tracked.restore(saved)
    objections, suspects = state.check.compare([])
    needs_data = count > notes.turn and notes.data_carries_state
    resized = rank_states.process_count(after_epochs) != launch.processes
    if not session.all_agree(not (objections or needs_data or resized)):
        state.load(snapshot)
        if needs_data and launch.rank == 0:
            note(
                "the data keeps state from one pass to the next, so the code around the steps of "
                f"epoch {notes.turn - 1} runs once more"
            )
        return False
    state.saved = state.whole = None
    session.check_start(_restore_objects(state, saved, with_replicas=True), suspects)
    _announce(launch, state)
    return True


def _restore_objects(state: LoopState, saved: SavedState, with_replicas: bool) -> list[str]:
    """Returns what could not be put back."""
    replicas = saved.read("@replicas") if "@replicas" in saved.names() and with_replicas else []
    for replica, its_state in zip(state.replicas, replicas, strict=False):
        replica.restore_before_model(its_state)
    state.tracked.restore(saved)
    for replica in state.replicas:
        replica.restore_after_model()
    lost = hidden.restore(saved)
    state.global_generators.restore(saved.read("@random"))
    return lost


def _announce(launch: Launch, state: LoopState) -> None:
    if not launch.serves_command and launch.rank == 0:
        unrecorded = "" if launch.recorded else ", unrecorded, since it has later snapshots"
        note(f"{launch.folder.name} goes on from step {state.progress.step}{unrecorded}")
