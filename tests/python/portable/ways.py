"""The ways of running that give stock PyTorch other bits, as environment variables."""

import os
import subprocess
import sys
from pathlib import Path

from support import succeed

SLOW = bool(os.environ.get("TRAINBACK_SLOW_TESTS"))
_CHECKED = subprocess.run(["trainback", "selftest"], capture_output=True, text=True).stdout
ISAS = [line.split()[0] for line in _CHECKED.splitlines() if "checks passed" in line]

# MKL would give no more threads than there are cores.
ORDINARY = {"OMP_NUM_THREADS": 1, "MKL_DYNAMIC": "FALSE"}
OLD_PROCESSOR = {
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_CBWR": "COMPATIBLE",
    "ONEDNN_MAX_CPU_ISA": "SSE41",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA",
    "TRAINBACK_ISA": "scalar",
}
WAYS = [
    ORDINARY,
    ORDINARY | OLD_PROCESSOR | {"OMP_NUM_THREADS": 3},
    ORDINARY
    | {"OMP_NUM_THREADS": 2, "ATEN_CPU_CAPABILITY": "avx2", "TRAINBACK_ISA": ISAS[1 % len(ISAS)]},
]


def output_of(script, *arguments, way=ORDINARY):
    return succeed([sys.executable, Path(__file__).with_name(script), *arguments], way)
