"""A loop over epochs without run.epochs resumes exactly, or stops and names run.epochs."""

import contextlib

import pytest
from support import cut_back, execute, expect_exact_resumes, expect_stop, files_in, script, succeed
from toy_training import learn, result, seeded_state

import trainback


def reporting_its_epoch(run):
    _started_at = run.epoch
    for _ in range(3):
        yield from run.steps([1, 2])


def counting_from_one(run):
    for _epoch in range(run.epoch + 1, 4):
        yield from run.steps([1, 2])


def going_by_the_step(run):
    for _epoch in range(max(run.step - 1, 0) // 2, 3):
        yield from run.steps([1, 2])


def counting_what_is_left(run):
    done = run.epoch
    for _ in range(3 - done):
        yield from run.steps([1, 2])


def with_a_tracked_counter(run):
    run.track(progress=(progress := {"epoch": 0}))
    while progress["epoch"] < 3:
        yield from run.steps([1, 2])
        progress["epoch"] += 1


def with_a_local_counter(run):
    epoch, _started_at = 0, run.epoch
    while epoch < 3:
        yield from run.steps([1, 2])
        epoch += 1


def with_no_loop_after_a_handler(run):
    with contextlib.suppress(ValueError):
        int("one")
    _unrelated = 7
    yield from run.steps([1, 2])
    yield from run.steps([1, 2], epochs=2)


def until_it_has_enough(run):
    epoch = run.epoch
    while True:
        yield from run.steps([1, 2])
        if (epoch := epoch + 1) == 3:
            break


def in_a_comprehension(run):
    return (x for _ in range(run.epoch, 3) for x in run.steps([1, 2]))


def skipping_what_is_done(run):
    for epoch in range(3):
        if epoch >= run.epoch:
            yield from run.steps([1, 2])


def with_two_counters(run):
    validations = 0
    for _epoch in range(run.epoch, 3):
        yield from run.steps([1, 2])
        validations += 1  # noqa: SIM113


def while_the_run_is_short(run):
    while run.epoch < 3:
        yield from run.steps([1, 2])


def while_it_has_too_few_steps(run):
    while run.step < 5:
        yield from run.steps([1, 2])


def followed_by_another_phase(run):
    for _epoch in range(run.epoch, 2):
        yield from run.steps([1, 2])
    yield from run.steps([1, 2])


def in_two_phases(run):
    print(f"{3 - run.epoch} epochs are left")
    yield from run.steps([1, 2])
    yield from run.steps([1, 2], epochs=2)


def asking_for_what_is_left(run):
    return run.steps([1, 2], epochs=3 - run.epoch)


@pytest.mark.parametrize(
    "batches",
    [
        reporting_its_epoch,
        counting_from_one,
        going_by_the_step,
        with_a_tracked_counter,
        with_a_local_counter,
        with_no_loop_after_a_handler,
        until_it_has_enough,
        in_a_comprehension,
        skipping_what_is_done,
        with_two_counters,
        while_the_run_is_short,
        while_it_has_too_few_steps,
        followed_by_another_phase,
        in_two_phases,
        asking_for_what_is_left,
    ],
)
def test_a_resume_runs_neither_more_nor_fewer_epochs(tmp_path, batches):
    def train(run):
        state = seeded_state(run)
        for x in batches(run):
            learn(run, state, x)
        return result(state)

    assert expect_exact_resumes(tmp_path, train)[2] == [1, 2] * 3
    # A second resume starts from what the first has saved.
    twice = cut_back(tmp_path / "at3", 5, tmp_path / "twice")
    with trainback.Run(twice) as run:
        assert train(run)[2] == [1, 2] * 3


def with_the_rest_worked_out_before(run):
    done = run.epoch
    left = 3 - done
    for _ in range(left):
        yield from run.steps([1, 2])


def with_the_rest_beside_a_message(run):
    for _ in range(3 - run.epoch) if f"{run.epoch}" else ():
        yield from run.steps([1, 2])


def with_the_rest_from_a_tracked_list(run):
    run.track(history=(history := []))
    for epoch in range(3 - len(history)):
        yield from run.steps([1, 2])
        history.append(epoch)


def from_a_file_of_its_own(run):
    for _epoch in range(1 if run.step else 0, 3):
        yield from run.steps([1, 2])


@pytest.mark.parametrize(
    "batches",
    [
        counting_what_is_left,
        with_the_rest_worked_out_before,
        with_the_rest_beside_a_message,
        with_the_rest_from_a_tracked_list,
        from_a_file_of_its_own,
    ],
)
def test_a_loop_that_may_count_either_way_stops_and_resumes_under_run_epochs(tmp_path, batches):
    def with_run_epochs(run):
        if batches is with_the_rest_from_a_tracked_list:
            run.track(history=[])
        for _ in run.epochs(3):
            yield from run.steps([1, 2])

    def train(folder, batches, **options):
        with trainback.Run(folder, every=1, **options) as run:
            state = seeded_state(run)
            for x in batches(run):
                learn(run, state, x)
        return result(state)

    unbroken = train(tmp_path / "a", batches)
    before = files_in(folder := cut_back(tmp_path / "a", 5, tmp_path / "b"))
    for on_change in ("stop", "accept"):
        with pytest.raises(trainback.Error, match=r"in epoch 2: the loop at .*run\.epochs"):
            train(folder, batches, on_change=on_change)
    assert files_in(folder) == before
    assert train(folder, with_run_epochs) == unbroken


def test_a_loop_that_starts_after_the_saved_epoch_stops(tmp_path):
    def train(folder, first):
        with trainback.Run(folder, every=1) as run:
            for _epoch in range(first, 3):
                list(run.steps([1, 2]))

    train(tmp_path / "a", 0)
    with pytest.raises(trainback.Error, match=r"in epoch 0: the loop at .*run\.epochs"):
        train(cut_back(tmp_path / "a", 2, tmp_path / "b"), 1)


LOOP = """
    import json, os, pathlib, sys
    import numpy as np, trainback

    def keep(epoch): np.save(f"{{sys.argv[1]}}.{{epoch}}.npy", w)
    class Keeper:
        def __call__(self): pathlib.Path(sys.argv[1] + ".txt").write_text(str(w))
    run, w, keeper = trainback.Run(sys.argv[1], every=2), np.zeros(1), Keeper()
    run.track(w=w)
    for epoch in {epochs}:
        for x in run.steps(range(5)):
            if run.step == int(os.environ.get("AT", -1)):
                raise KeyboardInterrupt
            w += x
        {after_epoch}
"""


@pytest.mark.parametrize(
    ("after_epoch", "words"),
    [
        ("keep(epoch)", "`save` in line 5 could write over its files"),
        ("keeper()", "`write_text` in line 7"),
        ("print(w, file=open(sys.argv[1] + '.log', 'a'))", "or add to them again"),
        ("if w[0] > 99: break", "line 15 could end the training early"),
        ("if run.step > 12: sys.exit()", "line 15 could end the training early"),
        ("if run.step > 11: break", "line 15 could end the training early"),
        ("if epoch > 99: break", None),
        ("print(epoch, w); sys.stdout.write('.')", None),
    ],
)
def test_finished_epochs_are_not_run_again_if_that_could_do_harm(tmp_path, after_epoch, words):
    def train(epochs, folder):
        folder.parent.mkdir(exist_ok=True)
        return [*script(tmp_path, LOOP.format(epochs=epochs, after_epoch=after_epoch)), folder]

    def own_files(folder):
        return {it.name: it.read_bytes() for it in folder.parent.glob("run.*")}

    whole, folder = tmp_path / "whole" / "run", tmp_path / "parts" / "run"
    succeed(train("range(3)", whole))
    execute(train("range(3)", folder), {"AT": 13})
    if words:
        before = own_files(folder)
        message = expect_stop(train("range(3)", folder), folder)
        assert words in message and "run.epochs" in message
        assert own_files(folder) == before
    succeed(train("run.epochs(3)" if words else "range(3)", folder))
    assert own_files(folder) == own_files(whole)
    assert trainback.open(folder).digest() == trainback.open(whole).digest()


def test_a_script_without_a_source_file_goes_by_its_counters(tmp_path):
    def train(epochs):
        words = script(tmp_path, LOOP.format(epochs=epochs, after_epoch=""))
        return [words[0], "-c", f"exec(open({words[1]!r}).read())", tmp_path / "run"]

    execute(train("range(3)"), {"AT": 13})
    assert "has no source file" in expect_stop(train("range(3)"), tmp_path / "run")
    succeed(train("range(run.epoch, 3)"))
    assert trainback.open(tmp_path / "run").tensors()["w"].tolist() == [30]


def test_a_script_that_never_reaches_the_saved_epoch_is_told_so(tmp_path):
    def train(epochs):
        return [*script(tmp_path, LOOP.format(epochs=epochs, after_epoch="")), tmp_path / "run"]

    execute(train("range(3)"), {"AT": 13})
    assert "ended before it reached epoch 2" in execute(train("range(2)")).stderr
    assert "ended before" not in execute(train("range(3)")).stderr


@pytest.mark.parametrize("first", ["for x in run.steps(range(4))", "for _ in run.epochs(1)"])
def test_the_code_between_two_phases_does_not_save_later_weights(tmp_path, first):
    def train(guard):
        body = "w += 1" if "steps" in first else "w += len(list(run.steps(range(4))))"
        text = f"""
            import os, sys, numpy as np, trainback
            run, w = trainback.Run(sys.argv[1], every=2), np.zeros(1)
            run.track(w=w)
            {first}:
                {body}
            {guard}np.save(sys.argv[1] + ".npy", w)
            for x in run.steps(range(5), until=int(os.environ.get("UNTIL", 99))):
                w += 1
        """
        return [*script(tmp_path, text), tmp_path / "run"]

    succeed(train(""), {"UNTIL": 7})
    saved = (tmp_path / "run.npy").read_bytes()
    assert "`save` in line 7 could write" in expect_stop(train(""), tmp_path / "run")
    succeed(train("if run.step == 4: "))
    assert (tmp_path / "run.npy").read_bytes() == saved
    assert trainback.open(tmp_path / "run").tensors()["w"].tolist() == [9]


def test_code_that_needs_an_epochs_steps_gets_them_at_the_next_start(tmp_path):
    text = LOOP.format(epochs="range(run.epoch, 3)", after_epoch="print(x)")
    words = [*script(tmp_path, text), tmp_path / "run"]
    execute(words, {"AT": 5})
    assert "the next start goes back a snapshot" in execute(words).stderr
    assert succeed(words).split() == ["4"] * 3
