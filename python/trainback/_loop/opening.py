"""Finds the state that a loop goes on from, without taking the run's lock.

Each public function returns Start.after_epochs, which all ranks then have.
"""

from trainback import _core
from trainback._base.locations import location
from trainback._base.shadowing import shadowed
from trainback._interface.group import ProcessGroup
from trainback._loop.environment import deciding_facts
from trainback._loop.launch import Launch, choose_start, first_state, python_run
from trainback._loop.session import LoopSession
from trainback._loop.state import LoopState
from trainback._sources.pipeline import follow_edition


def open_run(launch: Launch, state: LoopState) -> _core.State | None:
    LoopSession.end_any_in(launch.folder)
    launch.join_team()
    return _share_start(launch, state, _find_start(launch, state) if launch.rank == 0 else None)


def join_group(
    launch: Launch, state: LoopState, group: ProcessGroup, after_epochs: _core.State | None
) -> _core.State | None:
    """For processes that have each opened the run as if they were alone."""
    stood_in, launch.group, launch.stands_in_for = launch.stands_in_for, group, None
    if launch.rank > 0:
        launch.channel = launch.working_copy = state.whole = state.saved = None
    elif stood_in is not None:  # It has taken the state of the rank that failed.
        state.saved = None
        _load_for_command(launch, state)
    return _share_start(launch, state, after_epochs)


def _share_start(
    launch: Launch, state: LoopState, after_epochs: _core.State | None
) -> _core.State | None:
    tracked = state.tracked
    if team := launch.join_team():
        own = [launch.task, launch.debugging, launch.accepts, tracked.accepts, launch.edition]
        whole, facts = team.share(state.whole, own)
        after_epochs, _ = team.share(after_epochs, None)
        launch.task, launch.debugging, launch.accepts, tracked.accepts, launch.edition = facts
        if whole and launch.rank > 0:
            state.load(whole)
    state.check.task = launch.task
    follow_edition(launch.edition)
    return after_epochs


def _find_start(launch: Launch, state: LoopState) -> _core.State | None:
    tracked, after_epochs = state.tracked, None
    channel = launch.channel = _core.Channel.claim(launch.folder)
    launch.folder = location(_core.Channel.recording_folder(launch.folder, channel))
    if channel:
        launch.task, launch.debugging = channel.task, channel.debug
        launch.stands_in_for = None if launch.group else channel.rank_to_stand_in_for()
    if channel and launch.serves_command:
        launch.accepts = tracked.accepts = False
        if launch.task == "replay":
            launch.edition = channel.replayed_edition()
        _load_for_command(launch, state)
    elif _core.RunFolder.holds_run(files := launch.open_files()):
        run = python_run(launch.folder, files)
        whole, launch.earlier_start, after_epochs = choose_start(run, launch.peers)
        if whole:
            state.load(whole)
        if whole and tracked.recorded_settings is None and launch.processes == 1:
            tracked.first_state = first_state(run)
        launch.has_failed, launch.edition = run.has_failure(), run.edition()
        if run.is_unstarted_fork():
            launch.accepts = True
            tracked.accepts |= tracked.recorded_settings is not None
    return after_epochs


def _load_for_command(launch: Launch, state: LoopState) -> None:
    if launch.channel and launch.channel.restores:
        startup = _core.Startup()
        startup.environment = deciding_facts(launch.processes)
        with shadowed(state, {"notify": lambda _: None}):  # The loop's session tells.
            _core.Session(launch.folder, state, launch.cadence, startup, launch.channel).release()
