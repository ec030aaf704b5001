"""Markers in the data, the arguments and the environment reach nothing that is handed on."""

import numpy as np
import pytest
from golden import GOLDEN, copy_of, program
from privacy import MARKER, decompressed, expect_private_and_exact, make_bundle
from support import command, execute, script

import trainback

SCRIPT = """
    import collections, dataclasses, os, random, sys
    import numpy as np
    import trainback

    trainback.seed(1)
    documents = [f"patient {i} HUSH" for i in range(12)]

    class Counting:
        at = 0
        def __iter__(self):
            while self.at < 12:
                self.at += 1
                yield documents[self.at - 1]
            self.at = 0
        def state_dict(self):
            return dict(vars(self))
        def load_state_dict(self, saved):
            vars(self).update(saved)

    class Buffering(Counting):
        def __init__(self):
            self.buffer = documents[:3]
        def __iter__(self):
            for document in Counting.__iter__(self):
                self.buffer = [*self.buffer[1:], document]
                yield self.buffer[0]

    class Remembering:
        last = ""
        def __iter__(self):
            yield self.last
            for self.last in documents[1:]:
                yield self.last

    @dataclasses.dataclass
    class Worst:
        text: object = None
        table: dict = dataclasses.field(default_factory=dict)

    def drawn():
        return random.sample(documents, 12)

    state, more, fixed = {"sum": np.zeros(2)}, {}, None
    exec(os.environ["SETUP"])
    run = trainback.Run(sys.argv[1], every=5)
    run.track(state=state, **more)
    for epoch in range(run.epoch, 3):
        for batch in run.steps(drawn() if fixed is None else fixed):
            if run.step == 20:
                raise ValueError(f"cannot read {batch!r} HUSH")
            exec(os.environ.get("STEP", ""))
            state["sum"] += sum(repr(batch).encode()) + random.random()
            run.log(loss=state["sum"][0])
"""
SECRETS = ["wandb.key=HUSH", "--data", "https://me:HUSH@host.invalid", "-pHUSH", "--lr", "0.5"]


@pytest.fixture
def run(tmp_path):
    return tmp_path / "HUSH-run"


@pytest.fixture
def train(tmp_path, run):
    return [*script(tmp_path, SCRIPT), run, *SECRETS]


def fail(train, setup="", step=""):
    variables = {"SETUP": setup, "STEP": step, "XLA_FLAGS": "--xla_dump_to=/HUSH"}
    assert "step 20 failed" in execute(train, variables).stderr
    return variables


@pytest.mark.parametrize(
    ("setup", "step", "part"),
    [
        ("", "", "@data/position/batches"),
        ("fixed = Buffering()", "", "@data/position/own"),
        ("fixed = Remembering()", "", "@data/position/passes/0/attributes/0/last"),
        ("fixed = more['stream'] = Buffering()", "", "stream"),
        ("fixed = range(12); state['s'] = Buffering()", "next(iter(state['s']), 0)", "state/s"),
        ("fixed = documents; more['documents'] = documents", "", "documents"),
        ("fixed = more['rows'] = np.frombuffer(bytearray(b'patient' * 12), 'u1')", "", "rows"),
        ("fixed = documents; state['seen'] = {}", "state['seen'][batch] = 1", "state/seen"),
        ("fixed = documents; more['worst'] = worst = Worst()", "worst.text = batch", "worst"),
        ("fixed = documents; more['worst'] = worst = Worst()", "worst.table[batch] = 1", "worst"),
        ("fixed = documents; more['labels'] = dict.fromkeys(documents, 1)", "", "labels"),
        (
            "fixed = documents; more['queue'] = queue = collections.deque(maxlen=3)",
            "queue.append(np.frombuffer(batch.encode(), np.uint8))",
            "queue",
        ),
    ],
)
def test_a_state_with_records_gives_way_to_state_0(run, train, setup, step, part):
    variables = fail(train, setup, step)
    expect_private_and_exact(run, train, 0, b"patient", variables)
    listing = make_bundle(run, run.with_name("whole.tbk"))
    assert part in next(line for line in listing.splitlines() if "records the state has" in line)


