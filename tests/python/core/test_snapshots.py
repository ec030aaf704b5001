"""Which snapshots a run keeps, and reading them back."""

import numpy as np
from support import bits

import trainback


def test_snapshots_follow_seconds_and_stay_within_keep_and_budget(tmp_path):
    def snapshots(name, **cadence):
        with trainback.Run(tmp_path / name, **cadence) as run:
            run.track(noise=(noise := np.zeros(100_000, np.uint8)))
            for _ in run.steps(range(12)):
                noise[:] = np.random.randint(256, size=noise.size)
        return trainback.open(tmp_path / name).snapshots

    assert snapshots("rarely", seconds=3600) == [0, 12]
    assert len(snapshots("often", seconds=1e-9, keep=99)) > 2
    assert snapshots("keep", every=2, keep=2) == [0, 10, 12]
    assert 2 < len(snapshots("budget", every=1, budget="0.5 MB")) <= 6


def test_frozen_weights_beside_an_adapter_are_stored_once(tmp_path):
    frozen, adapter = np.random.default_rng(0).random(500_000), np.zeros(5_000)
    with trainback.Run(tmp_path, every=1) as run:
        run.track(frozen=frozen, adapter=adapter)
        for step in run.steps(range(20)):
            adapter[:] = np.random.default_rng(step).random(adapter.size)
    on_disk = {it.stat().st_ino: it.stat().st_size for it in (tmp_path / "snapshots").iterdir()}
    assert sum(on_disk.values()) < 1.3 * frozen.nbytes
    for step in range(20):
        tensors = trainback.open(tmp_path).tensors(step + 1)
        expected = frozen, np.random.default_rng(step).random(adapter.size)
        assert bits([tensors["frozen"], tensors["adapter"]]) == bits(expected)


def test_open_reads_tensors_and_the_journal(tmp_path):
    with trainback.Run(tmp_path, every=2) as run:
        run.track(weights=(weights := np.zeros(2, np.float32)))
        for step in run.steps(range(3)):
            weights += 1
            run.log(loss=step / 2, rate=0.1)
    recorded = trainback.open(tmp_path)
    assert recorded.snapshots == [0, 2, 3]
    assert bits([recorded.tensors(2)["weights"]]) == bits([np.full(2, 2, np.float32)])
    assert [(it.loss, it.metrics) for it in recorded.journal(1)] == [
        (x, {"rate": 0.1}) for x in (0.5, 1)
    ]
