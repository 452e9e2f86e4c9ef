"""The target column: which rows have one, which task it asks for, and its labels as written."""

import re
import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpu_rf.cli.tables.columns import Cells
from gpu_rf.cli.tables.dialect import Dialect
from gpu_rf.data import arrow_text
from gpu_rf.data.cells import ColumnReader
from gpu_rf.data.inference import TextReader, lookalikes, looks_like
from gpu_rf.data.markers import Markers, are_marked, is_marked, present_levels
from gpu_rf.data.spelling import CODE, NO_NUMBER, tidy

Task = Literal["classification", "regression"]

OPTION = "missing-target"


def has_target(cells: Cells, dialect: Dialect, labels: NDArray[Any] | None) -> NDArray[np.bool_]:
    """Per row. `labels` are a model's, which settle whether `NA` is one."""
    markers = dialect.target_markers
    if pa.types.is_temporal(cells.values.type):
        return cells.values.is_valid().to_numpy()
    if not cells.is_text or _is_all_numbers(cells, dialect):
        return ~np.isnan(cells.numbers(_reader(cells, dialect, markers), OPTION))
    texts = _texts(cells)
    doubtful = NO_NUMBER.intersection(texts).difference(markers) - {""}
    if labels is not None:
        doubtful = doubtful.difference(labels.tolist())
    elif not _looks_numeric(cells, dialect):
        # "None" is a usual name of a class.
        if not markers and (marker := min(doubtful - {"None"}, default=None)):
            raise ValueError(
                f"The target {cells.name!r} has {marker!r} among its labels. Pass --{OPTION} "
                f"'{marker}' to leave those rows out, or --{OPTION} '' to keep it as a label."
            )
        doubtful = frozenset()
    marked = are_marked(list(texts), markers, dialect.spelling)
    kept = [bool(t) and not (m or t in doubtful) for t, m in zip(texts, marked, strict=True)]
    return np.array([*kept, False])[cells.levels.codes]


def choose_task(cells: Cells, dialect: Dialect) -> Task:
    """For a column with no missing cell."""
    if pa.types.is_boolean(cells.values.type):
        return "classification"
    if pa.types.is_dictionary(cells.values.type) and not cells.is_text:
        return "classification"
    if cells.is_text and not (_is_all_numbers(cells, dialect) or _looks_numeric(cells, dialect)):
        if pair := lookalikes(set(_texts(cells))):
            raise ValueError(
                f"The target {cells.name!r} has the labels {pair[0]!r} and {pair[1]!r}. Write them "
                "one way, or pass --task classification to keep both."
            )
        return "classification"
    values = quantities(cells, dialect)
    if (values % 1).any():
        return "regression"
    written = set(_texts(cells)) if cells.is_text else set()
    if any(re.fullmatch(CODE, text) for text in written):
        return "classification"
    if (n_distinct := len(np.unique(values))) > max(2, len(values) // 2):
        return "regression"
    if n_distinct > 2:
        raise ValueError(
            f"The target {cells.name!r} has {n_distinct:,} different whole numbers, which may be "
            "classes or amounts. Pass --task classification or --task regression."
        )
    if len(written) > n_distinct:
        raise ValueError(
            f"The target {cells.name!r} has one number written in two ways, such as 1 and 1.0. "
            "Write it one way, or pass --task classification to keep both as labels."
        )
    return "classification"


def quantities(cells: Cells, dialect: Dialect, option: str | None = OPTION) -> NDArray[np.float64]:
    """`option` marks the column's missing values. A column of weights has none."""
    if pa.types.is_temporal(kind := cells.values.type) or pa.types.is_nested(kind):
        raise ValueError(f"Column {cells.name!r} holds {kind}, and needs numbers.")
    try:
        return cells.numbers(_reader(cells, dialect), option).astype(np.float64, copy=False)
    except ValueError as error:
        cure = " If the target holds labels, pass --task classification." if option else ""
        raise ValueError(f"{error}{cure}") from None


def labels(cells: Cells) -> NDArray[Any]:
    """Text stays text, unless it is what integers would print as."""
    if not cells.is_text:
        return cells.values.to_numpy()
    texts = _texts(cells)
    used = np.flatnonzero(np.bincount(cells.levels.codes))
    are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", texts[at]) for at in used)
    distinct = np.zeros(len(texts), np.int64 if are_whole else object)
    distinct[used] = [int(texts[at]) if are_whole else texts[at] for at in used]
    return distinct[cells.levels.codes]


def check_markers(
    name: str, y: NDArray[Any], task: Task, markers: Markers, dialect: Dialect
) -> None:
    """A marker of the features is a value in a target. As an amount, it could spoil every tree."""
    if not markers or "" in dialect.target_markers:
        return
    if y.dtype.kind in "biuf":
        found = y[is_marked(y, markers)][:1].tolist()
    else:
        distinct = list(set(y.tolist()))
        found = [
            v
            for v, m in zip(distinct, are_marked(distinct, markers, dialect.spelling), strict=True)
            if m
        ]
    if not found:
        return
    message = (
        f"The target {name!r} has {found[0]!r}, which means no value only in the features. Pass "
        f"--{OPTION} '{found[0]}' to leave those rows out, or --{OPTION} '' to keep them."
    )
    if task == "regression":
        raise ValueError(message)
    warnings.warn(f"{message} They are kept.", stacklevel=1)


def _reader(cells: Cells, dialect: Dialect, markers: Markers = ()) -> ColumnReader:
    return ColumnReader(0, TextReader(cells.name, dialect.spelling), "number", markers)


def _texts(cells: Cells) -> list[str]:
    return [tidy(text or "") for text in cells.levels.distinct]


def _is_all_numbers(cells: Cells, dialect: Dialect) -> bool:
    text, markers = cells.values.cast(pa.string()), dialect.target_markers
    return arrow_text.numbers(text, dialect.spelling, markers) is not None


def _looks_numeric(cells: Cells, dialect: Dialect) -> bool:
    counts: Mapping[str, int] = present_levels(cells.levels.counts(None), (), dialect.spelling)
    counts = {text: n_rows for text, n_rows in counts.items() if text not in NO_NUMBER}
    return looks_like(counts, dialect.spelling) == "number"
