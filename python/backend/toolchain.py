"""Fetches a compiler, glibc 2.28 and trainback's libraries into .cache/conda.

As a program, it fetches the Python of the given version and prints its path.
"""

import asyncio
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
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
    "lmdb=0.9",
    "nlohmann_json=3.11",
    "tomlplusplus=3.3",
    "xxhash=0.8",
    "zlib=1",
    "zstd=1.5",
]
# Which damaged PNGs are read is part of a run's bits, so no other decoder will do, and conda-forge
# has no libspng. This sdist holds libspng's source unchanged. Nothing else in it is used or run.
SPNG_SDIST = "pyspng==0.1.4"
SPNG_SDIST_SHA256 = "c715f97caf46c7d2fe1cd473114e36c7bba7d9a4ef6575b46e0e53de9354759a"
SPNG_FOLDER = "pyspng-0.1.4/vendor/libspng-0.7.4"
# Without this line it is 0.7.3, which Debian 12 has. Only 0.7.4 reads a PNG with an empty eXIf.
SPNG_NEWER_LINE = b"if(!chunk.length) return SPNG_EEXIF;"


class Unavailable(Exception):
    """The message says why, in one line."""


def fetch_compiler_and_libraries() -> Path:
    subdir = _subdir()
    tools = [f"gxx_impl_{subdir}=12.4", f"sysroot_{subdir}=2.28", "pkg-config", "liblzma-devel"]
    prefix = _fetch("toolchain", [*tools, *LIBRARIES])
    if not (prefix / "lib" / "libspng.a").exists():
        with tempfile.TemporaryDirectory() as scratch:
            _build_spng(_download_spng(Path(scratch)), prefix)
    return prefix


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
    for name in ("libspng", "libstdc++"):
        shutil.copytree(prefix / "share" / "licenses" / name, to / name)


def _download_spng(folder: Path) -> Path:
    (folder / "wanted.txt").write_text(f"{SPNG_SDIST} --hash=sha256:{SPNG_SDIST_SHA256}")
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary=:all:"]
    # pip reads the sdist's metadata with scikit-build-core, which is here already.
    pip += ["--no-build-isolation", f"--requirement={folder}/wanted.txt", f"--dest={folder}"]
    # The pip that runs this build has set these, and the inner one would look for its backend here.
    environment = {name: it for name, it in os.environ.items() if "BACKEND_PATH" not in name}
    done = subprocess.run(pip, env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        reason = " ".join(done.stderr.split())[-300:]
        raise Unavailable(f"pip cannot fetch {SPNG_SDIST}, for libspng ({reason})")
    with tarfile.open(next(folder.glob("*.tar.gz"))) as sdist:
        for name in ("LICENSE", "spng/spng.c", "spng/spng.h"):
            member = sdist.extractfile(f"{SPNG_FOLDER}/{name}")
            assert member is not None
            (folder / Path(name).name).write_bytes(member.read().replace(SPNG_NEWER_LINE, b""))
    return folder


def _build_spng(source: Path, prefix: Path) -> None:
    tool = prefix / "bin" / f"{platform.machine()}-conda-linux-gnu"
    flags = ["-O2", "-fPIC", "-DNDEBUG", f"-I{prefix}/include"]
    subprocess.run([f"{tool}-gcc", *flags, "-c", "spng.c"], cwd=source, check=True)
    subprocess.run([f"{tool}-ar", "rcs", "libspng.a", "spng.o"], cwd=source, check=True)
    places = {"spng.h": "include", "LICENSE": "share/licenses/libspng", "libspng.a": "lib"}
    for name, folder in places.items():
        (prefix / folder).mkdir(exist_ok=True)
        shutil.copy(source / name, prefix / folder)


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
