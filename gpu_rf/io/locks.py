"""Give a checkpoint folder one owner at a time."""

import errno
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# It is never removed: a job could then lock the old file, and another job a new one.
LOCK_FILE = "job.lock"


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Make the folder and lock it, or raise `ValueError` if another job has it.

    The system frees the lock when the process ends, however that happens.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / LOCK_FILE
    # NFS locks only what is open for writing, but another user may have made the file.
    may_write = os.access(path, os.W_OK) or not path.exists()
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT if may_write else os.O_RDONLY, 0o666)
    try:
        try:
            _lock(descriptor)
        except (BlockingIOError, PermissionError):
            raise ValueError(
                f"Another job is using the checkpoint {folder}. Wait for it to end, or give "
                "another folder."
            ) from None
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EBADF):
                raise
            warnings.warn(
                f"The checkpoint {folder} can't be locked ({error.strerror}), so nothing stops a "
                "second job from using it.",
                stacklevel=1,
            )
        yield
    finally:
        os.close(descriptor)


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
