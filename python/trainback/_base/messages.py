"""What the user should know although the work goes on."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path


def note(message: str) -> None:
    print(f"trainback: {message}", file=sys.stderr, flush=True)


def command_line(command: str, folder: Path, launcher: Sequence[str], *options: str) -> str:
    """A call of the `trainback` command on this script's run, for the user to copy."""
    script = sys.argv
    if script[0].endswith(".py") and (module := getattr(sys.modules["__main__"], "__spec__", None)):
        script = ["-m", module.name.removesuffix(".__main__"), *script[1:]]
    return shlex.join(["trainback", command, str(folder), *options, "--", *launcher, *script])