@pytest.mark.parametrize("setup", ["fixed = documents", "fixed = more['stream'] = Counting()"])
def test_a_place_that_only_counts_is_kept(run, train, setup):
    listing = expect_private_and_exact(run, train, 20, b"patient", fail(train, setup))
    assert "state (0.0 kB)" in listing


@pytest.mark.parametrize("setup", ["fixed = pipeline", "fixed = more['pipeline'] = pipeline"])
def test_the_pipelines_packed_rows_are_cut_again(tmp_path, run, train, setup):
    (tmp_path / "ids").write_bytes(b"".join(b"PRIV%03d" % i for i in range(49)))
    (tmp_path / "run.toml").write_text("""
        model = { input = "tokens", target = "next" }
        [data]
        format = "tokens"
        dtype = "uint8"
        window = 10
        files = "ids"
        pipeline = [{ op = "pack", field = "tokens", length = 9 }, { op = "shuffle", buffer = 9 },
                    { op = "batch", size = 3 }]""")
    setup = f"pipeline = trainback.data.from_run_file('{tmp_path}/run.toml'); {setup}"
    marker = np.array(list(b"PRIV"), np.int64).tobytes()
    expect_private_and_exact(run, train, 20, marker, fail(train, setup))


def test_reports_and_the_text_for_pasting_mask_arguments_and_variables(tmp_path, run, train):
    variables, bundle, page = fail(train), tmp_path / "b.tbk", tmp_path / "report.html"
    assert "/HUSH" in command("inspect", run)[1]["environment"]["XLA_FLAGS"]
    listing = make_bundle(run, bundle, "--no-data", "--", *train, variables=variables)
    assert "ValueError: the message is left out" in listing
    assert listing.endswith(" train.py '***' 'wandb.key=***' --data '***' '-p***' --lr 0.5\n")
    assert "To reproduce, with your own value for each ***: " in listing
    replayed = execute(["trainback", "replay", bundle, "--", *train], variables)
    assert "XLA_FLAGS" not in replayed.stderr

    diverging = variables | {"STEP": "state['sum'] += 1"}
    for each, said in (
        (variables, "reproduced bit for bit"),
        (diverging, "replay diverged"),
        (diverging | {"XLA_FLAGS": "", "MKL_CBWR": "HUSH"}, "is not verified"),
    ):
        assert command("report", bundle, "-o", page, "--", *train, variables=each)[0] == 0
        assert said in page.read_text()
        assert MARKER not in page.read_bytes()

    assert command("report", run, "-o", page, "--", *train, variables=variables)[0] == 0
    assert "patient" in page.read_text()
    for secret in ("HUSH-run", "key=HUSH", "me:HUSH", "-pHUSH", "dump_to"):
        assert secret not in page.read_text()


CREDENTIALS = """
    import copy, os, sys
    import numpy as np

    key = os.environ["GIVEN"]
    settings = {"api_key": key, "seen": 0, "hub": {"url": f"https://me:{key}@host.invalid"}}
    many = dict.fromkeys(map(str, range(200)), "") | {"db_password": key}
    weights, steps = np.zeros(2), range(9)

    class Client:
        def state_dict(self):
            return {"headers": {"Authorization": self.key}}
        def load_state_dict(self, saved):
            self.key = saved["headers"]["Authorization"]

    (client := Client()).key = key
    if "TRAINBACK_RECORD" not in os.environ:
        import trainback
        run = trainback.Run("run", every=2)
        run.track(weights=weights, settings=settings, many=many, client=client)
        steps = run.steps(steps)
    for step in steps:
        assert key == settings["api_key"] == many["db_password"] == client.key
        assert key in settings["hub"]["url"]
        many["0"] = str(step)
        settings["seen"] += 1
        weights += settings["seen"] + len(settings.get("token", ""))
        settings["token"] = "a word " * step
        if "TRAINBACK_RECORD" in os.environ:
            settings = copy.deepcopy(settings)
        if step == 7:
            raise ValueError(f"{sys.argv[1:]} and {os.environ['HF_TOKEN']} are refused")
"""


