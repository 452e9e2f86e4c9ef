"""A CSV's data as blocks of whole rows. The footer is cut off before anything is parsed."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np

from gpu_rf.cli.tables.dialect import Dialect
from gpu_rf.cli.tables.lines import Lines, open_utf8
from gpu_rf.cli.tables.quotes import row_ends

BLOCK_BYTES = 2**22
# A row is taken for the start of a footer only this close to the end.
LONGEST_FOOTER = 20


@dataclass(frozen=True)
class Block(Lines):
    last_rows: Sequence[int] = ()  # In the block that ends the data: where its last few start.
    is_empty: bool = False  # It has only the rows of empty cells that come after those.


def read_blocks(path: Path, dialect: Dialect, above: Sequence[str], width: int) -> Iterator[Block]:
    """`above` are the lines above the data."""
    n_bytes, line = len("".join(above).encode()), len(above) + 1
    with open_utf8(path, dialect.encoding) as stream:
        text = stream.read(n_bytes + 3).removeprefix(codecs.BOM_UTF8)[n_bytes:]
        while more := stream.read_buffer(max(BLOCK_BYTES, len(text))):
            lines = Lines(text + more, line)
            # The last rows wait, since only the end of the file shows what they are.
            last, _ = _last_rows(lines, dialect, width, is_last=False)
            cut = last[0].start if last else 0
            yield Block(lines.text[:cut], line)
            text, line = lines.text[cut:], lines.number(cut)
    lines = Lines(text if text.endswith(b"\n") or not text else text + b"\n", line)
    last, footer = _last_rows(lines, dialect, width, is_last=True)
    cut = last[-1].stop if last else 0
    yield Block(lines.text[:cut], line, [row.start for row in last])
    yield Block(lines.text[cut:footer], lines.number(cut), is_empty=True)


def _last_rows(
    lines: Lines, dialect: Dialect, width: int, is_last: bool
) -> tuple[list[slice], int | None]:
    """Where the last few rows of data lie, and where a footer starts."""
    text, separator = lines.text, dialect.separator
    marks = b"\r\n" + separator + (b"" if dialect.quotes == "none" else b'"')

    def is_row(at: slice) -> bool:
        return text[at].count(separator) + 1 == width or not is_blank(text[at], dialect)

    def is_empty(at: slice) -> bool:
        return width > 1 and not text[at].strip(marks)

    bounds = np.append(0, row_ends(lines, dialect, width, is_last))
    upward = filter(is_row, map(slice, bounds[-2::-1], bounds[::-1]))
    footer = list(islice(dropwhile(is_empty, upward), dialect.skip_footer))
    last = list(islice(dropwhile(is_empty, upward), LONGEST_FOOTER))
    return last[::-1], footer[-1].start if footer else None


def is_blank(line: bytes, dialect: Dialect) -> bool:
    """Such a line is passed over, unless it is as wide as a row."""
    return not line.replace(dialect.separator, b"").strip()
