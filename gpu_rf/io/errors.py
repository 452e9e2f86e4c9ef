"""The errors of reading what was stored."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager


class ModelFileError(ValueError):
    """A stored model can't be used."""


class NewerFormatError(ModelFileError):
    """A stored model is from a later release."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ModelFileError(fault)


def require_known(unknown: Collection[str], owner: str) -> None:
    """Refuse the names that a later release may have added."""
    names = ", ".join(sorted(unknown))
    require(not unknown, f"this gpu-rf's {owner} has no {names}. Upgrade gpu-rf")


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
