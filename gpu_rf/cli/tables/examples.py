"""A file's rows as the X, y, weights and groups of a new model."""

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpu_rf.cli.tables.columns import Cells, Column
from gpu_rf.cli.tables.dialect import Dialect, find_columns
from gpu_rf.cli.tables.files import TableFile, open_table
from gpu_rf.cli.tables.parquet import ParquetFiles
from gpu_rf.cli.tables.targets import Target, Task
from gpu_rf.data import arrow_text
from gpu_rf.data.schema import Schema
from gpu_rf.data.spelling import tidy

# Parquet with more cells than this stays on disk, and is read again for each pass over it.
HELD_CELLS = 2**27


@dataclass(frozen=True)
class Roles:
    """Columns by name. All others are features."""

    target: Sequence[str] = ()
    weight: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    group: str | None = None


@dataclass(frozen=True)
class Examples:
    X: Any
    y: NDArray[Any]
    weights: NDArray[np.float64] | None
    task: Task
    roles: Roles  # as the file spells them
    n_without_target: int
    schema: Schema  # as far as it is known: how X is spelled, and its markers
    groups: NDArray[Any] | None = None


@dataclass(frozen=True)
class Rows:
    """Some of a file's rows, with their numbers in it."""

    table: pa.Table
    numbers: range | NDArray[np.int64]
    dialect: Dialect

    def __len__(self) -> int:
        return len(self.numbers)

    def cells(self, name: str) -> Cells:
        return Cells(name, self.table[name], self.numbers)

    def with_targets(self, labels: Mapping[str, Any]) -> tuple["Rows", list[Target]]:
        """The rows that have each of these targets. With each go a model's labels, or None."""
        targets = [Target(self.cells(name), self.dialect) for name in labels]
        masks = [target.is_present(labels[target.cells.name]) for target in targets]
        if (kept := np.logical_and.reduce(masks)).all():
            return self, targets
        rows = Rows(self.table.filter(kept), np.asarray(self.numbers)[kept], self.dialect)
        return rows, [Target(rows.cells(name), self.dialect) for name in labels]

    def weights(self, name: str | None) -> NDArray[np.float64] | None:
        if name is None:
            return None
        weights = self.cells(name).amounts(self.dialect.spelling, (), None)
        if len(bad := np.flatnonzero(~(weights >= 0))):
            raise ValueError(
                f"The weight {name!r} is missing or negative in data row "
                f"{self.numbers[bad[0]] + 1:,}."
            )
        return weights

    def groups(self, name: str | None) -> NDArray[Any] | None:
        """A number for each row's id. Text counts as it is written, so 007 is not 7."""
        if name is None:
            return None
        levels = self.cells(name).levels
        ids = (tidy(own) if isinstance(own, str) else own for own in levels.plain())
        number_of: dict[Any, int] = {None: -1, "": -1}
        numbers = [number_of.setdefault(own, len(number_of)) for own in ids]
        groups = np.array([*numbers, -1])[levels.codes]
        if len(bad := np.flatnonzero(groups < 0)):
            raise ValueError(
                f"The group {name!r} is missing in data row {self.numbers[bad[0]] + 1:,}."
            )
        return groups


