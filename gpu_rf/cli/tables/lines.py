"""A file's text as UTF-8, and the line that a fault is on."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
LF, CR = b"\n\r"


class LineError(ValueError):
    """A line is no row of the table. The message reads on from the file's name."""


@dataclass(frozen=True)
class Lines:
    text: bytes
    first: int  # the first one's number in the file, counted from 1

    @cached_property
    def ends(self) -> NDArray[np.intp]:
        """The offset that follows each line break."""
        codes = np.frombuffer(self.text, np.uint8)
        is_last = codes == LF
        if CR in self.text:
            is_last |= (codes == CR) & ~np.append(is_last[1:], False)
        return np.flatnonzero(is_last) + 1

    def number(self, at: int) -> int:
        return self.first + int(np.searchsorted(self.ends, at, "right"))

    def line(self, at: int) -> str:
        return self.text.splitlines()[self.number(at) - self.first].decode()

    def place(self, at: int) -> str:
        return f"on line {self.number(at):,}: {self.line(at)[:200]!r}"


def open_utf8(path: Path, encoding: str) -> pa.NativeFile:
    stream = pa.input_stream(pa.OSFile(str(path)), COMPRESSIONS.get(path.suffix.lower()))
    return pa.transcoding_input_stream(stream, encoding, "utf-8")


def read_lines(path: Path, encoding: str, errors: str = "strict") -> Iterator[str]:
    with io.TextIOWrapper(open_utf8(path, encoding), "utf-8-sig", errors, newline="") as text:
        yield from text


def encoding_fault(path: Path, encoding: str) -> str:
    """Say where a file stops being text in this encoding, and what to try."""
    with open_utf8(path, "utf-8") as stream:
        other, place = str(json.detect_encoding(stream.read(4))), ""
    if encoding == "utf-8":
        lines = enumerate(read_lines(path, encoding, "replace"), 1)
        place = f" on line {next((n for n, line in lines if chr(0xFFFD) in line), 1):,}"
        other = "cp1252" if other.startswith("utf-8") else other
    if other == encoding:
        return f"is damaged {encoding} text."
    return (
        f"is not {encoding} text{place}. Name its encoding, as in --encoding {other}. If it is "
        f"compressed, end its name in one of {', '.join(COMPRESSIONS)}."
    )
