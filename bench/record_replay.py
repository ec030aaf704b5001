"""How long a replay takes to bring back an unchanged script's misshapen sample, at two depths.

    python bench/record_replay.py [loop|trainer|lightning]...

The sample comes in the third epoch, of 10,000 samples and of ten times as many. The start-up is the
time of a replay of no steps.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

from recording_replay import TARGET_SECONDS, timed
from unchanged.misshapen import BAD_SAMPLE

import trainback

SCRIPT = Path(__file__).absolute().parent / "unchanged" / "misshapen.py"


def measure(way: str, samples: int) -> bool:
    script = sys.executable, SCRIPT, way, samples
    timed("trainback", "record", "--out", "run", "--", *script)
    failure = trainback.open("run").failure
    start_up, _ = timed("trainback", "replay", "run", "--from", 0, "--to", 0, "--", *script)
    replay, output = timed("trainback", "replay", "run", "--json", "--", *script)
    result = json.loads(output)
    assert failure and (result["reproduced"], result["step"]) == ("identical", failure.step)
    assert result["failure"]["message"] == failure.message
    assert [it["index"] for it in result["failure"]["records"]] == [BAD_SAMPLE]
    met = replay - start_up <= TARGET_SECONDS
    print(
        f"{way}: step {failure.step} failed; the replay of {result['verified_steps'] + 1} steps "
        f"took {replay - start_up:.2f} s beyond {start_up:.1f} s of start-up "
        f"(target: {TARGET_SECONDS} s, {'met' if met else 'MISSED'})",
        flush=True,
    )
    return met


def main() -> None:
    met = True
    for way in sys.argv[1:] or ("loop", "trainer", "lightning"):
        for samples in (10_000, 100_000):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                met &= measure(way, samples)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
