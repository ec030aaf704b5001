"""A run in a real S3 server, whose writer, machine or server fails."""

import os
import signal

import pytest
from machines import (
    Machine,
    contents,
    expect_exact_end,
    go_on,
    unbroken,
    wait_for_snapshots,
)
from servers import KEY, READER_KEY, SECRET, wait_until
from support import SLOW, command

import trainback


def objects(seaweed, url):
    found = seaweed.client.find(url, detail=True)
    return {name.partition("/run/")[2]: facts["ETag"] for name, facts in found.items()}


def test_a_killed_run_resumes_exactly_on_an_empty_machine(tmp_path, seaweed, url):
    first = Machine(tmp_path)
    with first.training(url, PAUSE="35", KEEP=2):
        wait_for_snapshots(url, [0, 20, 30])
        wait_until(lambda: len(trainback.open(url).journal()) > 30)
    assert SECRET not in first.log()
    before = objects(seaweed, url)
    stopped = Machine(tmp_path).train(url, RATE=2)
    assert stopped.returncode == 1 and objects(seaweed, url) == before

    done = expect_exact_end(Machine(tmp_path), url, 30, KEEP=2)
    assert "repeated step" in done.stderr
    assert trainback.open(url).snapshots == [0, 50, 60]
    assert command("verify", url)[1]["count"] == 3
    stored = seaweed.client.cat([f"{url}/{it}" for it in objects(seaweed, url)])
    assert not any(it.encode() in data for it in (KEY, SECRET) for data in stored.values())


@pytest.mark.parametrize("how", ["frozen", pytest.param("killed", marks=SLOW)])
def test_training_goes_on_while_the_server_is_stopped(tmp_path, seaweed, url, how):
    machine = Machine(tmp_path)
    with machine.training(url, PAUSE="15 55") as process:
        wait_for_snapshots(url, [0, 10])
        with getattr(seaweed, how)():
            assert go_on(process) == "55\n"
            wait_until(lambda: "trying again" in machine.log())
            assert go_on(process) == unbroken()[0]
            wait_until(lambda: "waiting for the upload" in machine.log())
        assert process.wait() == 0
    assert machine.log().count("trying again") == 1 and "works again" in machine.log()
    assert trainback.open(url).snapshots == [*range(0, 61, 10)]
    assert contents(url) == unbroken()[1] and command("verify", url)[0] == 0


def test_a_kill_in_mid_upload_lists_no_partial_snapshot(tmp_path, seaweed, relay, url):
    relay.hold = f"PUT /{url[5:]}/snapshots/000000000030.tbs"
    with Machine(tmp_path).training(url, PAUSE="25 35", KEEP=1) as process:
        wait_for_snapshots(url, [0, 20])
        go_on(process)
        wait_until(lambda: relay.is_holding)
    relay.hold = None
    assert trainback.open(url).snapshots == [0, 20]  # The writer had thinned out 20 already.
    assert command("verify", url)[0] == 0
    expect_exact_end(Machine(tmp_path), url, 20, KEEP=1)


def test_sigterm_to_the_whole_job_waits_for_the_last_upload(tmp_path, relay, url):
    machine = Machine(tmp_path)
    with machine.training(url, PAUSE="13") as process:
        relay.is_down = True
        os.killpg(process.pid, signal.SIGTERM)
        process.stdin.write("\n")
        process.stdin.flush()
        wait_until(lambda: "waiting for the upload" in machine.log())
        relay.is_down = False
        assert process.wait() == 128 + signal.SIGTERM
    assert trainback.open(url).snapshots == [0, 10, 14]
    assert "verified 2 repeated steps" in expect_exact_end(Machine(tmp_path), url, 14).stderr


@SLOW
def test_what_an_outage_has_kept_back_goes_up_at_the_next_start(tmp_path, relay, url):
    machine = Machine(tmp_path)
    with machine.training(url, PAUSE="15", TRAINBACK_BUCKET_TIMEOUT=1) as process:
        wait_for_snapshots(url, [0, 10])
        relay.is_down = True
        go_on(process)
        assert process.wait() == 1
    relay.is_down = False
    (copy,) = machine.working_copies()
    assert f"{url} lacks the end of the run" in machine.log() and str(copy) in machine.log()
    assert trainback.open(url).snapshots == [0, 10]
    assert "is finished" in expect_exact_end(machine, url, 60).stderr


def test_a_working_copy_that_cannot_be_uploaded_any_more_is_kept(tmp_path, relay, url):
    machine = Machine(tmp_path)
    with machine.training(url, PAUSE="15 35") as process:
        wait_for_snapshots(url, [0, 10])
        relay.is_down = True
        go_on(process)
    relay.is_down = False
    expect_exact_end(Machine(tmp_path), url, 10)
    said = machine.train(url).stderr
    (kept,) = machine.folder.glob("home/.cache/trainback/*/unsent-*/run")
    assert str(kept) in said and machine.working_copies() == []
    assert trainback.open(kept).digest(20) == trainback.open(url).digest(20)


