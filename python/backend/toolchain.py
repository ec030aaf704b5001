"""Fetches a compiler, glibc 2.28 and trainback's libraries from conda-forge into .cache/conda.

As a program, it fetches the Python of the given version and prints its path.
"""

import asyncio
import json
import os
import platform
import shutil
import sys
from pathlib import Path

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "conda"
PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}

# All that ends up in the wheel. libjpeg-turbo is the version that Debian and Ubuntu have, since
# version 3 decodes some files that version 2 refuses.
LIBRARIES = [
    "bzip2=1",
    "capnproto=1.0.2",
    "cli11=2.3",
    "eigen=3.4",
    "elfutils=0.194",
    "fast_float=6.1",
    "fmt=9.1",
    "isa-l=2.32",
    "libhwy=1.1",
    "libjpeg-turbo=2.1.5",
    "liblzma=5",
    "libpng=1.6",
    "lmdb=0.9",
    "nlohmann_json=3.11",
    "tomlplusplus=3.3",
    "xxhash=0.8",
    "zlib=1",
    "zstd=1.5",
]


class Unavailable(Exception):
    """The message says why, in one line."""


def fetch_compiler_and_libraries() -> Path:
    subdir = _subdir()
    tools = [f"gxx_impl_{subdir}=12.4", f"sysroot_{subdir}=2.28", "pkg-config", "liblzma-devel"]
    return _fetch("toolchain", [*tools, *LIBRARIES])


def fetch_python(version: str) -> Path:
    abi = "cp" + version.replace(".", "")
    return _fetch(f"python-{version}", [f"python={version}", f"python_abi {version}.* *_{abi}"])


def copy_licences(prefix: Path, to: Path) -> None:
    names = {spec.split("=")[0] for spec in LIBRARIES}
    for path in (prefix / "conda-meta").glob("*.json"):
        record = json.loads(path.read_text(encoding="utf-8"))
        if record["name"] in names:
            folder = Path(record["extracted_package_dir"], "info", "licenses")
            shutil.copytree(folder, to / f"{record['name']}-{record['version']}")
    shutil.copytree(prefix / "share" / "licenses" / "libstdc++", to / "libstdc++")


def _subdir() -> str:
    machine = platform.machine()
    if platform.libc_ver()[0] != "glibc" or machine not in PLATFORMS:
        raise Unavailable("the toolchain is for Linux with glibc, on x86-64 or AArch64")
    return PLATFORMS[machine]


def _fetch(name: str, specs: list[str]) -> Path:
    prefix = CACHE / name
    # A prefix holds its own path in many files, so a checkout that has moved needs a new one.
    stamp, wanted = prefix / "fetched.txt", "\n".join([str(prefix), *specs])
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"trainback: fetching {name} from conda-forge into {prefix}", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        try:
            asyncio.run(_install(specs, prefix))
        except Exception as error:  # rattler's errors have no common base.
            reason = " ".join(str(error).split())[:300]
            raise Unavailable(
                f"cannot fetch {name} from conda-forge ({reason}); "
                "CONDA_CHANNEL_ALIAS can name a mirror"
            ) from error
        stamp.write_text(wanted)
    return prefix


async def _install(specs: list[str], prefix: Path) -> None:
    import rattler  # A build with the system's libraries does without.

    mirror = os.environ.get("CONDA_CHANNEL_ALIAS")
    config = rattler.ChannelConfig(mirror.rstrip("/") + "/") if mirror else None
    records = await rattler.solve(
        [rattler.Channel("conda-forge", config)],
        specs,
        gateway=rattler.Gateway(CACHE / "index"),
        # Whatever this machine has, the libraries must run on the oldest one.
        virtual_packages=[
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in (("__unix", "0"), ("__linux", "4.18"), ("__glibc", "2.28"))
        ],
    )
    # It comes with a tool that the build never runs, and its iconv.h would hide glibc's.
    records = [record for record in records if record.name.normalized != "libiconv"]
    await rattler.install(records, prefix, CACHE / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        print(fetch_python(sys.argv[1]) / "bin" / "python")
    except Unavailable as error:
        sys.exit(f"trainback: {error}")
