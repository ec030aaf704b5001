"""Finds one state or one batch of a run, with no script to run again."""

from pathlib import Path
from typing import Any, NamedTuple

from trainback import _core
from trainback._base.messages import note
from trainback._core import Error
from trainback._interface.source import Batch, DataContext, Source
from trainback._loop.kept_batches import read_stored, restored
from trainback._loop.progress import Progress
from trainback._loop.resume import resume_source
from trainback._sources.batches import hash_batch
from trainback._state import rank_states
from trainback._state.global_generators import GlobalGenerators
from trainback._state.tracked import Tracked
from trainback._state.tree import SavedState


class SlicesOnDisk(NamedTuple):
    """In place of peers, it has a snapshot's slices read only as they are needed."""

    checks_first: bool

    def find_damage(self, snapshot: Path) -> str | None:
        return _core.damage_in_share(snapshot, 0, 1) if self.checks_first else None


def snapshot_at(
    run: _core.RunFolder | _core.Bundle, step: int, slices: SlicesOnDisk | None = None
) -> _core.State:
    steps, found = run.snapshots(), None
    if step in steps and isinstance(run, _core.RunFolder) and slices:
        found = run.open_nearest(step, note, slices)
    elif step in steps:
        found = run.load_nearest(step, note)
    if found and found[0] == step:
        return found[1]
    near = [s for s in steps if s < step][-1:] + [s for s in steps if s > step][:1]
    hint = f"; the nearest are {' and '.join(map(str, near))}" if near else ""
    raise Error(f"the run has no whole snapshot of state {step}{hint}")


def batch_at(
    run: _core.RunFolder, step: int, source: Source | None, tracked: Tracked, keep_streams: bool
) -> Any:
    failure = run.failure()
    if kept := run.failing_batch(step):
        return restored(read_stored(kept[1]), None).batch.value
    if failure and failure[0].step == step:
        recorded = failure[1] if any(failure[1].data) else None
    elif (recorded := run.journal(step, step + 1).get(step)) is None:
        raise Error(f"the run has no step {step}; `trainback inspect` says how far it got")
    found = run.open_nearest(step, note, SlicesOnDisk(checks_first=False))
    if found is None:
        raise Error(f"the run has no whole snapshot before step {step}")
    if rank_states.process_count(found[1]) > 1:
        raise Error(f"several processes shared the batch of step {step}; only a failed one is kept")
    if source is None:
        raise Error(f"the batch of step {step} has to be read again: call batch({step}, loader)")

    tracked.find_hashed_parts()
    saved, global_generators = SavedState(found[1]), GlobalGenerators()
    context = DataContext(
        global_generators, tracked.generators, global_generators.initial, keep_streams
    )
    generators = context.generator_states()
    try:
        global_generators.restore(saved.read("@random"))
        batch = _read_on(source, saved, step, context)
    finally:
        source.leave()
        context.set_generator_states(generators)
    if recorded and hash_batch(batch).data != recorded.data:
        raise Error(
            f"the batch of step {step} has other bytes than it had: the data has changed, or it "
            "draws on a generator that training draws on too"
        )
    return batch.value


def _read_on(source: Source, saved: SavedState, step: int, context: DataContext) -> Batch:
    progress = Progress.of(saved)
    resume_source(source, saved, context)
    while True:
        if progress.step < step and source.skip():
            progress.step += 1
            progress.batch += 1
        elif progress.step == step and (batch := source.fetch()):
            return batch
        elif progress.batch == 0:
            raise Error(f"the data ends before step {step}")
        else:
            progress.epoch, progress.batch = progress.epoch + 1, 0
            source.set_epoch(progress.epoch)
            source.start(progress.epoch, context)
