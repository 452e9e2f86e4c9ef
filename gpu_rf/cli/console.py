"""Results go to stdout. Progress goes to stderr: a bar for a terminal, and lines for a log."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any

import click
from tqdm import tqdm

LOG_SECONDS = 10


def log(line: str) -> None:
    tqdm.write(line, sys.stderr)
    sys.stderr.flush()


@contextmanager
def progress(unit: str, total: int | None, shown: bool = True) -> Iterator[Callable[[int], object]]:
    """Show progress. Gives a function to call with each further count."""
    if not shown or sys.stderr.isatty():
        with tqdm(total=total, unit=f" {unit}", disable=not shown, leave=False) as bar:
            yield bar.update
        return
    done, logged_at = 0, -float("inf") if total else monotonic()

    def advance(count: int) -> None:
        nonlocal done, logged_at
        done += count
        if done == total or monotonic() - logged_at >= LOG_SECONDS:
            logged_at = monotonic()
            log(f"{done:,} of {total:,} {unit}" if total else f"{done:,} {unit}")

    yield advance


def show_rows(rows: Iterable[Sequence[object]]) -> None:
    """Print rows in aligned columns."""
    cells = [list(map(_cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def as_json(result: Any) -> str:
    """Indented JSON. NaN, which JSON lacks, becomes null."""
    text = json.dumps(result, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    text = f"{value:,}" if type(value) is int else str(value)
    # A file's own text must not steer the terminal.
    return text if text.isprintable() else repr(text)
