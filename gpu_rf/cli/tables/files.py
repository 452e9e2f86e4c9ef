"""Find the files that DATA names, and read their cells."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from gpu_rf.cli.tables.delimited_parts import DelimitedParts
from gpu_rf.cli.tables.dialect import Dialect, listed
from gpu_rf.cli.tables.parquet import ParquetFiles
from gpu_rf.data.parquet import in_pieces
from gpu_rf.data.parts import Part, find_parts, is_data, is_parquet

UNREAD_SUFFIXES = (".zip", ".xz", ".xls", ".xlsx", ".ods", ".json", ".jsonl", ".npy", ".feather")


class TableFile(Protocol):
    columns: list[str]
    unnamed: list[str]  # those of them that are a row index, or that the header leaves blank

    def whole(self, columns: Sequence[str]) -> pa.Table: ...

    def pieces(self, columns: Sequence[str], n_rows: int) -> Iterator[pa.Table]:
        """All rows in order, at most `n_rows` at a time."""


def data_files(data: str) -> list[Path]:
    """A file, the files under a folder, or those that match a glob, in the order of their rows."""
    return [part.path for part in _parts(data)]


def check_apart(output: Path, data: str) -> None:
    folder, path = Path(data).resolve(), output.resolve()
    if folder.is_dir() and path.is_relative_to(folder) and is_data(path.relative_to(folder)):
        raise ValueError(
            f"{output} is in {data}, so the next run would read it as data. Put it elsewhere."
        )


def open_table(data: str, dialect: Dialect, expected: Sequence[str] = ()) -> TableFile:
    """`expected` are names that the table should have, by which a CSV's header is known."""
    parts = _parts(data, dialect.parts_by_text)
    paths = {_format(part.path): part.path for part in parts}
    if len(paths) > 1 or (".npz" in paths and len(parts) > 1):
        raise ValueError(
            f"{data} has files that make no one table: {listed([*map(str, paths.values())])}. "
            "Give one file, or a quoted glob that matches only CSV or only Parquet."
        )
    if "CSV" in paths:
        return DelimitedParts(parts, dialect, expected, is_lone=parts[0].path == Path(data))
    if dialect.skip_rows or dialect.skip_footer or dialect.delimiter or not dialect.header:
        raise ValueError("--skip-rows, --skip-footer, --delimiter and --no-header are for CSV.")
    return NpzFile(parts[0].path) if ".npz" in paths else ParquetFiles(data, dialect.parts_by_text)


def _parts(data: str, by_text: bool = False) -> list[Part]:
    path = Path(data)
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise ValueError(f"{data} is not a regular file. Save the data to a file first.")
    if not (parts := find_parts(data, by_text)):
        raise ValueError(f"No file was found at {data}.")
    return parts


def _format(path: Path) -> str:
    if (suffix := path.suffix.lower()) in UNREAD_SUFFIXES:
        raise ValueError(f"{path} is a {suffix} file. Give CSV, TSV, Parquet or .npz.")
    return suffix if suffix == ".npz" else "Parquet" if is_parquet(path) else "CSV"


class NpzFile:
    """The columns of `X`, named by `feature_names` or x0, x1..., and each other vector as long."""

    def __init__(self, path: Path) -> None:
        if not zipfile.is_zipfile(path):
            raise ValueError(f"{path} is truncated, or not an .npz file.")
        try:
            with np.load(path) as file:
                arrays = dict(file)
        except (zipfile.BadZipFile, ValueError) as error:
            raise ValueError(f"{path} is damaged, or holds Python objects: {error}") from None
        if np.ndim(arrays.get("X", 0)) != 2:
            raise ValueError(f"{path} needs a 2-D array X. It has {listed(list(arrays))}.")
        X = arrays.pop("X")
        names = [*map(str, arrays.pop("feature_names", [f"x{i}" for i in range(X.shape[1])]))]
        vectors = {name: array for name, array in arrays.items() if np.shape(array) == (len(X),)}
        self.columns, self.unnamed = [*names, *vectors], list[str]()
        if len(names) != X.shape[1] or len(set(self.columns)) != len(self.columns):
            raise ValueError(f"{path} needs one distinct name for each column of X.")
        self._table = pa.table([*np.ascontiguousarray(X.T), *vectors.values()], names=self.columns)

    def whole(self, columns: Sequence[str]) -> pa.Table:
        return self._table.select(columns)

    def pieces(self, columns: Sequence[str], n_rows: int) -> Iterator[pa.Table]:
        return in_pieces([self.whole(columns)], n_rows)
