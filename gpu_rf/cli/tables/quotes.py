"""Find the line breaks that end rows. Readers forgive a stray quote, and lose rows or text by it.

So a quote that opens a cell must close it, and may not join lines that each look like a row.
"""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpu_rf.cli.tables.dialect import Dialect
from gpu_rf.cli.tables.lines import LineError, Lines

AS_TEXT = "If quotes are part of the text, pass --quotes none."
AS_ESCAPED = 'If \\" stands for a quote, as Spark writes it, pass --quotes backslash.'


def row_ends(lines: Lines, dialect: Dialect, width: int, is_last: bool) -> NDArray[np.intp]:
    """Of lines that begin with a row. Unless they are the last, a cell may go on below them."""
    bare = lines
    if dialect.quotes == "backslash":  # What is escaped is neither a quote nor a line break.
        bare = replace(lines, text=re.sub(rb"(?s)\\.(?!\Z)", b"__", lines.text))
    if dialect.quotes == "none" or b'"' not in bare.text or not len(bare.ends):
        return bare.ends
    quotes, is_stray = _quotes(bare, dialect)
    if is_stray or (is_last and len(quotes) % 2):
        cure = AS_ESCAPED if not dialect.quotes and '\\"' in lines.line(quotes[-1]) else AS_TEXT
        raise LineError(
            f"has a quote that is never closed at a cell's end, {lines.place(quotes[-1])}. {cure}"
        )
    is_end = np.searchsorted(quotes, bare.ends) % 2 == 0
    if not dialect.quotes and not is_end.all():
        _refuse_joined(lines, is_end, dialect, width)
    return bare.ends[is_end]


def _quotes(lines: Lines, dialect: Dialect) -> tuple[NDArray[np.intp], bool]:
    """Where quoted text opens and closes in turn, and whether the last closes inside its cell."""
    n_bytes, edges = int(lines.ends[-1]), b"\r\n" + dialect.separator
    codes = np.frombuffer(lines.text, np.uint8, n_bytes)
    found = np.flatnonzero(codes == ord('"'))
    # As programs write them, each is at a cell's edge or doubled. That shows with no loop.
    outside = codes[found[::2] - 1].tobytes() + codes[found[1::2] + 1].tobytes()
    if not outside.translate(None, edges + b'"'):
        return found, False
    within, offsets = b"[^%b]" % re.escape(edges), list[int]()
    quoted = re.compile(rb'"(?<!%b")(?:[^"]++|"")*+(" *(?!%b))?' % (within, within))
    for cell in quoted.finditer(lines.text, 0, n_bytes):
        if not cell[1]:
            return np.array([*offsets, cell.start()]), cell.end() < n_bytes
        offsets += [cell.start(), cell.start(1)]
    return np.array(offsets), False


def _refuse_joined(lines: Lines, is_end: NDArray[np.bool_], dialect: Dialect, width: int) -> None:
    bounds = np.append(0, lines.ends[is_end])
    marks = np.flatnonzero(np.frombuffer(lines.text, np.uint8) == dialect.separator[0])
    is_wide = np.diff(np.searchsorted(marks, bounds)) >= 2 * (width - 1)
    for row in np.flatnonzero(is_wide & (np.diff(np.flatnonzero(is_end), prepend=-1) > 1)):
        joined = lines.text[(start := bounds[row]) : bounds[row + 1]].splitlines()
        if all(line.count(dialect.separator) + 1 >= width for line in joined if line.strip()):
            raise LineError(
                f"has a quote that joins {len(joined):,} lines, each as wide as a row, "
                f"{lines.place(start)}. {AS_TEXT} If they are one row, pass --quotes doubled."
            )
