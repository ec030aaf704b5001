"""Where the records of tf.data's file readers lie, and what the readers make of each."""

import contextlib
import gzip
import io
import itertools
import os
import zlib
from collections.abc import Iterator
from typing import IO, Any

import tensorflow as tf

from trainback._adapters.tensorflow.data.graph import Graph, Node, tensor_of

_HEADER, _FOOTER = 12, 4  # Of a TFRecord: its length and a checksum, and another checksum.
_CHUNK = 1 << 20
# By op: the input that says how the files are compressed.
READERS = {
    "TFRecordDataset": 1,
    "TextLineDataset": 1,
    "CSVDataset": 1,
    "CSVDatasetV2": 1,
    "FixedLengthRecordDatasetV2": 5,
}


class RecordFile:
    """Offsets count in the content of a compressed file."""

    def __init__(self, graph: Graph, stage: Node, path: bytes) -> None:
        self._graph, self._stage, self.path = graph, stage, path
        self._is_csv = stage.op.startswith("CSV")

    def _option(self, at: int) -> Any:
        return self._graph.constant(self._stage, at)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        compression = self._option(READERS[self._stage.op])
        is_local = os.path.exists(self.path)
        with open(self.path, "rb") if is_local else io.BufferedReader(_Remote(self.path)) as file:
            if compression == b"GZIP":
                yield gzip.GzipFile(fileobj=file)  # type: ignore[misc]
            else:
                yield io.BufferedReader(_Inflated(file)) if compression else file

    def spans(self) -> Iterator[tuple[int, int]]:
        """The offset and the size of each record. Damage ends them with a last one of size 0."""
        end = 0
        try:
            with self._opened() as file:
                for offset, size in self._spans_in(file):
                    end = offset + size
                    yield offset, size
        except (EOFError, OSError, OverflowError, ValueError, zlib.error, tf.errors.OpError):
            yield end, 0

    def _spans_in(self, file: IO[bytes]) -> Iterator[tuple[int, int]]:
        if self._stage.op == "TFRecordDataset":
            offset = 0
            while header := file.read(_HEADER):
                size = _HEADER + int.from_bytes(header[:8], "little") + _FOOTER
                yield offset, size
                offset = file.seek(offset + size)
        elif self._stage.op.startswith("FixedLength"):
            header_size, size, footer_size = map(self._option, (1, 2, 3))
            end = file.seek(0, io.SEEK_END) - footer_size
            yield from zip(range(header_size, end, size), itertools.repeat(size))
        else:
            lines = _lines_in(file, self._is_csv and self._option(5))
            yield from itertools.islice(lines, int(self._is_csv and self._option(3)), None)

    def values(self, spans: list[tuple[int, int]]) -> Iterator[list[Any]]:
        """The elements that the reader gives for those records, which are in the file's order."""
        with self._opened() as file:
            for offset, size in spans:
                file.seek(offset)
                yield self._element_of(file.read(size))

    def _element_of(self, content: bytes) -> list[Any]:
        if self._stage.op == "TFRecordDataset":
            return [tf.constant(content[_HEADER:-_FOOTER])]
        if self._stage.op.startswith("FixedLength"):
            return [tf.constant(content)]
        if not self._is_csv:
            return [tf.constant(content.removesuffix(b"\n").replace(b"\r", b""))]
        columns = range(8, 8 + len(self._stage.attr["output_types"].list.type))
        defaults = [tensor_of(self._graph.input(self._stage, at)) for at in columns]
        return list(
            tf.raw_ops.DecodeCSV(
                records=content.rstrip(b"\r\n"),
                record_defaults=[tf.reshape(it, [-1]) for it in defaults],
                field_delim=self._option(4),
                use_quote_delim=self._option(5),
                na_value=self._option(6),
                select_cols=self._option(7).tolist(),
            )
        )

    def first_unreadable(self, first: int, last: int) -> int | None:
        """Among those records, by the verdict of TensorFlow's own reader."""
        graph = self._graph.copy()
        graph.set_root(stage := graph.nodes[self._stage.name])
        stage.input[0] = graph.add_constant([self.path], tf.string)
        at = first
        try:
            for _ in graph.dataset().skip(first).take(last + 1 - first):
                at += 1
        except tf.errors.OpError:
            return at
        return None


def _lines_in(file: IO[bytes], has_quotes: bool) -> Iterator[tuple[int, int]]:
    offset = size = quotes = 0
    for line in file:
        size, quotes = size + len(line), quotes + (line.count(b'"') if has_quotes else 0)
        if quotes % 2 == 0:
            yield offset, size
            offset, size = offset + size, 0
    if size:
        yield offset, size


class _Stream(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class _Remote(_Stream):
    """On one of TensorFlow's other file systems."""

    def __init__(self, path: bytes) -> None:
        self._file = tf.io.gfile.GFile(path, "rb")

    def readinto(self, buffer: Any) -> int:
        content = self._file.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return int(self._file.tell())


class _Inflated(_Stream):
    """A zlib stream. It seeks only forward."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._inflater, self._at = file, zlib.decompressobj(), 0

    def readinto(self, buffer: Any) -> int:
        content = b""
        while not content and (packed := self._inflater.unconsumed_tail or self._file.read(_CHUNK)):
            content = self._inflater.decompress(packed, len(buffer))
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        goal = {io.SEEK_SET: offset, io.SEEK_CUR: self._at + offset}.get(whence, 2**63)
        while self._at < goal and self.readinto(bytearray(min(goal - self._at, _CHUNK))):
            pass
        return self._at
