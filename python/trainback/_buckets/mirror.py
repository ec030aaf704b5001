"""Brings a bucket up to date with a working copy, in rounds.

The order within a round keeps the run in the bucket whole at every moment: a snapshot follows the
journal's steps, its bases and its parts, and is removed only after a newer one has arrived.
"""

import filecmp
import os
import shutil
import time
from pathlib import Path

from trainback import _core
from trainback._buckets import layout
from trainback._buckets.claim import Claim, Stop
from trainback._buckets.layout import JOURNAL, MARKER
from trainback._buckets.snapshots import Destination, Snapshots
from trainback._buckets.store import Store

_DESCRIPTIONS = ("run.toml", "run.info")  # The second makes a folder a run.
_OLDER_SNAPSHOTS_SECONDS = 10  # For how long these may keep a newer one waiting.


class Mirror:
    """Of `folder`/run. `folder`/sent has the run as the bucket has it, and is kept so."""

    def __init__(self, store: Store, url: str, folder: Path) -> None:
        self._run, self._sent, self._staged = folder / "run", folder / "sent", folder / "outgoing"
        self.claim = Claim(store, url, folder)
        self._bucket = Destination(store, url, self.claim, self._run)
        self._snapshots = Snapshots(self._bucket, self._run, self._sent)
        shutil.rmtree(self._sent / "snapshots", ignore_errors=True)
        self._segments = self._local_segments()  # In the bucket.
        self._replaced_from: int | None = None
        self._has_mended_journal = False

    def round(self, is_last: bool) -> bool:
        """Returns whether there was anything to do. Call it again after an error."""
        snapshots, files = self._snapshots, layout.files_in(self._run)
        if not (self._run / "run.info").exists():
            if (self._sent / "run.info").exists():
                raise Stop(f"{self._run}, the working copy of {self._bucket.url}, has been removed")
            return False
        snapshots.scan(files)
        changed = [it for it in files if _is_plain(it) and self._has_changed(it)]
        gone = [it for it in layout.files_in(self._sent) if _is_plain(it) and it not in files]
        spent = snapshots.spent()
        self._copy_journal(snapshots.saved() - spent)
        markers = [it for it in changed if it.endswith(".marker")]
        others = [it for it in changed if it not in (*markers, *_DESCRIPTIONS)]
        # A marker changes with every step, so without a fault it is no reason for a round.
        routine = [it for it in markers if not (is_last or layout.shows_fault(self._run / it))]
        has_work = gone or len(changed) > len(routine)
        has_new_steps = self._local_segments() != self._segments
        if not (has_work or has_new_steps or snapshots.pending() or snapshots.can_prune(spent)):
            return False

        markers = [it for it in markers if self._stage(it)]  # Now, so it is newer than the journal.
        self.claim.check(now=True)
        snapshots.look_at_bucket()
        if self._replaced_from is not None:
            snapshots.drop_after(self._replaced_from)
        self._send([it for it in _DESCRIPTIONS if it in changed and self._stage(it)])
        self._send(markers)
        self._send_journal()
        self._replaced_from = None
        deadline = time.monotonic() + _OLDER_SNAPSHOTS_SECONDS
        for step in snapshots.pending()[:1]:
            snapshots.upload(step)
        self._send([it for it in others if self._stage(it)])
        for name in gone:
            self._bucket.remove(name)
            (self._sent / name).unlink()
        snapshots.prune(spent & snapshots.spent())
        for at, step in enumerate(snapshots.pending()):
            if at == 0 or time.monotonic() < deadline:
                snapshots.upload(step)
        return True

    def has_unsent_failure(self) -> bool:
        return any(
            layout.shows_fault(self._run / it)
            if it == MARKER
            else it.startswith(("fail", "ranks/"))
            for it in layout.files_in(self._run)
            if _is_plain(it) and self._has_changed(it)
        )

    def _has_changed(self, name: str) -> bool:
        file, sent = self._run / name, self._sent / name
        if name.endswith(".marker") and name != MARKER and not layout.shows_fault(file):
            return False  # A rank's marker says nothing but how that rank has died.
        try:
            if layout.is_stub(file):
                return False
            filecmp.clear_cache()  # It goes by the time of writing, which a mapped file lacks.
            return not (sent.exists() and (file.samefile(sent) or filecmp.cmp(file, sent, False)))
        except FileNotFoundError:
            return False

    def _stage(self, name: str) -> bool:
        """Returns whether the file is still there."""
        staged = self._staged / name
        staged.parent.mkdir(parents=True, exist_ok=True)
        staged.unlink(missing_ok=True)
        try:
            (shutil.copyfile if name.endswith(".marker") else os.link)(self._run / name, staged)
        except FileNotFoundError:
            return False
        return True

    def _send(self, staged_names: list[str]) -> None:
        for name in staged_names:
            sent = self._sent / name
            self._bucket.put(self._staged / name, name, is_new=not sent.exists())
            sent.parent.mkdir(parents=True, exist_ok=True)
            (self._staged / name).replace(sent)

    def _local_segments(self) -> set[str]:
        return {it for it in layout.files_in(self._sent) if it.startswith("journal")}

    def _copy_journal(self, saved: set[int]) -> None:
        mends = not self._has_mended_journal and (self._run / f"{JOURNAL}.damaged").exists()
        if mends and not (self._run / JOURNAL).exists():
            return  # The writer is about to put the new one in its place.
        replaced = _core.update_journal_copy(
            self._run / JOURNAL, self._sent / JOURNAL, saved, mends
        )
        self._has_mended_journal |= mends
        if replaced is not None and (self._replaced_from is None or replaced < self._replaced_from):
            self._replaced_from = replaced

    def _send_journal(self) -> None:
        segments = self._local_segments()
        for name in sorted(segments - self._segments):
            self._bucket.put(self._sent / name, name, is_new=True)
            self._segments.add(name)
        for name in sorted(self._segments - segments):
            self._bucket.remove(name)
            self._segments.remove(name)


def _is_plain(name: str) -> bool:
    """Whether the bucket holds the file as it is, and it needs no other."""
    return not name.startswith(("snapshots/", "journal"))
