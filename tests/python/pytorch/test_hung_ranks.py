"""Ranks that hang, started without torchrun: it would end the others itself, and host the store."""

import contextlib
import os
import signal
import socket
import time

import pytest
from support import TIMEOUT, script, started, steps_done

import trainback

SCRIPT = """
    import ctypes, datetime, os, signal, sys, time
    from pathlib import Path
    import torch, torch.distributed as dist, trainback._loop.loop
    from trainback import _core
    from trainback._ranks import deadline

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    os.chdir(sys.argv[1])
    deadline._PLAUSIBLE_SECONDS = 2.5

    def sleep():
        Path("hung").touch()
        time.sleep(1000)

    def stop():
        Path("hung").touch()
        signal.raise_signal(signal.SIGSTOP)

    def work(seconds):
        ctypes.PyDLL(None).sleep(seconds)  # With the interpreter's lock, as the core does.

    def at(place):
        if place in PLAN and rank == PLAN[place][0]:
            PLAN[place][1]()

    class Total:
        value = 0.0
        def state_dict(self):
            at(f"snapshot {run.step}")
            return {"value": self.value}
        def load_state_dict(self, state):
            self.value = state["value"]

    class Session(_core.Session):
        def report(self, *arguments):
            at(f"write {run.step}")
            return super().report(*arguments)

    def load_newest(*arguments, load=trainback._loop.opening.choose_start):
        at("load")
        return load(*arguments)

    _core.Session, trainback._loop.opening.choose_start = Session, load_newest
    PLAN = eval(os.environ["PLAN"])
    dist.init_process_group("gloo")
    dist.barrier()
    # Only now, since the processes may start far apart.
    seconds = datetime.timedelta(seconds=int(os.environ["SECONDS_ALLOWED"]))
    dist.distributed_c10d._set_pg_timeout(seconds)
    at("join")
    trainback.seed(rank)
    with trainback.Run("run", every=4) as run:
        total = Total()
        run.track(total=total)
        for step in run.steps(range(10)):
            at(f"collective {step}")
            dist.all_reduce(noise := torch.rand(1))
            total.value += noise.item()
            at(f"step {step}")
            if f"break {step}" in PLAN:
                break
        at("end")
"""


class Job:
    def __init__(self, folder, ranks):
        self.folder, self.ranks = folder, ranks

    def wait_for(self, name):
        limit = time.monotonic() + TIMEOUT
        while not (self.folder / name).exists():
            assert time.monotonic() < limit
            assert self.ranks[0].poll() is None or (self.folder / name).exists(), self.ending(0)
            time.sleep(0.02)

    def ending(self, rank):
        """Its exit status and its last words. Far sooner than any wait without a deadline."""
        code = self.ranks[rank].wait(45)
        return code, (self.folder / f"{rank}.txt").read_text().strip().rpartition("\n")[2]

    def succeed(self):
        for rank, process in enumerate(self.ranks):
            assert process.wait(TIMEOUT) == 0, self.ending(rank)
        return trainback.open(self.folder / "run")


