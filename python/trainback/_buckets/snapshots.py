"""The snapshots of a working copy and of its bucket, and what brings the bucket's up to date."""

import contextlib
import os
import shutil
from pathlib import Path

from trainback import _core
from trainback._buckets import layout
from trainback._buckets.claim import Claim, Stop
from trainback._buckets.layout import Manifest, manifest_name
from trainback._buckets.store import Missing, Store, Taken, in_parallel

# One that has turned up in the bucket: an upload that was given up, or an earlier writer's last.
_STRAY = Manifest(b"stray")
_TRAILERS = "trailers"  # A file beside the run, with those of the manifests in the bucket.


class Destination:
    """The run in the bucket. Each change is made only while the claim on it holds."""

    def __init__(self, store: Store, url: str, claim: Claim, run: Path) -> None:
        self.store, self.url, self.claim, self._run = store, url, claim, run

    def put(self, file: Path, name: str, *, is_new: bool) -> None:
        """A writer that has been replaced in mid-upload cannot overwrite what the next has made."""
        self.claim.check()
        if is_new:
            with contextlib.suppress(Taken):
                return self.store.put(file, f"{self.url}/{name}", only_new=True)
            self.claim.check(now=True)
        self._keep_if_damaged(name)
        return self.store.put(file, f"{self.url}/{name}")

    def remove(self, name: str) -> None:
        self.claim.check()
        self._keep_if_damaged(name)
        self.store.remove(f"{self.url}/{name}")

    def _keep_if_damaged(self, name: str) -> None:
        """As `verify --repair` has done in the working copy."""
        if (aside := self._run / f"{name}.damaged").is_file():
            url = f"{self.url}/{name}"
            with contextlib.suppress(Missing):
                self.store.copy(url, f"{url}.damaged", aside.stat().st_size)
            aside.unlink()


def is_newest_unsent(run: Path) -> bool:
    """For a working copy whose writer is gone."""
    newest = max(it for it in map(layout.step_of_manifest, layout.files_in(run)) if it is not None)
    sent = run.with_name(_TRAILERS)
    return (
        not sent.exists()
        or Manifest.of(run / manifest_name(newest)).trailer not in sent.read_bytes()
    )


