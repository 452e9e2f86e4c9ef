"""What a user can say about how a table is written, and how column names are matched."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from gpu_rf.data.markers import Markers, as_markers
from gpu_rf.data.schema import Schema
from gpu_rf.data.spelling import NO_NUMBER, Spelling


@dataclass(frozen=True)
class Dialect:
    delimiter: str | None = None  # None: the one that splits the header
    encoding: str = "utf-8"
    skip_rows: int = 0
    skip_footer: int = 0
    header: bool = True
    footer: bool = True  # whether the last row may be totals
    quotes: str | None = None  # None: doubled, unless a quoted cell seems to hold rows
    decimal: str = "."
    thousands: str | None = None
    missing: tuple[str, ...] = ()  # further texts that mark a missing value, in any feature
    missing_target: tuple[str, ...] = ()
    date_format: tuple[str, ...] = ()
    parts_by_text: bool = False  # as for `find_parts`. It has no option

    @property
    def separator(self) -> bytes:
        return (self.delimiter or ",").encode()

    @property
    def spelling(self) -> Spelling:
        return Spelling.checked(vars(self))

    @property
    def target_markers(self) -> Markers:
        """`--missing NA` can only mean no value, so it serves for the target too."""
        usual = NO_NUMBER.intersection(self.missing) - {"None"}
        return as_markers([*self.missing_target, *usual], self.spelling)

    def applied_to(self, schema: Schema) -> Schema:
        """The schema, with this spelling and these markers beside its own."""
        return schema.respelled(self.spelling, list(filter(None, self.missing)))


def loose(name: str) -> str:
    """What is left of a name without its case, spaces and underscores."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())


def find_columns(wanted: Sequence[str], names: Sequence[str], source: object) -> list[str]:
    """Each of `wanted` as `names` spells it."""
    alike: dict[str, list[str]] = {}
    exact = set(names)
    for name in names if not exact.issuperset(wanted) else ():
        alike.setdefault(loose(name), []).append(name)
    found = {name: [name] if name in exact else alike.get(loose(name), []) for name in wanted}
    # One column must not stand in for two that differ only in case.
    taken: dict[str, str] = {name: name for name in wanted if name in exact}
    absent = [
        name
        for name, matches in found.items()
        if len(matches) != 1 or taken.setdefault(matches[0], name) != name
    ]
    if absent:
        close = difflib.get_close_matches(absent[0], names, 1, cutoff=0.75)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {listed(names)}."
        raise ValueError(f"{source} has no column {listed(absent)}. {hint}")
    return [found[name][0] for name in wanted]


def listed(values: Sequence[object], most: int = 12) -> str:
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(repr, values[:most])) + rest
