"""Warnings that point at the line in the user's program, however deep they arise."""

import contextlib
import inspect
import os
import warnings
from pathlib import Path

_OUR_FILES = (f"{Path(__file__).parent}{os.sep}", contextlib.__file__)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    # Python 3.12 has `skip_file_prefixes` for this.
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(_OUR_FILES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
