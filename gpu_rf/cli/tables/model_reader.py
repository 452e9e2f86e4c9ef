"""Read a file as a fitted model's features and targets, a chunk at a time."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import is_classifier

from gpu_rf.cli.tables.columns import Column
from gpu_rf.cli.tables.dialect import Dialect, find_columns
from gpu_rf.cli.tables.examples import Examples, Roles, Rows, stacked
from gpu_rf.cli.tables.files import open_table
from gpu_rf.cli.tables.targets import Target, Task
from gpu_rf.data import arrow_text
from gpu_rf.data.columns import as_level
from gpu_rf.data.levels import UNSEEN_WARNING, LevelIndex, Unseen
from gpu_rf.inspection.model import output_classes

CHUNK_CELLS = 2**22


class ModelReader:
    """The types of the columns come from the model, which takes on the dialect's spelling."""

    def __init__(
        self, model: Any, data: str, dialect: Dialect, roles: Roles, keep: Sequence[str] = ()
    ) -> None:
        self._model, self._data, self._dialect = model, data, dialect
        self._schema = model.schema_ = dialect.applied_to(model.schema_)
        # By place among the features, and then the targets. The model would warn for each chunk.
        self._unseen = Unseen()
        warnings.filterwarnings("ignore", UNSEEN_WARNING)
        self.n_without_target = 0
        names = model.schema_.names
        wanted = [*(names or ()), *roles.target, *keep]
        file = self._file = open_table(data, dialect, wanted)
        self.keep, target = list(dict.fromkeys(self._find(keep))), self._find(roles.target)
        weight, group = (name and self._find([name])[0] for name in (roles.weight, roles.group))
        self._roles = Roles(target, weight, group=group)
        if target and len(target) != model.n_outputs_:
            raise ValueError(f"The model has {model.n_outputs_} output(s), not {len(target)}.")
        self._labelling = [*target, *filter(None, [weight, group])]
        if names:
            self._features = self._find(names)
            return
        others = {*self.keep, *self._labelling, *file.unnamed, *self._find(roles.ignore)}
        self._features = [name for name in file.columns if name not in others]
        if len(self._features) != model.n_features_in_:
            raise ValueError(
                f"The model takes {model.n_features_in_:,} unnamed features by position, and "
                f"{data} has {len(self._features):,} columns. Name the others with --ignore."
            )

    def chunks(self, is_whole: bool = False) -> Iterator[Rows]:
        """A file with no rows is refused."""
        n_rows = 0
        columns = list(dict.fromkeys([*self._features, *self.keep, *self._labelling]))
        width = len(columns) + self._model.forest_.n_classes
        file, most = self._file, max(CHUNK_CELLS // width, 1)
        for table in [file.whole(columns)] if is_whole else file.pieces(columns, most):
            if len(table):
                yield Rows(table, range(n_rows, n_rows + len(table)), self._dialect)
                n_rows += len(table)
        if not n_rows:
            raise ValueError(f"{self._data} has no rows.")
        names = [*self._features, *self._roles.target]
        for column, n_cells in self._unseen.n_unseen.items():
            if column in self._schema.rare_levels and not self._unseen.is_most(column):
                continue  # Training may have seen them, too seldom to keep them.
            warnings.warn(
                f"Column {names[column]!r} has {n_cells:,} value(s) that training never saw, such "
                f"as {self._unseen.example[column]!r}.",
                stacklevel=1,
            )

    def features(self, rows: Rows) -> Any:
        columns = [self._feature(rows, column) for column in range(len(self._features))]
        if names := self._model.schema_.names:
            return pa.table(columns, names=list(names))
        return np.column_stack([np.asarray(column) for column in columns])

    def examples(self, is_whole: bool = False) -> Iterator[Examples]:
        """The rows that have a target, some at a time."""
        model, roles, n_found = self._model, self._roles, 0
        task: Task = "classification" if is_classifier(model) else "regression"
        no_labels = [np.empty(0)] * model.n_outputs_
        classes = output_classes(model) or no_labels
        outputs = dict(zip(roles.target, classes, strict=True))
        for chunk in self.chunks(is_whole):
            rows, targets = chunk.with_targets(outputs)
            self.n_without_target += len(chunk) - len(rows)
            if rows:
                n_found += len(rows)
                y = stacked(list(map(self._target, targets, classes)))
                X, weights = self.features(rows), rows.weights(roles.weight)
                n_without, groups = len(chunk) - len(rows), rows.groups(roles.group)
                yield Examples(X, y, weights, task, roles, n_without, self._schema, groups)
        if not n_found:
            raise ValueError(f"No row of {self._data} has a target.")

    def all_examples(self) -> Examples:
        (examples,) = self.examples(is_whole=True)
        return examples

    def _find(self, names: Sequence[str]) -> list[str]:
        return find_columns(names, self._file.columns, self._data)

    def _feature(self, rows: Rows, column: int) -> Column | NDArray[Any]:
        """The cells, once the model is found to read them. What is parsed goes over as such."""
        reader, cells = self._schema.reader(column), rows.cells(self._features[column])
        if reader.kind == "category":
            with cells.explaining():
                reader.level_numbers(cells.levels, self._unseen)
        elif reader.kind == "number" and cells.is_text:
            return cells.numbers(reader)
        elif reader.kind != "empty" and cells.is_text:
            text, spelling = cells.values.cast(pa.string()), reader.text.spelling
            if self._schema.names and (times := arrow_text.times(text, spelling, reader.markers)):
                return times[0]
            cells.numbers(reader)
        return cells.values if reader.kind == "empty" else cells.finite(reader.markers)

    def _target(self, target: Target, labels: NDArray[Any]) -> NDArray[Any]:
        if not len(labels):
            return target.read("regression", self._schema.shared_markers)
        cells = target.cells
        index = LevelIndex(list(map(as_level, labels)), self._schema.spelling)  # type: ignore[arg-type]
        written, codes = cells.levels.plain(), cells.levels.codes
        found = (None if value is None else index.find(value) for value in written)
        places = np.array([-1 if place is None else place for place in found])[codes]
        if not (is_unknown := places < 0).any():
            return labels[places]
        unknown = np.array(written, object)[codes]
        column = len(self._features) + self._roles.target.index(cells.name)
        self._unseen.add(column, 0, int(is_unknown.sum()), unknown[is_unknown][0])
        return np.where(is_unknown, unknown, labels[places].astype(object))
