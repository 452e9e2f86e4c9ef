"""The container, and atomic writes."""

import errno
import io
import os
import stat
import zipfile

import numpy as np
import pytest

from gpu_rf.io import archive
from gpu_rf.io.atomic import atomic_write
from gpu_rf.io.errors import ModelFileError


def zipped(content, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as members:
        members.writestr("model.json", "{}")
        members.writestr("a.npy", content)
    return file


def npy(descr, shape, data=b""):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + data


@pytest.mark.parametrize(
    ("file", "fault"),
    [
        (zipped(npy("<f8", (2**50,))), "not of the size it declares"),
        (zipped(npy("|O", (1,), bytes(8))), "holds object"),
        (zipped(npy("<U0", (2**50,))), "holds <U0"),
        (zipped(npy("|u1", (1,), b"a"), zipfile.ZIP_BZIP2), "compression is unknown"),
    ],
)
def test_an_array_is_checked_before_it_is_allocated(file, fault):
    with pytest.raises(ModelFileError, match=fault):
        archive.read_archive(file)


def test_expansion_is_bounded_and_no_written_file_passes_the_bound(monkeypatch, tmp_path):
    monkeypatch.setattr(archive, "FREE_BYTES", 1000)
    with pytest.raises(ModelFileError, match="unpacks to far more"):
        archive.read_archive(zipped(npy("|u1", (10**6,), bytes(10**6))))
    archive.write_archive(tmp_path / "a", [1], {"zeros": np.zeros(10**6, np.uint8)})
    with (tmp_path / "a").open("rb") as file:
        document, arrays = archive.read_archive(file)
    assert (document, arrays["zeros"].shape) == ([1], (10**6,))


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path, failure):
    (path := tmp_path / "a").write_text("earlier")
    with pytest.raises(type(failure)), atomic_write(path) as file:
        file.write(b"half")
        raise failure
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_a_write_keeps_the_mode_and_follows_a_link(tmp_path):
    (path := tmp_path / "a").touch(0o600)
    (link := tmp_path / "link").symlink_to(path)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a regular file"), atomic_write(pipe):
        pass
    assert pipe.is_fifo()
