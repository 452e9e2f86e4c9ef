"""Write a table as CSV, TSV or Parquet, by the file's name."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from gpu_rf.cli.tables.lines import COMPRESSIONS
from gpu_rf.data.parts import PARQUET_SUFFIXES
from gpu_rf.io.atomic import atomic_write

# A spreadsheet runs these even in quotes. After a sign or @, it takes a name and then a bracket,
# bar or ! to call or link to anything, so -3, @ann and +44 (20) 7946 0000 are plain text.
FORMULA = r"(?s)^\s*(=.|[-+@].*\pL.*[(\[|!])"


def write_table(path: Path, chunks: Iterable[pa.Table], verbatim: bool) -> int:
    """Returns the number of rows. The file appears only when it is whole.

    In a CSV, all text is quoted. Unless `verbatim`, a formula gets an apostrophe before it.
    """
    n_rows, writer = 0, None
    if path.suffix.lower() not in PARQUET_SUFFIXES:
        chunks = map(_with_plain_text, chunks)
        chunks = chunks if verbatim else _without_formulas(chunks)
    with atomic_write(path) as file, ExitStack() as stack:
        for chunk in chunks:
            writer = writer or _writer(path, file, chunk.schema, stack)
            writer.write_table(chunk)
            n_rows += len(chunk)
    return n_rows


def _with_plain_text(table: pa.Table) -> pa.Table:
    """Whatever is neither a number, a boolean nor a time becomes Arrow's ordinary string."""
    columns = [c if pa.types.is_primitive(c.type) else c.cast(pa.string()) for c in table.columns]
    return pa.table(columns, names=table.column_names)


def _without_formulas(chunks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    example = None

    def disarmed(text: Any) -> Any:
        nonlocal example
        if not pc.any(is_formula := pc.match_substring_regex(text, FORMULA)).as_py():
            return text
        example = example or text.filter(is_formula)[0].as_py()
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)

    for chunk in chunks:
        columns = [disarmed(c) if c.type == pa.string() else c for c in chunk.columns]
        yield pa.table(columns, names=disarmed(pa.array(chunk.column_names)).to_pylist())
    if example:
        warnings.warn(
            f"A spreadsheet would run text such as {example[:40]!r}, so it has a ' before it. To "
            "keep it as it is, write Parquet or pass --verbatim.",
            stacklevel=1,
        )


def _writer(path: Path, file: BinaryIO, schema: pa.Schema, stack: ExitStack) -> Any:
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise ValueError(f"The output would have two columns named {repeated[0]!r}.")
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        return stack.enter_context(pq.ParquetWriter(file, schema))
    # Closing a stream closes what it writes to, so it gets a handle of its own.
    handle = open(file.fileno(), "wb", closefd=False)  # noqa: SIM115
    stream = stack.enter_context(pa.output_stream(handle, COMPRESSIONS.get(suffix)))
    options = pyarrow.csv.WriteOptions(delimiter="\t" if ".tsv" in path.name.lower() else ",")
    return stack.enter_context(pyarrow.csv.CSVWriter(stream, schema, write_options=options))
