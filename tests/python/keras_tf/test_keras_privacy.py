"""A bundle without data keeps the place in a fit's data, which holds no record."""

from golden import copy_of, expect_replays, program
from privacy import make_bundle
from support import command


def test_a_fit_starts_at_its_snapshot(tmp_path):
    run, bundle = copy_of("keras", tmp_path), tmp_path / "b.tbk"
    assert "withheld" not in make_bundle(run, bundle, "--no-data", "--from", 4, "--to", 6)
    assert command("inspect", bundle)[1]["bundle"]["from"] == 4
    expect_replays(bundle, ["--", *program("keras_fit.py", run)], 4, 6)
