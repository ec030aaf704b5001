"""The commands and the reader on URLs, and buckets that hold what no run of ours has put there."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from machines import (
    STEPS,
    TRAINING,
    Machine,
    contents,
    expect_exact_end,
    unbroken,
    wait_for_snapshots,
)
from manual import follow
from servers import SECRET, google_emulator
from support import EXAMPLES, SLOW, command, execute

import trainback
from trainback._buckets import layout

LINE = EXAMPLES / "line.toml"
PLAIN_LOOP = f"""{TRAINING}
    for step in range({STEPS}):
        loss = learn(state, step)
    print(hashlib.sha256(state["w"]).hexdigest())
"""


def test_the_commands_of_the_manual(tmp_path, url):
    (tmp_path / "train.py").symlink_to(EXAMPLES / "train.py")
    follow("docs/buckets.md", tmp_path, bucket=url)
    assert trainback.open(f"{url}/failure.tbk").failure.step == 51


def test_the_engines_commands_take_urls(tmp_path, seaweed, url):
    rows = (f"{x / 100},{x / 50 + 1}" if x != 731 else "1,oops" for x in range(1000))
    (tmp_path / "line.csv").write_text("\n".join(["x,y", *rows]))
    data = ["--data", tmp_path]
    train = ["train", LINE, *data, "--set", "snapshot.every=20", "--set", "optimizer.lr=0.001"]
    _, local = command(*train, "--out", tmp_path / "run")
    assert command(*train, "--out", url, "--until", 30)[0] == 0
    assert "already holds a run" in command(*train, "--out", url)[1]["message"]
    assert command("pin", url, "--step", 20)[0] == 0
    code, resumed = command("resume", url)
    assert (code, resumed["step"], resumed["digest"]) == (1, 73, local["digest"])
    assert seaweed.client.exists(f"{url}/snapshots/000000000020.tbs.pin")

    assert command("bundle", url, "-o", f"{url}.tbk")[0] == 0
    assert command("replay", f"{url}.tbk")[1]["reproduced"] == "identical"
    assert trainback.open(f"{url}.tbk").failure.step == 73
    assert (
        command("fork", url, "--at", 50, "--out", f"{url}/fork", "--skip-steps", "73..73")[0] == 0
    )
    assert command("resume", f"{url}/fork/", "--until", 90)[1]["step"] == 90
    assert command("diff", f"{url}/fork", tmp_path / "run", "--step", 60)[0] == 0

    seaweed.client.pipe_file(damaged := f"{url}/snapshots/000000000040.tbs", b"spoiled")
    assert command("verify", url, "--repair")[0] == 0
    assert seaweed.client.cat_file(f"{damaged}.damaged") == b"spoiled"
    assert trainback.open(url).snapshots == [0, 20, 30, 60, 73]


def test_record_resumes_and_replays_a_plain_script(tmp_path, url):
    def record(machine, **variables):
        options = ["--out", url, "--every", 10, "--loop", f"train.py:{line}"]
        return machine.execute(
            "trainback", "record", *options, "--", "python", "train.py", **variables
        )

    line = next(at for at, it in enumerate(PLAIN_LOOP.splitlines(), 1) if "for step" in it)
    assert f"recording to {url};" in record(Machine(tmp_path, PLAIN_LOOP), RAISE=33).stderr
    words = ["trainback", "replay", url, "--json", "--", "python", "train.py"]
    assert (
        json.loads(Machine(tmp_path, PLAIN_LOOP).execute(*words, RAISE=33).stdout)["reproduced"]
        == "identical"
    )
    done = record(Machine(tmp_path, PLAIN_LOOP))
    assert done.stdout == unbroken()[0] and "goes on from step 30" in done.stderr
    opened = trainback.open(url)
    assert opened.failure is None and [it.step for it in opened.past_failures] == [33]


def test_reading_fetches_only_what_it_needs(tmp_path, seaweed, relay, url):
    def fetched(read):
        before = relay.fetched
        read()
        return relay.fetched - before

    def train(steps):
        with trainback.Run(Path(url), every=1) as run:  # A Path has only one of the slashes.
            run.track(weights=weights)
            for step in run.steps(range(9), until=steps):
                weights[:] = np.frombuffer(np.random.default_rng(step).bytes(size), "u1")
            run.restore(steps - 1)

    size = 3 << 20
    weights = np.zeros(size, "u1")
    train(8)
    opened = trainback.open(url)
    assert fetched(lambda: (opened.snapshots, opened.journal(), opened.failure)) < size / 10
    sources = seaweed.client.size(f"{url}/run.info")
    assert fetched(lambda: command("inspect", url)) < sources + size / 10
    assert size < fetched(lambda: opened.tensors(3)) < size * 1.1
    assert opened.tensors(3)["weights"].tobytes() == np.random.default_rng(2).bytes(size)
    assert fetched(lambda: train(9)) < 2 * sources + size * 1.3
    assert opened.snapshots == [*range(10)]


@SLOW
def test_a_run_may_be_copied_to_a_bucket_and_back(tmp_path, seaweed, url):
    machine = Machine(tmp_path)
    assert machine.train("run", RAISE=25).returncode == 1
    seaweed.client.put(str(machine.folder / "run"), url, recursive=True)
    assert contents(url) == contents(machine.folder / "run")
    assert Machine(tmp_path).train(url, RAISE=45).returncode == 1
    seaweed.client.get(url, str(tmp_path / "back"), recursive=True)
    assert command("verify", tmp_path / "back")[1]["count"] == 5
    expect_exact_end(Machine(tmp_path), tmp_path / "back", 40)


@SLOW
def test_a_strangers_objects_are_neither_trusted_nor_touched(tmp_path, seaweed, url):
    assert Machine(tmp_path).train(url, RAISE=25).returncode == 1
    lying = b"TRBKSNAP\1\0\0\0\xfe\xff\xff\xff" + (1 << 62).to_bytes(8, "little") + bytes(16)
    others = ["notes.txt", "logs/a", "snapshots/a?b", "failures/a#b/failure.info", "journal/x"]
    strange = {f"{url}/{it}": b"mine" for it in others}
    seaweed.client.pipe(strange | {f"{url}/snapshots/000000000030.tbs": lying})
    with pytest.raises(trainback.Error, match=r"state 30|is damaged"):
        trainback.open(url).tensors()
    expect_exact_end(Machine(tmp_path), url, 20)
    assert all(seaweed.client.cat_file(it) == b"mine" for it in strange)
    assert command("verify", url)[0] == 0


def test_a_killed_run_resumes_in_an_emulator_of_googles_store(tmp_path, monkeypatch):
    with google_emulator() as address:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", address)
        url = "gs://runs/a/run"
        with Machine(tmp_path).training(url, PAUSE="35"):
            wait_for_snapshots(url, [0, 10, 20, 30])
        expect_exact_end(Machine(tmp_path), url, 30)


def test_no_name_in_a_listing_leads_out_of_the_run():
    """S3 takes names with `..`, and neither server here does."""
    folders = {
        "": {"run.info": 1, "..": None, "../run.info": 1, "failures": None},
        "failures": {"..": None, "../../failure.info": 1, "a": None},
        "failures/a": {"failure.info": 1},
    }
    found = dict(layout.walk(folders.__getitem__))
    assert [*found] == ["run.info", "failures/a/failure.info"]


def test_a_wrong_url_or_a_missing_client_is_one_line(tmp_path, relay, url):
    def error_of(given, **variables):
        done = execute(["trainback", "inspect", given], variables)
        assert done.returncode == 2 and len(done.stderr.splitlines()) == 1
        return done.stderr

    assert f"{url}: there is no such" in error_of(url)
    assert "s3://BUCKET/PATH" in error_of("s3://")
    for given in (f"s3://key:{SECRET}@runs/a", f"s3://runs/a?X-Amz-Signature={SECRET}"):
        assert SECRET not in (message := error_of(given)) and "Credentials" in message
    assert "pip install 'trainback[s3]'" in error_of(url, TRAINBACK_PYTHON=tmp_path / "none")
    (tmp_path / "s3fs.py").write_text("raise ImportError('no s3fs')")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    assert "pip install 'trainback[s3]'" in error_of(url, PYTHONPATH=path)
    relay.is_down = True
    assert f"cannot read {url}" in error_of(url, TRAINBACK_BUCKET_TIMEOUT=0)