def read_examples(
    data: str,
    dialect: Dialect,
    roles: Roles,
    task: Task | None,
    missing_values: Any = None,
    levelled: Sequence[int] = (),
) -> Examples:
    """With no `task`, the targets decide. `missing_values` is the estimators' parameter.

    The features numbered in `levelled` are known to be categories, as if `roles` said so.
    """
    file = open_table(data, dialect, roles.target)
    roles = _spelled(roles, file, data)
    labelling = list(dict.fromkeys([*roles.target, *filter(None, [roles.weight, roles.group])]))
    others = {*labelling, *roles.ignore}
    if clashing := others.intersection(roles.categorical):
        raise ValueError(f"--categorical is for features, and {clashing.pop()!r} is not one.")
    features = [name for name in file.columns if name not in others]
    is_large = isinstance(file, ParquetFiles) and file.shape[0] * len(features) > HELD_CELLS
    table = file.whole(labelling if is_large else [*labelling, *features])
    if not (n_rows := len(table)):
        raise ValueError(f"{data} has no rows.")
    if not (features := [name for name in features if _is_feature(name, file, table, data)]):
        raise ValueError(f"{data} has no column to learn from, beside the target.")

    rows = Rows(table, range(n_rows), dialect)
    del table
    rows, targets = rows.with_targets(dict.fromkeys(roles.target))
    if not rows:
        raise ValueError(f"No row of {data} has a target.")
    schema = Schema(len(features), tuple(features)).respelled(dialect.spelling, missing_values)
    schema = dialect.applied_to(schema)
    task, *other_tasks = {task or target.task() for target in targets}
    if other_tasks:
        raise ValueError("Some targets look like labels, and some like numbers. Pass --task.")
    y = stacked([target.read(task, schema.shared_markers) for target in targets])
    weights, groups = rows.weights(roles.weight), rows.groups(roles.group)
    known = [name for column, name in enumerate(features) if column in levelled]
    declared = Roles(categorical=[*roles.categorical, *known])
    if isinstance(file, ParquetFiles) and is_large:
        X = _on_disk(file, schema, declared, np.asarray(rows.numbers))
    else:
        # Each column's text is freed once it is typed.
        unread = dict(enumerate(map(rows.cells, features)))
        del rows
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            columns = list(
                pool.map(lambda at: _typed(unread.pop(at), schema, at, declared), [*unread])
            )
        X = pa.table(columns, names=features)
    return Examples(X, y, weights, task, roles, n_rows - len(y), schema, groups)


def stacked(outputs: Sequence[NDArray[Any]]) -> NDArray[Any]:
    if len(outputs) == 1:
        return outputs[0]
    if len({output.dtype for output in outputs}) > 1:
        outputs = [output.astype(object) for output in outputs]
    return np.column_stack(outputs)


def _spelled(roles: Roles, file: TableFile, data: str) -> Roles:
    find = partial(find_columns, names=file.columns, source=data)
    weight = roles.weight and find([roles.weight])[0]
    target = list(dict.fromkeys(find(roles.target)))
    group = roles.group and find([roles.group])[0]
    return Roles(target, weight, find(roles.ignore), find(roles.categorical), group)


def _is_feature(name: str, file: TableFile, table: pa.Table, data: str) -> bool:
    if name not in file.unnamed:
        return True
    if name == file.columns[0] or isinstance(file, ParquetFiles):
        warnings.warn(f"Leaving out {name}, which is a row index.", stacklevel=1)
    elif table[name].null_count < len(table):
        raise ValueError(f"{data} has no name for {name}. Name it, or pass --ignore {name}.")
    return False


def _typed(cells: Cells, schema: Schema, column: int, roles: Roles) -> Column:
    reader = schema.reader(column)
    return (
        cells.finite(reader.markers) if cells.name in roles.categorical else cells.inferred(reader)
    )


def _on_disk(file: ParquetFiles, schema: Schema, roles: Roles, kept: NDArray[np.int64]) -> Any:
    """Only a column of text needs to be seen whole to be typed, and one at a time."""
    features, types = list(schema.names or ()), {}
    for column, name in enumerate(features):
        if arrow_text.is_text(file.select([name]).outline()[name].type):
            whole = Cells(name, file.whole([name])[name].take(kept), kept)
            types[name] = _typed(whole, schema, column, roles).type

    def parsed(cells: Cells, column: int) -> Column:
        reader, kind = schema.reader(column), types.get(cells.name, pa.null())
        if pa.types.is_floating(kind):
            return pa.chunked_array([cells.numbers(reader)]).cast(kind)
        if not pa.types.is_timestamp(kind):
            return cells.finite(reader.markers)
        times = arrow_text.times(cells.values, schema.spelling, reader.markers)
        return times[0] if times else pa.nulls(len(cells.values), kind)

    def clean(piece: pa.Table, numbers: NDArray[np.int64]) -> pa.Table:
        names = piece.column_names
        columns = [parsed(Cells(name, piece[name], numbers), place[name]) for name in names]
        return pa.table(columns, names=names)

    place = {name: column for column, name in enumerate(features)}
    return file.cleaned(features, kept, clean)
