"""Hand a column's cells to the library, and put what it refuses in the command line's terms."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpu_rf.data import arrow_text
from gpu_rf.data.cells import ColumnReader
from gpu_rf.data.columns import Levels
from gpu_rf.data.inference import TextReader
from gpu_rf.data.markers import Markers, is_marked, present_levels
from gpu_rf.data.refusals import CellError, Settings, as_missing
from gpu_rf.data.spelling import Spelling, tidy
from gpu_rf.data.tables import Table, frame_table

Column: TypeAlias = pa.ChunkedArray

FLAGS = {"missing_values": "missing", "categorical_features": "categorical"}


@dataclass(frozen=True)
class Cells:
    """Part of a column. `rows` has each cell's number among the file's rows, from 0."""

    name: str
    values: Column
    rows: range | NDArray[np.int64]

    @property
    def is_text(self) -> bool:
        kind = self.values.type
        return arrow_text.is_text(kind.value_type if pa.types.is_dictionary(kind) else kind)

    @cached_property
    def table(self) -> Table:
        values = self.values.cast(pa.string()) if self.values.type == "string_view" else self.values
        table = frame_table(pa.table([values], names=[self.name]))
        assert table is not None
        return table

    @property
    def levels(self) -> Levels:
        return self.table.levels(0)

    def inferred(self, reader: ColumnReader) -> Column:
        """The column as a fit reads it most quickly. What the fit would refuse is refused now."""
        text, spelling = self.values, reader.text.spelling
        if not arrow_text.is_text(text.type):
            return self.finite(reader.markers)
        text = text.cast(pa.string()) if text.type == pa.string_view() else text
        if parsed := arrow_text.inferred(text, spelling, reader.markers):
            # The model remembers a date format only if it is given the text.
            return text if parsed[1] else parsed[0]
        with self.explaining():
            found = reader.text.infer(
                present_levels(self.levels.counts(None), reader.markers, spelling)
            )
        return text if found.numbers else text.dictionary_encode()

    def numbers(self, reader: ColumnReader, missing: str | None = "missing") -> NDArray[Any]:
        """As the reader's kind, with NaN where missing. `missing` is as for `explaining`."""
        # `table` costs more than the parsing of a short column, and a wide file has thousands.
        if reader.kind == "number" and self.values.type == pa.string():
            parsed = arrow_text.numbers(self.values, reader.text.spelling, reader.markers)
            if parsed is not None:
                return parsed
        self.finite(reader.markers, missing)
        with self.explaining(missing):
            found = reader.numbers(self.table, 0)
        return found.values.astype(np.float64 if found.needs_float64() else np.float32, copy=False)

    def amounts(self, spelling: Spelling, markers: Markers, missing: str | None) -> NDArray[Any]:
        """A target or weights, in float64."""
        if pa.types.is_temporal(kind := self.values.type) or pa.types.is_nested(kind):
            raise ValueError(f"Column {self.name!r} holds {kind}, and needs numbers.")
        reader = ColumnReader(0, TextReader(self.name, spelling), "number", markers)
        return self.numbers(reader, missing).astype(np.float64, copy=False)

    def finite(self, markers: Markers, missing: str | None = "missing") -> Column:
        """The values, once no unmarked infinity is found among them."""
        if pa.types.is_floating(self.values.type) and pc.any(pc.is_inf(self.values)).as_py():
            values = self.values.to_numpy()
            for cell in values[np.isinf(values) & ~is_marked(values, markers)][:1].tolist():
                with self.explaining(missing):
                    fault = "which is not a finite number"
                    raise CellError(self.name, cell, fault, [as_missing(cell)])
        return self.values

    @contextmanager
    def explaining(self, missing: str | None = "missing") -> Iterator[None]:
        """`missing` is the option that marks this column's missing values, if there is one."""
        try:
            yield
        except CellError as error:
            plain = (tidy(v) if isinstance(v, str) else v for v in self.levels.plain())
            codes = [code for code, value in enumerate(plain) if value == error.cell]
            at = next(iter(np.flatnonzero(np.isin(self.levels.codes, codes))), None)
            place = "" if at is None else f" in data row {self.rows[at] + 1:,}"
            message = explained(error, place, missing)
            if at is not None and self.rows[at] == 0 and "means no value" in message:
                message += " If that row holds units or names, delete it."
            raise ValueError(message) from None


def explained(error: CellError, place: str = "", missing: str | None = "missing") -> str:
    """The refusal, with options for its cures."""

    def option(name: str, value: Any) -> str:
        flag = missing if name == "missing_values" else FLAGS.get(name, name.replace("_", "-"))
        text = str(value[0] if isinstance(value, list) else value)
        return f"--{flag} " + (shlex.quote(text) if "'" in text else f"'{text}'")

    def say(choices: Sequence[Settings]) -> str:
        if missing is None and any("missing_values" in choice for choice in choices):
            return "delete the row"
        return "pass " + " or ".join(" ".join(map(option, c, c.values())) for c in choices)

    return error.worded(say, place)
