"""Long journals, and states for which memory is short."""

import mmap
import os
import signal

import numpy as np
import pytest
from support import bits, command, execute, script

import trainback

# The state takes 96 MiB. With LIMIT there is room for the journal and the threads, and for no copy.
LARGE = """
    import os, resource, signal, sys, zlib
    import numpy as np, trainback

    rows = [np.zeros(4 << 20) for _ in range(3)]
    run = trainback.Run(sys.argv[1], every=2)
    if "LIMIT" in os.environ:
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (63 << 20), resource.RLIM_INFINITY))
    run.track(rows=rows)
    for step in run.steps(range(6)):
        if str(step) == os.environ.get("KILL_AT"):
            os.kill(os.getpid(), signal.SIGKILL)
        rows[step % 3][step::100_003] += rows[step % 3 - 1][:99].sum() + 1
    print([zlib.crc32(it) for it in rows])
"""


@pytest.fixture
def two_cores():
    """Each thread of the store takes addresses for its stack."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    yield
    os.sched_setaffinity(0, cores)


def test_a_state_with_no_room_for_a_copy_is_saved_resumed_and_replayed(tmp_path, two_cores):
    train, folder, short = script(tmp_path, LARGE), tmp_path / "run", {"LIMIT": 1}
    roomy = execute([*train, tmp_path / "roomy"])
    assert roomy.returncode == 0 and "too little memory" not in roomy.stderr

    killed = execute([*train, folder], short | {"KILL_AT": 5})
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert killed.stderr.count("too little memory for a copy of the state (96 MiB)") == 1
    # Damage is found before any array is filled, and the repeated steps save without a copy too.
    newest = max((folder / "snapshots").iterdir())
    with newest.open("r+b") as file:
        file.seek(200)
        file.write(b"damage")
    resumed = execute([*train, folder], short)
    assert "looking for an earlier snapshot" in resumed.stderr
    assert "goes on from step 2" in resumed.stderr and resumed.stdout == roomy.stdout
    assert trainback.open(folder).digest(6) == trainback.open(tmp_path / "roomy").digest(6)
    code, replayed = command("replay", folder, "--from", 2, "--", *train, folder, variables=short)
    assert (code, replayed["step"]) == (0, 6)


def test_an_array_that_another_process_writes_to_leaves_the_snapshot_whole(tmp_path):
    shared = np.frombuffer(mmap.mmap(-1, 16 << 20), np.uint8)
    if (writer := os.fork()) == 0:
        for _ in range(10**6):
            shared[::4096] += 1
        os._exit(0)
    try:
        with trainback.Run(tmp_path) as run:
            run.track(shared=shared)
            list(run.steps([0]))
    finally:
        os.kill(writer, signal.SIGKILL)
        os.waitpid(writer, 0)
    assert [len(trainback.open(tmp_path).tensors(it)["shared"]) for it in (0, 1)] == [16 << 20] * 2


def test_large_arrays_come_back_in_place_with_their_ties_and_layouts(tmp_path):
    def make(seed):
        values = np.random.default_rng(seed).random((64, 80))
        columns, swapped = np.asfortranarray(values * 2), values.astype(">f8")
        return {"a": values, "tied": values, "columns": columns, "swapped": swapped, "grown": 0.5}

    saved, live = make(1), make(2)
    before = dict(live)
    with trainback.Run(tmp_path) as run:
        run.track(things=saved)
        for _ in run.steps([0]):
            saved["grown"] = saved["columns"] + 1
    trainback.Run(tmp_path).track(things=live)
    assert bits(live.values()) == bits(saved.values()) and live["grown"].flags.f_contiguous
    assert [name for name in live if live[name] is not before[name]] == ["grown"]
    with pytest.raises(trainback.Error, match="a dict in the snapshot"):
        trainback.Run(tmp_path).track(things=before["a"])


def test_the_journal_gives_entries_and_arrays(tmp_path):
    count = 10_000  # More than is read at once.
    with trainback.Run(tmp_path) as run:
        for step in run.steps(range(count)):
            run.log(**({"loss": step / 2} if step % 5 else {}))
            run.log(**({"rate": step, "accuracy": -step} if step % 3 == 0 else {"größe": 1}))
            if step == count - 1:  # The last steps are only in the marker.
                assert trainback.open(tmp_path).journal().steps.tolist() == [*range(step)]
    recorded, steps = trainback.open(tmp_path), np.arange(count)
    journal = recorded.journal()
    assert journal.names == ["accuracy", "größe", "rate"]
    assert bits([journal.steps, journal.losses, journal.metric("rate")]) == bits(
        [steps, np.where(steps % 5, steps / 2, np.nan), np.where(steps % 3, np.nan, steps)]
    )
    entries = list(journal)
    assert [(it.step, it.loss, it.metrics) for it in (entries[5], journal[-1])] == [
        (5, None, {"größe": 1}),
        (9999, 4999.5, {"accuracy": -9999, "rate": 9999}),
    ]
    for part in (slice(7, 9000, 3), slice(None, None, -7), slice(5, 2), slice(-2, None)):
        assert journal[part] == entries[part]
        assert bits([journal[part].metric("rate")]) == bits([journal.metric("rate")[part]])
    assert recorded.journal(4000, 4100) == entries[4000:4100] != journal[4001:4101]
    assert journal[:1] + journal[1:2] == entries[:2]
    assert recorded.journal(count) == [] and recorded.journal(count).losses.shape == (0,)
    with pytest.raises(IndexError):
        journal[count]
    with pytest.raises(trainback.Error, match="no 'lr'; beside the losses it has accuracy, größe"):
        journal.metric("lr")
