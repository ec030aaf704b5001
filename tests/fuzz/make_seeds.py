"""Writes a few small valid files for each fuzz target into FOLDER/TARGET."""

import ctypes
import ctypes.util
import gzip
import io
import struct
import sys
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path


def part(number: int, body: bytes) -> bytes:
    return bytes([number << 3 | 2, len(body)]) + body


NUMBERS = part(3, part(1, b"\x01\xac\x02"))
EXAMPLE = part(1, part(1, part(1, b"x") + part(2, NUMBERS)))
SEQUENCE = part(2, part(1, part(1, b"s") + part(2, 2 * part(1, part(2, part(1, bytes(8)))))))
DATUM = b"\x08\x02\x10\x01\x18\x02" + part(4, b"abcd") + b"\x28\x03"


def masked_crc(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def tfrecord(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return length + masked_crc(length) + payload + masked_crc(payload)


def npy(descr: str, fortran: bool) -> bytes:
    header = repr({"descr": descr, "fortran_order": fortran, "shape": (3, 2, 2)}).encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(range(48))


def npz(method: int) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        for name in "xy":
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                member.write(npy("<f4", name == "y"))
    return out.getvalue()


def tar(kind: int) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=kind) as archive:
        for name in ("a.cls", "a.png", "d" * 90 + "/" + "b" * 20 + ".cls"):
            member = tarfile.TarInfo(name)
            member.size = 1
            archive.addfile(member, io.BytesIO(b"7"))
    return out.getvalue().rstrip(b"\0") + bytes(1535)


def lmdb(values: list[bytes]) -> bytes:
    library = ctypes.CDLL(ctypes.util.find_library("lmdb"))
    environment, transaction, database = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint()

    class Value(ctypes.Structure):
        _fields_ = (("size", ctypes.c_size_t), ("data", ctypes.c_char_p))

    with tempfile.TemporaryDirectory() as folder:
        library.mdb_env_create(ctypes.byref(environment))
        library.mdb_env_open(environment, folder.encode(), 0, 0o600)
        library.mdb_txn_begin(environment, None, 0, ctypes.byref(transaction))
        library.mdb_dbi_open(transaction, None, 0, ctypes.byref(database))
        for index, value in enumerate(values):
            pair = Value(2, b"%02d" % index), Value(len(value), value)
            library.mdb_put(transaction, database, *map(ctypes.byref, pair), 0)
        library.mdb_txn_commit(transaction)
        library.mdb_env_close(environment)
        return Path(folder, "data.mdb").read_bytes()


def samples(pattern: str) -> list[bytes]:
    formats = Path(__file__).resolve().parent.parent / "formats"
    return [file.read_bytes() for file in sorted(formats.rglob(pattern))]


def main(folder: Path) -> None:
    records = tfrecord(EXAMPLE) + tfrecord(SEQUENCE)
    idx = b"\0\0\x0b\2" + struct.pack(">II", 3, 2) + bytes(12)
    table = b'\xef\xbb\xbfTitle\r\na;b;c\r\n1,5;"x\n""y";3\r\n\r\n2;z;1.234\r\n'
    tars = [tar(kind) for kind in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)]
    seeds = {
        "tfrecord": [records, 2 * gzip.compress(records), zlib.compress(records)],
        "payload": [b"\0" + EXAMPLE + SEQUENCE, b"\1" + DATUM, b"\2\1\0\0\0x\1\0\0\0\0\7"],
        "idx": [idx, gzip.compress(idx)],
        "npy": [npy(">i4", False), npy("<f2", True), npz(0), npz(zipfile.ZIP_DEFLATED)],
        "csv": [table, gzip.compress(table), b"1\t2\n3\t4"],
        "lmdb": [lmdb([DATUM] * 3), lmdb([bytes(1500)] * 3 + [bytes(3000)])],
        "webdataset": [*tars, gzip.compress(tars[0])],
        "snapshot": [*samples("*.tbs"), *samples("*.info"), b"\x8b\0\0" + bytes(range(256))],
        "journal": samples("*.mdb"),
    }
    for target, files in seeds.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(files):
            (folder / target / f"seed-{number}").write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
