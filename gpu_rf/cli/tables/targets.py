"""The target column: which rows have one, which task it asks for, and its labels as written."""

import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpu_rf.cli.tables.columns import Cells
from gpu_rf.cli.tables.dialect import Dialect
from gpu_rf.data import arrow_text
from gpu_rf.data.inference import lookalikes, looks_like
from gpu_rf.data.markers import Markers, are_marked, is_marked, present_levels
from gpu_rf.data.spelling import CODE, NO_NUMBER, tidy

Task = Literal["classification", "regression"]

OPTION = "missing-target"


@dataclass(frozen=True)
class Target:
    cells: Cells
    dialect: Dialect

    def is_present(self, labels: NDArray[Any] | None) -> NDArray[np.bool_]:
        """Per row. `labels` are a model's, which settle whether `NA` is one."""
        cells, markers = self.cells, self.dialect.target_markers
        if pa.types.is_temporal(cells.values.type):
            return cells.values.is_valid().to_numpy()
        if self._parsed is not None:
            return ~np.isnan(self._parsed)
        if not cells.is_text:
            return ~np.isnan(cells.amounts(self.dialect.spelling, markers, OPTION))
        doubtful = NO_NUMBER.intersection(self._texts).difference(markers) - {""}
        if labels is not None:
            doubtful = doubtful.difference(labels.tolist())
        elif not self._looks_numeric:
            # "None" is a usual name of a class.
            if not markers and (marker := min(doubtful - {"None"}, default=None)):
                raise ValueError(
                    f"The target {cells.name!r} has {marker!r} among its labels. Pass --{OPTION} "
                    f"'{marker}' to leave those rows out, or --{OPTION} '' to keep it as a label."
                )
            doubtful = frozenset()
        marked = are_marked(list(self._texts), (*markers, *doubtful, ""), self.dialect.spelling)
        return ~np.array([*marked, True])[cells.levels.codes]

    def task(self) -> Task:
        """For a column with no missing cell, as are the methods below."""
        cells, kind = self.cells, self.cells.values.type
        if pa.types.is_boolean(kind) or (pa.types.is_dictionary(kind) and not cells.is_text):
            return "classification"
        if cells.is_text and not self._looks_numeric:
            if pair := lookalikes(set(self._texts)):
                raise ValueError(
                    f"The target {cells.name!r} has the labels {pair[0]!r} and {pair[1]!r}. Write "
                    "them one way, or pass --task classification to keep both."
                )
            return "classification"
        if ((values := self._amounts()) % 1).any():
            return "regression"
        written = set(self._texts) if cells.is_text else set()
        if any(re.fullmatch(CODE, text) for text in written):
            return "classification"
        if (n_distinct := len(np.unique(values))) > max(2, len(values) // 2):
            return "regression"
        if n_distinct > 2:
            raise ValueError(
                f"The target {cells.name!r} has {n_distinct:,} different whole numbers, which may "
                "be classes or amounts. Pass --task classification or --task regression."
            )
        if len(written) > n_distinct:
            raise ValueError(
                f"The target {cells.name!r} has one number written in two ways, such as 1 and 1.0. "
                "Write it one way, or pass --task classification to keep both as labels."
            )
        return "classification"

    def read(self, task: Task, markers: Markers) -> NDArray[Any]:
        """The features' `markers` are values here. As an amount, one could spoil every tree."""
        y = self._amounts() if task == "regression" else self._labels()
        if not markers or "" in self.dialect.target_markers:
            return y
        if y.dtype.kind in "biuf":
            found = y[is_marked(y, markers)][:1].tolist()
        else:
            distinct = list(set(y.tolist()))
            found = list(compress(distinct, are_marked(distinct, markers, self.dialect.spelling)))
        if found:
            message = (
                f"The target {self.cells.name!r} has {found[0]!r}, which means no value only in "
                f"the features. Pass --{OPTION} '{found[0]}' to leave those rows out, or "
                f"--{OPTION} '' to keep them."
            )
            if task == "regression":
                raise ValueError(message)
            warnings.warn(f"{message} They are kept.", stacklevel=1)
        return y

    def _amounts(self) -> NDArray[np.float64]:
        if self._parsed is not None:
            return self._parsed
        try:
            return self.cells.amounts(self.dialect.spelling, (), OPTION)
        except ValueError as error:
            cure = "If the target holds labels, pass --task classification."
            raise ValueError(f"{error} {cure}") from None

    def _labels(self) -> NDArray[Any]:
        """Text stays text, unless it is what integers would print as."""
        if not self.cells.is_text:
            return self.cells.values.to_numpy()
        texts, codes = self._texts, self.cells.levels.codes
        used = np.flatnonzero(np.bincount(codes))
        are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", texts[at]) for at in used)
        distinct = np.zeros(len(texts), np.int64 if are_whole else object)
        distinct[used] = [int(texts[at]) if are_whole else texts[at] for at in used]
        return distinct[codes]

    @cached_property
    def _parsed(self) -> NDArray[np.float64] | None:
        """Text that is all numbers, with NaN where there is no target."""
        if not self.cells.is_text:
            return None
        text, dialect = self.cells.values.cast(pa.string()), self.dialect
        found = arrow_text.numbers(text, dialect.spelling, dialect.target_markers)
        return None if found is None else found.astype(np.float64)

    @cached_property
    def _texts(self) -> list[str]:
        return [tidy(text or "") for text in self.cells.levels.distinct]

    @cached_property
    def _looks_numeric(self) -> bool:
        if self._parsed is not None:
            return True
        counts = present_levels(self.cells.levels.counts(None), (), self.dialect.spelling)
        counts = {text: n_rows for text, n_rows in counts.items() if text not in NO_NUMBER}
        return looks_like(counts, self.dialect.spelling) == "number"
