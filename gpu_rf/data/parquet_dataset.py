"""Open Parquet parts as one Arrow dataset, whose schema holds the columns of them all."""

import operator
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import dataset, fs

from gpu_rf.data.parts import Part

DISAGREEMENTS = (pa.ArrowTypeError, pa.ArrowInvalid, pa.ArrowNotImplementedError)


def open_dataset(parts: Sequence[Part]) -> Any:
    """A column that a file lacks comes from its folder's name, or else is missing in its rows."""
    parquet, disk = dataset.ParquetFileFormat(), fs.LocalFileSystem()
    files = [parquet.make_fragment(os.path.abspath(part.path), disk) for part in parts]
    schemas = [file.physical_schema for file in files]
    constants = _partition_values(parts, schemas)

    # By column, and by the number of the file.
    types: dict[str, dict[int, Any]] = {}
    for number, (schema, known) in enumerate(zip(schemas, constants, strict=True)):
        if len(set(schema.names)) < len(schema):
            raise ValueError(f"{parts[number].path} has several columns of one name.")
        for name, value in [*zip(schema.names, schema, strict=True), *known.items()]:
            types.setdefault(name, {})[number] = value.type

    fields = {}
    for name, by_file in types.items():
        common = _common_type(list(by_file.values()))
        if common is None or (any(map(_is_ordered, by_file.values())) and not _is_ordered(common)):
            # A writer gives a column with no values any type it likes.
            for number in list(by_file):
                if name not in constants[number] and _is_all_missing(files[number], name):
                    constants[number][name] = pa.scalar(None)
                    del by_file[number]
            common = _common_type(list(by_file.values()))
        if common is None:
            examples = {kind: parts[number].path for number, kind in reversed(by_file.items())}
            found = ", and ".join(f"{kind} in {path}" for kind, path in examples.items())
            raise ValueError(f"The Parquet files disagree about a column: {name!r} is {found}.")
        fields[name] = common

    fragments = [
        parquet.make_fragment(file.path, disk, _guarantee(known, fields))
        for file, known in zip(files, constants, strict=True)
    ]
    return dataset.FileSystemDataset(
        fragments, pa.schema(fields, schemas[0].metadata), parquet, disk
    )


def _partition_values(parts: Sequence[Part], schemas: Sequence[Any]) -> list[dict[str, Any]]:
    """Each file's values from its folders' names, but for those that it stores itself."""
    constants: list[dict[str, Any]] = [{} for _ in parts]
    for key in dict.fromkeys(key for part in parts for key in part.keys):
        values = pa.array([part.keys.get(key) for part in parts], pa.string())
        with suppress(pa.ArrowInvalid):
            values = values.cast(pa.int32())
        for known, schema, value in zip(constants, schemas, values, strict=True):
            if key not in schema.names:
                known[key] = value
    return constants


def _common_type(types: Sequence[Any]) -> Any:
    """The type that holds the values of all of these, or None."""

    def unified(kinds: Sequence[Any]) -> Any:
        schemas = [pa.schema({"": kind}) for kind in dict.fromkeys([pa.null(), *kinds])]
        with suppress(*DISAGREEMENTS):
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        return None

    if (common := unified(types)) is not None:
        return common
    plain = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types]
    common = unified([pa.string() if kind == pa.string_view() else kind for kind in plain])
    # Text that some file types as categories stays categories. Arrow can't cast a view to them.
    is_text = common in (pa.string(), pa.large_string()) and pa.string_view() not in types
    if is_text and any(map(pa.types.is_dictionary, types)):
        return pa.dictionary(pa.int32(), pa.string())
    return common


def _is_ordered(kind: Any) -> bool:
    return bool(pa.types.is_dictionary(kind) and kind.ordered)


def _is_all_missing(file: Any, name: str) -> bool:
    batches = file.to_batches(columns=[name])
    return all(pc.all(b[0].is_null(nan_is_null=True), min_count=0).as_py() for b in batches)


def _guarantee(constants: dict[str, Any], types: dict[str, Any]) -> Any:
    """Tell Arrow of the columns that have one value in a whole file, so that it fills them in."""
    facts = (
        pc.field(name) == value.cast(types[name]) if value.is_valid else pc.field(name).is_null()
        for name, value in constants.items()
    )
    return reduce(operator.and_, facts, pc.scalar(True))
