"""What the user should know although the work goes on."""

import sys


def note(message: str) -> None:
    print(f"trainback: {message}", file=sys.stderr, flush=True)
