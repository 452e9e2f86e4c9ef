"""The errors of reading what was stored."""

from collections.abc import Iterator
from contextlib import contextmanager

FORMAT_VERSION = 1


class ModelFileError(ValueError):
    """A stored model can't be used."""


class NewerFormatError(ModelFileError):
    """A stored model is from a later release."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ModelFileError(fault)


def check_version(version: object) -> None:
    require(type(version) is int and version >= 1, "it has no format version")
    if version not in range(FORMAT_VERSION + 1):
        raise NewerFormatError(
            f"it is stored in format {version}, and this gpu-rf reads formats up to "
            f"{FORMAT_VERSION}. Upgrade gpu-rf"
        )


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn every fault of stored data into a `ModelFileError` that names `what`."""
    try:
        yield
    except ModelFileError as error:
        raise type(error)(f"{what} can't be loaded: {error}.") from None
    except MemoryError:
        raise
    except Exception as error:  # Damaged bytes can make a parser raise nearly anything.
        raise ModelFileError(
            f"{what} can't be loaded: it is truncated, damaged, or not a gpu-rf model "
            f"({type(error).__name__}: {error})."
        ) from error
