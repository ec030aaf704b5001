"""Gives a replay or a fork its say in the batches that the script reads by itself."""

from types import FrameType
from typing import Any

from trainback import _core
from trainback._core import Error
from trainback._heap.baseline import variables_of
from trainback._interface.passes import LoaderPass
from trainback._interface.source import Batch, DataContext, Source
from trainback._loop.debug_feed import BundledData, DebugFeed
from trainback._loop.kept_batches import holds_later_batches
from trainback._loop.progress import Progress
from trainback._record.state import OwnLoop


class _Read(OwnLoop):
    """A pass of the script's own, as a Source."""

    def __init__(self, source: LoaderPass) -> None:
        super().__init__()
        self.data, self._pass, self._has_failed = source.loader, source, False

    def upcoming(self) -> _core.Records:
        return self._pass.upcoming()

    def fetch(self) -> Batch | None:
        self._has_failed = False
        try:
            return self._pass.read()
        except StopIteration:
            return None
        except Exception:
            self._has_failed = True
            raise

    def skip(self) -> bool:
        if self._has_failed:  # A read that fails takes its batch with it.
            self._has_failed = False
            return True
        try:
            self._pass.skip()
        except StopIteration:
            return False
        return True


class ScriptFeed(DebugFeed):
    _reads_once = False
    _lacks_data = False

    def source_for(self, source: Source) -> Source:
        return source

    def read(
        self, source: LoaderPass, is_first: bool, progress: Progress, context: DataContext
    ) -> Batch:
        given = self._session.given_batch()
        is_bundled = given is not None and (is_first or holds_later_batches(given))
        self._bundled = BundledData() if is_bundled else None
        if is_bundled and self._ends(source):
            raise StopIteration
        batch = self.fetch(_Read(source), progress, context, is_first)
        if batch is None:
            raise StopIteration
        return batch

    def _ends(self, source: LoaderPass) -> bool:
        """Beside a bundle, the pass has to move and to end where it does. If its data is missing,
        it may end anywhere."""
        try:
            return _Read(source).fetch() is None and not self._lacks_data
        except Exception:
            self._lacks_data |= source.remaining() is None
            return False

    def items_to_skip(self, step: int) -> int:
        """For a loop over batches that no loader has read. It counts them as skipped."""
        count = self._session.batches_to_skip() if self._skipping[0] != step else 0
        self._skipping = step, 0
        return count

    def show_item(self, item: Any) -> None:
        self._rows = 0
        self._show_batch(Batch(item))

    def show_variables(self, frame: FrameType) -> None:
        """For --watch. The search for a NaN has no use for them, since they come in no order."""
        if self.wants("backward") and not self.wants("optimizer"):  # As only --watch does.
            self.show("backward", "the script's variables", {}, variables_of(frame))

    def require_skips_done(self, step: int) -> None:
        """Call as a step ends."""
        if not self._checks_skips:
            return
        if self._session.batches_to_skip() and self._skipping[0] != step:
            raise Error(
                f"this fork is to skip the batch of step {step}, but the loop counts its steps and "
                "makes each batch by itself, so the same batches would come"
            )
        if not self._has_found_records:
            self._require_skippable_records(Batch(None))
