"""Write a file so that it is either whole or as it was before."""

import errno
import os
import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

UNFINISHED = ".gpu-rf-*.part"

_unfinished: set[Path] = set()
# Held while something is written that is worth waiting for, when the process is told to stop.
worth_finishing = threading.RLock()


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on the disk."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
    draft = target.with_name(UNFINISHED.replace("*", secrets.token_hex(8)))
    try:
        _unfinished.add(draft)
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from None
        raise
    finally:
        _unfinished.discard(draft)
        if os.path.lexists(draft):
            draft.unlink()


def abandon_writes(patience: float) -> None:
    """For a process about to exit: wait for `worth_finishing`, and remove what is half written."""
    worth_finishing.acquire(timeout=patience)
    for draft in list(_unfinished):
        draft.unlink(missing_ok=True)
