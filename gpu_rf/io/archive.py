"""The container: a ZIP file of one JSON document and the `.npy` arrays that it refers to."""

import json
import math
import os
import zipfile
from collections.abc import Mapping
from typing import IO, Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from gpu_rf.io.atomic import atomic_write
from gpu_rf.io.errors import require

DOCUMENT = "model.json"
# A file may unpack to this much, and this many times its own size besides.
FREE_BYTES = 2**26
MAX_EXPANSION = 64

Arrays = Mapping[str, NDArray[Any]]


def write_archive(
    path: str | os.PathLike[str], document: Any, arrays: Arrays, compress: bool = True
) -> None:
    """The same contents give the same bytes."""
    with atomic_write(path) as file:
        members = _write_members(file, document, arrays, compress)
        if not _is_bounded(members, file.tell()):
            file.seek(0)
            file.truncate()
            _write_members(file, document, arrays, compress=False)


def read_archive(file: IO[bytes]) -> tuple[Any, Arrays]:
    """Nothing is unpacked before its size is found to be in bounds. Checksums cover every byte."""
    n_bytes = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        require(DOCUMENT in archive.namelist(), f"it has no {DOCUMENT}, so is not a gpu-rf model")
        require(_is_bounded(members, n_bytes), "it unpacks to far more than a model of its size")
        methods = {member.compress_type for member in members}
        require(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "its compression is unknown")
        with archive.open(DOCUMENT) as text:
            document = json.loads(text.read(archive.getinfo(DOCUMENT).file_size))
        return document, {
            member.filename.removesuffix(".npy"): _read_array(archive, member)
            for member in members
            if member.filename.endswith(".npy")
        }


def _write_members(
    file: IO[bytes], document: Any, arrays: Arrays, compress: bool
) -> list[zipfile.ZipInfo]:
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        with archive.open(DOCUMENT, "w", force_zip64=True) as member:
            member.write(json.dumps(document, allow_nan=False, separators=(",", ":")).encode())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)
        return archive.infolist()


def _is_bounded(members: list[zipfile.ZipInfo], n_bytes: int) -> bool:
    return sum(member.file_size for member in members) <= FREE_BYTES + MAX_EXPANSION * n_bytes


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as file:
        require(npy.read_magic(file) == (1, 0), f"{member.filename} is of another .npy version")
        shape, _, dtype = npy.read_array_header_1_0(file)
        require(dtype.kind in "biufSUMm" and dtype.itemsize, f"{member.filename} holds {dtype}")
        n_bytes = file.tell() + math.prod(shape) * dtype.itemsize
        require(n_bytes == member.file_size, f"{member.filename} is not of the size it declares")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
