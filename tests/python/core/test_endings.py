"""What a run keeps when its loop breaks, returns or fails."""

import contextlib

import numpy as np
import pytest
from support import bits, expect_exact_resumes
from toy_training import learn, result, seeded_state

import trainback


def with_a_bar(batches):
    with contextlib.nullcontext():
        for batch in batches:  # noqa: UP028
            yield batch


@pytest.mark.parametrize("wrap", [iter, enumerate, with_a_bar, lambda of: (it for it in of)])
@pytest.mark.parametrize("before_learning", [False, True])
def test_break_saves_the_state_and_a_restart_is_exact(tmp_path, wrap, before_learning):
    def train(folder, last):
        with trainback.Run(folder, every=4) as run:
            state = seeded_state(run)
            for _ in wrap(run.steps(range(10))):
                if before_learning and run.step == last:
                    break
                learn(run, state, run.step)
                if run.step == last:
                    break
            found = result(state)
            state["w"] = state["w"] * 0
        return found

    at_break = train(tmp_path / "a", 6)
    recorded = trainback.open(tmp_path / "a")
    assert (recorded.failure, recorded.snapshots) == (None, [0, 4, 7])
    assert bits([recorded.tensors()["state/w"]]) == at_break[0]
    assert train(tmp_path / "a", 6) == at_break
    assert train(tmp_path / "a", None) == train(tmp_path / "b", None)
    assert recorded.snapshots == [0, 4, 8, 10]


def returning(run):
    for step in run.steps(range(10)):
        if step == 6:
            return


def breaking_out_of_a_with(run):
    for step in run.steps(range(10)):
        with contextlib.nullcontext():
            if step == 6:
                break


def breaking_through_a_finally(run):
    for step in run.steps(range(10)):
        try:
            if step == 6:
                break
        finally:
            print(step)


@pytest.mark.parametrize("train", [returning, breaking_out_of_a_with, breaking_through_a_finally])
def test_any_way_out_of_the_loop_saves_the_state_as_break_does(tmp_path, train):
    with trainback.Run(tmp_path, every=4) as run:
        train(run)
    assert trainback.open(tmp_path).snapshots == [0, 4, 7]


@pytest.mark.parametrize("limit", [{"keep": 1}, {"budget": 1}])
def test_break_does_not_push_out_the_snapshot_to_go_on_from(tmp_path, limit):
    with trainback.Run(tmp_path, every=4, **limit) as run:
        for _ in run.steps(range(10)):
            if run.step == 6:
                break
    assert trainback.Run(tmp_path).step == 4


@pytest.mark.parametrize("wrap", [iter, with_a_bar, lambda of: (it for it in of)])
def test_an_exception_that_the_script_catches_saves_no_half_step(tmp_path, wrap):
    with trainback.Run(tmp_path, every=4) as run, contextlib.suppress(KeyboardInterrupt):
        for _ in wrap(run.steps(range(10))):
            if run.step == 6:
                raise KeyboardInterrupt
    recorded = trainback.open(tmp_path)
    assert (recorded.failure, recorded.snapshots, len(recorded.journal())) == (None, [0, 4], 6)


def test_a_loss_that_is_not_finite_does_not_end_the_recording_of_a_script_that_trains_on(tmp_path):
    with trainback.Run(tmp_path, every=10) as run:
        for step in run.steps(range(100)):
            try:
                run.log(loss=np.nan if step in (25, 26, 70) else 1.0)
            except trainback.NonFiniteError:
                continue
    recorded = trainback.open(tmp_path)
    assert run.step == 100
    assert recorded.failure is None
    assert [(it.kind, it.step) for it in recorded.past_failures] == [
        ("nonfinite", it) for it in (25, 26, 70)
    ]
    assert (recorded.snapshots, run.batch(26)) == (list(range(0, 101, 10)), 26)


def test_a_script_that_catches_a_failure_and_stops_leaves_it_as_the_runs_failure(tmp_path):
    with trainback.Run(tmp_path, every=10) as run:
        for step in run.steps(range(100)):
            try:
                run.log(loss=np.nan if step == 25 else 1.0)
            except trainback.NonFiniteError:
                break
    recorded = trainback.open(tmp_path)
    assert (recorded.failure.step, recorded.past_failures, recorded.snapshots) == (
        25,
        [],
        [0, 10, 20],
    )


def test_a_script_that_catches_an_error_of_its_data_is_recorded_on(tmp_path):
    def batches(epoch):
        return (1 // (epoch * 10 + it != 12) for it in range(4))

    def train(run):
        state = seeded_state(run)
        for epoch in range(run.epoch, 3):
            with contextlib.suppress(ZeroDivisionError):
                for x in run.steps(batches(epoch)):
                    learn(run, state, x)
        return result(state)

    assert len(expect_exact_resumes(tmp_path, train)[2]) == 10
    for folder in ("unbroken", "at5"):
        assert [it.step for it in trainback.open(tmp_path / folder).past_failures] == [6]


def test_a_failure_becomes_a_past_one_once_the_run_gets_past_it(tmp_path):
    def train(fails_at):
        with trainback.Run(tmp_path) as run:
            for step in run.steps(range(5)):
                assert step != fails_at
            assert fails_at != "the end"

    for fails_at, step in ((3, 3), ("the end", 5)):
        with pytest.raises(AssertionError):
            train(fails_at)
        assert trainback.open(tmp_path).failure.step == step
        train(None)
        assert trainback.open(tmp_path).failure is None
    assert [it.step for it in trainback.open(tmp_path).past_failures] == [3, 5]