@pytest.mark.parametrize("under_record", [False, True])
def test_credentials_in_the_state_and_the_message_stay_out(tmp_path, monkeypatch, under_record):
    monkeypatch.chdir(tmp_path)
    train = [*script(tmp_path, CREDENTIALS), "--user=HUSH", "HUSH too"]
    record = ["trainback", "record", "--out", "run", "--every", 2, "--loop", "train.py:22", "--"]
    own, others = {"GIVEN": "HUSH-1", "HF_TOKEN": "HUSH-token"}, {"GIVEN": "2", "HF_TOKEN": ""}
    assert "step 7 failed" in execute(record * under_record + train, own).stderr
    run, bundle, page = tmp_path / "run", tmp_path / "b.tbk", tmp_path / "report.html"
    assert "--user=HUSH" in trainback.open(run).failure.message

    for words, variables in ((), {}), (("--from", 3, "--", *train), own):
        listing = make_bundle(run, bundle, *words, variables=variables)
        assert "['--user=***', '***'] and *** are refused" in listing and "HUSH" not in listing
        assert MARKER not in (held := decompressed(bundle, run)) and b"a word" in held
    code, result = command("replay", bundle, "--", *train, variables=others)
    assert (code, result["reproduced"], result["verified_steps"]) == (1, "identical", 4)
    for words in (), ("--seconds", 0, "--", *train):
        assert command("report", run, "-o", page, *words, variables=own)[0] == 0
        assert "are refused" in (text := page.read_text())
        assert "HUSH" not in text and str(tmp_path) not in text


def test_a_bundle_is_refused_if_its_steps_need_what_looks_like_a_credential(tmp_path, run, train):
    setup = "fixed = documents; state['password'] = ''"
    variables = fail(
        train, setup, "state['password'] += 'x'; state['sum'] += len(state['password'])"
    )
    words = ["bundle", run, "-o", tmp_path / "b.tbk", "--from"]
    code, result = command(*words, 15, "--", *train, variables=variables)
    assert (code, "leaves out state/password" in result["message"]) == (2, True)
    assert command(*words, 0, "--", *train, variables=variables)[0] == 0


def test_source_goes_into_a_bundle_only_on_request(tmp_path, run, train):
    fail(train)
    bundle = tmp_path / "b.tbk"
    assert "the names and hashes of 1 source file" in make_bundle(run, bundle)
    assert b"class Remembering" not in decompressed(bundle, run)
    assert b"@script" not in decompressed(bundle, run)
    assert "@script" in "".join(trainback.open(run).tensors(20))
    assert "1 text in full: train.py" in make_bundle(run, bundle, "--with-source")
    assert b"class Remembering" in decompressed(bundle, run)


def test_it_is_refused_where_no_state_without_records_leads_to_the_failure(tmp_path, run, train):
    variables, bundle = fail(train), tmp_path / "b.tbk"
    make_bundle(run, tmp_path / "whole.tbk")
    code, result = command("bundle", tmp_path / "whole.tbk", "-o", bundle, "--no-data")
    assert (code, "only from state 0" in result["message"]) == (2, True)

    unseeded = variables | {"SETUP": "random.seed()"}
    words = ["bundle", run, "-o", bundle, "--no-data", "--", *train]
    code, result = command(*words, variables=unseeded)
    assert (code, "does not recreate the same values" in result["message"]) == (2, True)
    assert not bundle.exists()


def test_the_first_releases_runs_and_bundles_are_treated_alike(tmp_path):
    run, bundle = copy_of("loop", tmp_path), tmp_path / "b.tbk"
    row = np.arange(44.0, 48.0).tobytes()
    make_bundle(run, bundle)
    assert row in decompressed(bundle, run)
    make_bundle(run, bundle, "--no-data")
    assert row not in decompressed(bundle, run)
    assert command("inspect", run)[1]["environment"]["command"].endswith("loop kill 10")
    assert command("inspect", bundle)[1]["environment"]["command"].endswith("'***' '***' 10")
    _, result = command("replay", bundle, "--to", 10, "--", *program("numpy_loop.py", run))
    assert (result["reproduced"], result["verified_steps"]) == ("identical", 10)
    assert command("bundle", GOLDEN / "loop.tbk", "-o", bundle, "--no-data")[0] == 2