@contextlib.contextmanager
def job_in(folder, size, plan="{}", timeout=3):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {"WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "PLAN": plan}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "SECONDS_ALLOWED": timeout}
    words = [*script(folder, SCRIPT), folder]
    with contextlib.ExitStack() as stack:
        ranks = []
        for rank in range(size):
            variables = {name: str(value) for name, value in (shared | {"RANK": rank}).items()}
            errors = stack.enter_context((folder / f"{rank}.txt").open("w"))
            process = started(words, env=os.environ | variables, stderr=errors)
            ranks.append(stack.enter_context(process))
        yield Job(folder, ranks)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    with job_in(tmp_path_factory.mktemp("unbroken"), 2, timeout=600) as job:
        return job.succeed().digest()


def resumed(folder):
    with job_in(folder, 2, timeout=600) as job:
        run = job.succeed()
    assert run.failure is None
    return run.digest()


@pytest.mark.parametrize(
    ("size", "hung", "how", "place", "occasion"),
    [
        (3, 1, "sleep", "join", "the first use of this Run"),
        (2, 0, "stop", "join", "the first use of this Run"),
        (3, 1, "stop", "step 6", "the end of a step"),
        (3, 0, "stop", "step 6", "the end of a step"),
        (3, 2, "sleep", "snapshot 8", "a snapshot"),
        (2, 0, "sleep", "snapshot 8", "a snapshot"),
        (2, 0, "stop", "write 6", "the end of a step"),
        (2, 1, "sleep", "end", "the end of a step"),
    ],
)
def test_the_others_name_the_rank_that_hangs(tmp_path, size, hung, how, place, occasion):
    with job_in(tmp_path, size, f"{{'{place}': ({hung}, {how}), 'break 9': (0, 0)}}") as job:
        job.wait_for("hung")
        for rank in set(range(size)) - {hung}:
            code, words = job.ending(rank)
            assert code == 1, words
            assert f"rank {hung} did not come to {occasion}" in words
    if hung > 0 and place != "join":
        failure = trainback.open(tmp_path / "run").failure
        assert failure.message.startswith(f"rank {hung}: it did not come to {occasion}")


@pytest.mark.parametrize("place", ["step 6", "collective 6"])
def test_a_hang_is_recorded_and_the_run_resumes_exactly(tmp_path, unbroken, place):
    with job_in(tmp_path, 2, f"{{'{place}': (1, sleep)}}") as job:
        job.wait_for("hung")
        assert job.ending(0)[0] == 1
    failure = trainback.open(tmp_path / "run").failure
    assert failure.step == 6
    assert failure.message.startswith("rank 1: it did not come to")
    assert resumed(tmp_path) == unbroken


def test_rank_0_records_its_own_hang_if_it_wakes(tmp_path):
    with job_in(tmp_path, 2, "{'step 6': (0, stop)}") as job:
        job.wait_for("hung")
        assert job.ending(1)[0] == 1
        job.ranks[0].send_signal(signal.SIGCONT)
        assert job.ending(0)[0] == 1
    failure = trainback.open(tmp_path / "run").failure
    assert (failure.step, failure.message[:7]) == (6, "rank 0:")


@pytest.mark.parametrize(
    ("size", "hung", "how", "place"),
    [(2, 1, "sleep", "step 6"), (3, 1, "stop", "step 6"), (2, 0, "stop", "write 6")],
)
def test_a_rank_that_waits_for_a_hung_one_obeys_sigterm(tmp_path, unbroken, size, hung, how, place):
    with job_in(tmp_path, size, f"{{'{place}': ({hung}, {how})}}", timeout=600) as job:
        job.wait_for("hung")
        time.sleep(1)  # For the others to leave the script's own collective.
        for rank in sorted(set(range(size)) - {hung}, reverse=True):
            job.ranks[rank].terminate()
            code, words = job.ending(rank)
            assert code == 143, words
            assert f"rank {hung} did not come to the end of a step after SIGTERM" in words
    if (size, hung) == (2, 1):
        assert (trainback.open(tmp_path / "run").failure, steps_done(tmp_path / "run")) == (None, 6)
        assert resumed(tmp_path) == unbroken


def test_the_journal_survives_a_hang_in_the_snapshot_that_sigterm_asks_for(tmp_path):
    plan = "{'step 6': (0, lambda: signal.raise_signal(15)), 'snapshot 7': (1, sleep)}"
    with job_in(tmp_path, 2, plan, timeout=600) as job:
        job.wait_for("hung")
        assert job.ending(0)[0] == 143
    run = trainback.open(tmp_path / "run")
    assert (run.failure, run.snapshots, steps_done(tmp_path / "run")) == (None, [0, 4], 7)


def test_sigterm_waits_for_a_rank_that_is_known_to_be_slow_and_for_the_disk(tmp_path):
    slow = "(1, lambda: (Path(f'slow{step}').touch(), time.sleep(4)))"
    plan = f"{{'step 1': {slow}, 'step 2': {slow}, 'write 3': (0, lambda: work(4))}}"
    with job_in(tmp_path, 3, plan, timeout=600) as job:
        job.wait_for("slow2")
        for process in job.ranks:
            process.terminate()
        assert [job.ending(rank)[0] for rank in range(3)] == [143] * 3
    assert trainback.open(tmp_path / "run").snapshots[-1] in (3, 4)  # By when each had the signal.


def test_time_that_rank_0_spends_on_the_run_is_no_hang(tmp_path, unbroken):
    with job_in(tmp_path, 2, "{'step 5': (0, lambda: signal.raise_signal(15))}", 600) as job:
        assert job.ranks[0].wait(TIMEOUT) == 143
    plan = "{'load': (0, lambda: work(5)), 'write 8': (0, lambda: work(5))}"
    with job_in(tmp_path, 2, plan) as job:
        assert job.succeed().digest() == unbroken