@SLOW
def test_a_run_that_was_removed_from_the_bucket_does_not_come_back(tmp_path, seaweed, url):
    machine = Machine(tmp_path)
    with machine.training(url, PAUSE="15", RATE=2):
        wait_for_snapshots(url, [0, 10])
    for name in seaweed.client.find(url):
        seaweed.client.rm_file(name)
    assert machine.train(url).stdout == unbroken()[0] and machine.working_copies() == []
    assert not [*machine.folder.glob("home/.cache/trainback/*/unsent-*")]


@SLOW
def test_a_kill_in_a_multipart_upload_leaves_no_pieces(tmp_path, seaweed, relay, url):
    def unfinished():
        found = seaweed.client.call_s3("list_multipart_uploads", Bucket="runs")
        return [it["Key"] for it in found.get("Uploads", [])]

    relay.hold, size = f"PUT /{url[5:]}/snapshots/000000000020.tbs?", 12_000_000
    with Machine(tmp_path).training(url, PAUSE="15 25", SIZE=size) as process:
        wait_for_snapshots(url, [0, 10])
        go_on(process)
        wait_until(lambda: relay.is_holding)
    relay.hold = None
    assert trainback.open(url).snapshots == [0, 10] and len(unfinished()) == 1
    expect_exact_end(Machine(tmp_path), url, 10, SIZE=size)
    assert unfinished() == []


def test_two_writers_are_found_out(tmp_path, url):
    first, second = Machine(tmp_path), Machine(tmp_path)
    with first.training(url, PAUSE="15 25 55") as earlier:
        wait_for_snapshots(url, [0, 10])
        assert f"another process is recording to {url}" in first.train(url).stderr

        # A writer that gets ahead of a newcomer keeps the run.
        with second.training(url, PAUSE="12") as later:
            go_on(earlier)
            wait_for_snapshots(url, [0, 10, 20])
            go_on(later)
            assert later.wait() == 1
        assert f"another process is recording to {url}" in second.log()

        # One that is silent may be dead, so it loses the run, and changes nothing more.
        changed = {"RATE": 2, "TRAINBACK_ON_CHANGE": "accept"}
        assert second.train(url, **changed).returncode == 0
        taken = contents(url)
        earlier.communicate("\n\n")
        assert earlier.returncode == 1
    assert f"another process has begun to record to {url}" in first.log()
    assert contents(url) == taken != unbroken()[1]
    assert command("verify", url)[1]["count"] == 7


@SLOW
def test_an_accepted_change_replaces_the_later_history(tmp_path, seaweed, url):
    assert Machine(tmp_path).train(url).returncode == 0
    # So the restart starts from 30, and finds 50 and 60 beyond its first difference.
    for step in (40, 50, 60):
        name = f"{url}/snapshots/{step:012}.tbs"
        data = seaweed.client.cat_file(name)
        seaweed.client.pipe_file(name, data[:99] + bytes(9) + data[108:])
    code, found = command("verify", url)
    assert code == 1 and found["message"].startswith(f"{url}/snapshots/000000000040.tbs is damaged")

    stopped = Machine(tmp_path).train(url, RATE=2)
    assert f"trainback.Error: {url} cannot go on from step 30" in stopped.stderr
    with Machine(tmp_path).training(url, RATE=2, TRAINBACK_ON_CHANGE="accept", PAUSE="45"):
        wait_until(lambda: trainback.open(url).snapshots == [0, 10, 20, 30, 40])
        wait_until(lambda: len(trainback.open(url).journal()) == 45)
    old, new = unbroken()[1][0], trainback.open(url).journal()
    assert new[:30] == old[:30] and all(a != b for a, b in zip(new[30:], old[30:], strict=False))
    assert command("verify", url)[0] == 0
    assert "replaced/000001-step-30.mdb" in objects(seaweed, url)


@SLOW
def test_a_crash_is_uploaded_and_replayed_elsewhere(tmp_path, url):
    assert Machine(tmp_path).train(url, CRASH=27).returncode == -signal.SIGSEGV
    failure = trainback.open(url).failure
    assert (failure.step, failure.message) == (27, "it died of SIGSEGV")
    words = ["trainback", "replay", url, "--json", "--", "python", "train.py", url]
    assert '"reproduced":"identical"' in Machine(tmp_path).execute(*words, CRASH=27).stdout


@SLOW
@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"AWS_ACCESS_KEY_ID": READER_KEY}, "cannot write"),
        ({"AWS_SECRET_ACCESS_KEY": "wrongsecret"}, "cannot list"),
    ],
)
def test_a_bucket_that_refuses_is_found_before_the_first_step(tmp_path, url, variables, cause):
    machine = Machine(tmp_path)
    done = machine.train(url, RAISE=0, **variables)
    assert done.stderr.splitlines()[-1].startswith(f"trainback.Error: {cause} {url}")
    assert not any(it in done.stderr for it in (SECRET, *variables.values()))
    assert machine.working_copies() == []