class Snapshots:
    def __init__(self, bucket: Destination, run: Path, found: Path) -> None:
        """`found` has the bucket's snapshots, as stubs."""
        self._bucket, self._run, self._staged = bucket, run, run.with_name("staged")
        self._remote = {
            step: Manifest.of(found / name)
            for name in layout.files_in(found)
            if (step := layout.step_of_manifest(name)) is not None
        }
        self._local: dict[int, Manifest] = {}
        self._stamps: dict[int, layout.Stamp] = {}
        self._rewritten: set[int] = set()  # Perhaps alike, in place of one that is damaged.
        self._pins = {it for it in self._remote if (found / f"{manifest_name(it)}.pin").exists()}
        self._parts: set[str] = set()  # In the bucket.
        self._note_trailers()

    def _note_trailers(self) -> None:
        with contextlib.suppress(OSError):  # On a full disk, the upload matters more.
            self._run.with_name(_TRAILERS).write_bytes(
                b"".join(it.trailer for it in self._remote.values())
            )

    def scan(self, files: dict[str, layout.Stamp]) -> None:
        local, stamps = {}, {}
        for name, stamp in files.items():
            if (step := layout.step_of_manifest(name)) is None:
                continue
            before = self._stamps.get(step)
            if before and before.inode != stamp.inode:
                self._rewritten.add(step)
            with contextlib.suppress(FileNotFoundError):
                known = self._local[step] if before == stamp else Manifest.of(self._run / name)
                local[step], stamps[step] = known, stamp
        self._local, self._stamps = local, stamps

    def _is_current(self, step: int) -> bool:
        there, here = self._remote.get(step), self._local.get(step)
        is_alike = there and here and there.trailer == here.trailer
        return bool(is_alike) and step not in self._rewritten

    def pending(self) -> list[int]:
        """The newest first, since a restart needs that one."""
        return [
            step
            for step, manifest in sorted(self._local.items(), reverse=True)
            if manifest.is_whole and not (self._is_current(step) or self._stamps[step].is_stub)
        ]

    def spent(self) -> set[int]:
        """Those that the writer has thinned out, and that nothing else in the bucket needs."""
        gone = {it for it in self._remote.keys() - self._local - self._pins if self._may_go(it)}
        kept = (manifest for step, manifest in self._remote.items() if step not in gone)
        return gone - {base for manifest in kept for base in manifest.bases}

    def _may_go(self, step: int) -> bool:
        if self._remote[step] == _STRAY:
            return True
        if (self._run / f"{manifest_name(step)}.thinned").exists():  # Only for want of room here.
            return False
        return _core.is_thinned(self._run / layout.JOURNAL, step)

    def saved(self) -> set[int]:
        """Those in the bucket that its index may list."""
        return {
            step
            for step, manifest in self._remote.items()
            if self._is_current(step) or (step not in self._local and manifest != _STRAY)
        }

    def look_at_bucket(self) -> None:
        """Finds the user's pins, and uploads that have arrived late or were cut short."""
        steps, self._pins, self._parts = set(), set(), set()
        for file in self._bucket.store.list(f"{self._bucket.url}/snapshots"):
            if (step := layout.step_of_manifest(name := f"snapshots/{file}")) is not None:
                steps.add(step)
            elif (found := layout.snapshot_of(name)) and found[1] == ".pin":
                self._pins.add(found[0])
            elif found and found[1][1:].isdigit():
                self._parts.add(name)
        self._remote = {step: self._remote.get(step, _STRAY) for step in steps}
        wanted = {self._run / f"{manifest_name(step)}.pin" for step in self._pins & {*self._local}}
        for pin in wanted ^ set(self._run.glob("snapshots/*.pin")):
            if pin in wanted:
                pin.touch()
            else:
                pin.unlink(missing_ok=True)

    def upload(self, step: int) -> None:
        """Links keep the files whole meanwhile, although the writer may thin them out."""
        shutil.rmtree(self._staged, ignore_errors=True)
        (self._staged / "snapshots").mkdir(parents=True)
        try:
            own = self._stage(step)
            bases = [(it, self._stage(it)) for it in own.bases if not self._is_current(it)]
        except FileNotFoundError:  # It is being thinned out, or it is damaged for good.
            self._local[step] = self._local[step]._replace(is_whole=False)
            return
        for each, manifest in (*bases, (step, own)):
            if any(
                layout.is_stub(self._staged / it) for it in (manifest_name(each), *manifest.parts)
            ):
                raise Stop(
                    f"{self._bucket.url}/{manifest_name(each)} has been removed, and the new "
                    "snapshots need it. Is another process recording there?"
                )
            self._upload_staged(each, manifest)
        self._note_trailers()
        shutil.rmtree(self._staged)

    def _stage(self, step: int) -> Manifest:
        name = manifest_name(step)
        os.link(self._run / name, self._staged / name)
        manifest = Manifest.of(self._staged / name)
        for part in manifest.parts:
            os.link(self._run / part, self._staged / part)
        return manifest

    def _upload_staged(self, step: int, manifest: Manifest) -> None:
        def put(name: str, is_new: bool) -> None:
            self._bucket.put(self._staged / name, name, is_new=is_new)

        in_parallel(lambda part: put(part, part not in self._parts), manifest.parts, 4)
        self._parts.update(manifest.parts)
        if self._remote.get(step, manifest).trailer != manifest.trailer:
            leaning = {it for it, other in self._remote.items() if step in other.bases}
            self._remove({it for it in leaning if not self._is_current(it)})
        put(manifest_name(step), step not in self._remote)  # Last: it makes the snapshot one.
        self._remote[step] = manifest
        self._rewritten.discard(step)

    def drop_after(self, step: int) -> None:
        """For a run that has gone back to that state, and replaced the later steps."""
        replaced = {it for it in self._remote if it > step and not self._is_current(it)}
        for each in replaced & self._pins:
            self._bucket.remove(f"{manifest_name(each)}.pin")
        self._remove(replaced)

    def _has_newest(self) -> bool:
        return bool(self._local) and self._is_current(max(self._local))

    def can_prune(self, spent: set[int]) -> bool:
        return bool(spent) and self._has_newest()

    def prune(self, spent: set[int]) -> None:
        """Removes nothing unless the newest snapshot of the working copy is in the bucket."""
        if not self._has_newest():
            return
        self._remove(spent)
        needed = {part for manifest in self._remote.values() for part in manifest.parts}
        unread = {step for step, manifest in self._remote.items() if not manifest.is_whole}
        of_unread = tuple(map(manifest_name, unread))
        spare = {it for it in self._parts - needed if not it.startswith(of_unread)}
        in_parallel(self._bucket.remove, spare, 16)
        self._parts -= spare

    def _remove(self, steps: set[int]) -> None:
        for step in sorted(steps, reverse=True):  # A base goes after those that lean on it.
            self._bucket.remove(manifest_name(step))
            del self._remote[step]
