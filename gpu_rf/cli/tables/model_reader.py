"""Read a file as a fitted model's features and targets, a chunk at a time."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import is_classifier

from gpu_rf.cli.tables import targets
from gpu_rf.cli.tables.columns import Cells, Column
from gpu_rf.cli.tables.dialect import Dialect, find_columns
from gpu_rf.cli.tables.examples import Examples, Roles, Rows, stacked
from gpu_rf.cli.tables.files import open_table
from gpu_rf.cli.tables.targets import Task
from gpu_rf.inspection.model import output_classes

CHUNK_CELLS = 2**22


class ModelReader:
    """The types of the columns come from the model."""

    def __init__(
        self, model: Any, data: str, dialect: Dialect, roles: Roles, keep: Sequence[str] = ()
    ) -> None:
        self._model, self._data, self._dialect = model, data, dialect
        self._unseen: dict[str, tuple[int, Any]] = {}  # by column: their number, and the first
        self.n_without_target = 0
        names = model.schema_.names
        wanted = [*(names or ()), *roles.target, *keep]
        file = self._file = open_table(data, dialect, wanted)
        self.keep, target = list(dict.fromkeys(self._find(keep))), self._find(roles.target)
        self._roles = Roles(target, roles.weight and self._find([roles.weight])[0])
        if target and len(target) != model.n_outputs_:
            raise ValueError(f"The model has {model.n_outputs_} output(s), not {len(target)}.")
        self._labelling = [*target, *filter(None, [self._roles.weight])]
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

    def chunks(self) -> Iterator[Rows]:
        """A file with no rows is refused."""
        n_rows = 0
        columns = list(dict.fromkeys([*self._features, *self.keep, *self._labelling]))
        width = len(columns) + self._model.forest_.n_classes
        for table in self._file.pieces(columns, max(CHUNK_CELLS // width, 1)):
            if len(table):
                yield Rows(table, range(n_rows, n_rows + len(table)), self._dialect)
                n_rows += len(table)
        if not n_rows:
            raise ValueError(f"{self._data} has no rows.")
        for name, (n_cells, example) in self._unseen.items():
            warnings.warn(
                f"Column {name!r} has {n_cells:,} value(s) that training never saw, such as "
                f"{example!r}.",
                stacklevel=1,
            )

    def features(self, rows: Rows) -> Any:
        columns = [self._feature(rows, column) for column in range(len(self._features))]
        if names := self._model.schema_.names:
            return pa.table(columns, names=list(names))
        return np.column_stack([column.to_numpy() for column in columns])

    def examples(self) -> Iterator[Examples]:
        """The rows that have a target, some at a time. An unknown label in text becomes ''."""
        model, roles, n_found = self._model, self._roles, 0
        task: Task = "classification" if is_classifier(model) else "regression"
        no_labels = [np.empty(0)] * model.n_outputs_
        classes = output_classes(model) or no_labels
        outputs = list(zip(roles.target, classes, strict=True))
        for chunk in self.chunks():
            rows = chunk.where([targets.has_target(chunk.cells(n), known) for n, known in outputs])
            self.n_without_target += len(chunk) - len(rows)
            if rows:
                n_found += len(rows)
                y = stacked([self._target(rows.cells(name), known) for name, known in outputs])
                weights = rows.weights(roles.weight)
                yield Examples(self.features(rows), y, weights, task, roles, len(chunk) - len(rows))
        if not n_found:
            raise ValueError(f"No row of {self._data} has a target.")

    def all_examples(self) -> Examples:
        parts = list(self.examples())
        features = [part.X for part in parts]
        weights = [part.weights for part in parts if part.weights is not None]
        has_names = self._model.schema_.names
        return replace(
            parts[0],
            X=pa.concat_tables(features, promote_options="permissive")
            if has_names
            else np.concatenate(features),
            y=np.concatenate([part.y for part in parts]),
            weights=np.concatenate(weights) if weights else None,
            n_without_target=self.n_without_target,
        )

    def _find(self, names: Sequence[str]) -> list[str]:
        return find_columns(names, self._file.columns, self._data)

    def _feature(self, rows: Rows, column: int) -> Column:
        schema, cells = self._model.schema_, rows.cells(self._features[column])
        match schema.kind(column):
            case "empty":
                return pa.chunked_array([np.full(len(rows), np.nan, np.float32)])
            case "category":
                return self._as_levels(cells, schema.levels[column])
            case "number":
                return cells.numbers()
            case "duration" | "time" if cells.is_text:
                raise ValueError(f"Column {cells.name!r} is a duration or a time: give Parquet.")
        return cells.times()

    def _as_levels(self, cells: Cells, levels: Sequence[Any]) -> Column:
        values, unseen = cells.as_levels(levels)
        if len(unseen):
            n_cells, example = self._unseen.get(cells.name, (0, unseen[0].as_py()))
            self._unseen[cells.name] = n_cells + len(unseen), example
        return values

    def _target(self, cells: Cells, labels: NDArray[Any]) -> NDArray[Any]:
        if not len(labels):
            return targets.quantities(cells)
        values = self._as_levels(cells, labels.tolist())
        return (values.fill_null("") if values.type == pa.string() else values).to_numpy()
