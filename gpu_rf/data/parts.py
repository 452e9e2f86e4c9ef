"""The files that a folder or a glob names, in the order in which they were written."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

FilePath = str | os.PathLike[str]

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
CHECKSUM_SUFFIXES = (".crc", ".md5", ".sha1", ".sha256", ".sha512")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Polars numbers its parts in hexadecimal, with eight digits.
NUMBER = re.compile(r"(?<![^\W_])[0-9a-f]{8,}(?![^\W_])|[0-9]+")


class Part(NamedTuple):
    path: Path
    keys: dict[str, str | None]  # from the folders above it that are named like year=2024


def find_parts(source: FilePath | Sequence[FilePath], by_text: bool = False) -> list[Part]:
    """List a table's files. A list keeps its order, and otherwise part.2 comes before part.10.

    `by_text` gives the order of release 0.1.0, in which part.10 comes first.
    """
    rank: Callable[[Path], Any] = Path.as_posix if by_text else _rank
    if not isinstance(source, str | os.PathLike):
        paths = [Path(os.path.abspath(path)) for path in source]
        root = Path(os.path.commonpath([path.parent for path in paths] or [Path("/")]))
        # The files may all lie in one partition.
        while "=" in root.name:
            root = root.parent
    elif os.path.isfile(source):
        return [Part(Path(source), {})]
    elif os.path.isdir(source):
        root = Path(source)
        paths = sorted(_files_under(root), key=rank)
    else:
        root = Path(*takewhile(lambda name: glob.escape(name) == name, Path(source).parts))
        paths = sorted(_files_matching(os.fspath(source), root), key=rank)
    return [Part(path, _keys(path.relative_to(root))) for path in paths]


def hashed_by_format_1(files: Sequence[Path], source: str) -> list[Path]:
    """A table's files as 0.1.0's checkpoints hash them: with any _SUCCESS that a glob matches."""
    matches = map(Path, glob.glob(source, recursive=True))
    return sorted({*files, *(path for path in matches if path.is_file() and path.name[0] == "_")})


def is_data(relative: Path) -> bool:
    """Tell a part from the markers, checksums and scratch folders that writers leave beside it."""
    is_hidden = any(re.fullmatch(r"\.(?!\.$).*|_[^=]*", name) for name in relative.parts)
    return not is_hidden and relative.suffix.lower() not in CHECKSUM_SUFFIXES


def is_parquet(path: Path) -> bool:
    """Tell a Parquet file by its suffix, or by the mark at both of its ends."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return True
    with path.open("rb") as file:
        if file.read(4) != b"PAR1":
            return False
        file.seek(-4, os.SEEK_END)
        return file.read() == b"PAR1"


def _files_under(folder: Path) -> Iterator[Path]:
    """Unlike a glob, this follows links, and fails at a folder that can't be read."""
    for path in folder.iterdir():
        if not is_data(Path(path.name)):
            continue
        if path.is_dir():
            yield from _files_under(path)
        elif _may_have_rows(path):
            yield path


def _files_matching(pattern: str, root: Path) -> set[Path]:
    matches = map(Path, glob.glob(pattern, recursive=True))
    found = [path for path in matches if is_data(path.relative_to(root))]
    files = {path for path in found if not path.is_dir() and _may_have_rows(path)}
    below = {file for path in found if path.is_dir() for file in _files_under(path)}
    if files and (doubtful := below - files):
        raise ValueError(
            f"{pattern} matches both files and a folder that holds {min(doubtful)}. To read them "
            f"all, give {root}. Otherwise narrow the pattern."
        )
    return files or below


def _may_have_rows(path: Path) -> bool:
    """A file of no bytes is a marker or an empty part. As Parquet, it is a write that failed."""
    return path.stat().st_size > 0 or path.suffix.lower() in PARQUET_SUFFIXES


def _rank(path: Path) -> tuple[str, str]:
    text = path.as_posix()
    return NUMBER.sub(lambda number: number[0].zfill(64), text), text


def _keys(relative: Path) -> dict[str, str | None]:
    pairs = (map(unquote, name.split("=", 1)) for name in relative.parent.parts if "=" in name)
    return {key: None if value == NULL_PARTITION else value for key, value in pairs}
