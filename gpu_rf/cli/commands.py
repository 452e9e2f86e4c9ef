"""The commands, and the exit code for each way that one can fail."""

import warnings
from collections.abc import Sequence
from enum import IntEnum

import click
import pyarrow as pa

from gpu_rf.backends.selection import GpuUnavailableError
from gpu_rf.cli import analysis, doctor, export, prediction, shapley, summary, training
from gpu_rf.cli.console import log
from gpu_rf.cli.tables.columns import explained
from gpu_rf.data.refusals import CellError


class Exit(IntEnum):
    """A signal gives 128 plus its number, and a fault of gpu-rf's own gives 1."""

    BAD_INPUT = 2
    NO_MEMORY = 3
    DISK_FAULT = 4
    NO_GPU = 5


BAD_PATHS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
# The first that fits counts.
EXITS: list[tuple[tuple[type[Exception], ...], Exit]] = [
    ((MemoryError,), Exit.NO_MEMORY),
    ((GpuUnavailableError,), Exit.NO_GPU),
    ((ValueError, ImportError, pa.ArrowException, PermissionError, *BAD_PATHS), Exit.BAD_INPUT),
    ((OSError,), Exit.DISK_FAULT),
]


@click.group(
    commands=[
        training.train,
        prediction.predict,
        prediction.evaluate,
        analysis.importance,
        analysis.select,
        shapley.shap,
        summary.inspect,
        export.export,
        doctor.doctor,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="gpu-rf")
def gpu_rf() -> None:
    """Random forests on an NVIDIA GPU or a CPU, from CSV, Parquet and .npz files."""


def run(arguments: Sequence[str]) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: log(f"Warning: {message}")
        warnings.simplefilter("default", UserWarning)
        try:
            return gpu_rf.main(arguments, "gpu-rf", standalone_mode=False) or 0
        except click.ClickException as error:
            error.show()
            return Exit.BAD_INPUT
        except Exception as error:
            for kinds, code in EXITS:
                if isinstance(error, kinds):
                    log(f"Error: {_cause(error)}")
                    return code
            raise


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, CellError):
        return explained(error)
    return f"Out of memory. {error}" if isinstance(error, MemoryError) else str(error)
