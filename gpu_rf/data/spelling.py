"""How a table's text spells numbers and times, and the value of one cell of it."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, time
from functools import cached_property
from typing import Any, Self

from gpu_rf.data.columns import Kind, Level, as_number

# These mean no value in any column. pandas.read_csv makes them all NaN, so they must be alike.
NO_VALUE = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None"}
    | {"NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)
# Among numbers and times, these do too.
NO_NUMBER = NO_VALUE | {"na", "\\N", "?"}
BOOLEANS = {"true": 1.0, "false": 0.0}
CODE = r"0[0-9]+"

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.I | re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T]\d.*)?)?", re.ASCII)
_ISO_TIME = re.compile(r"\d?\d:\d\d(:\d\d(\.\d+)?)?", re.ASCII)
_NANOSECONDS = re.compile(r"\.\d{6}(\d{1,3})")


@dataclass(frozen=True)
class Spelling:
    decimal: str = "."
    thousands: str | None = None
    date_formats: tuple[str, ...] = ()  # in `strptime`'s codes, beside ISO 8601

    @classmethod
    def checked(cls, parameters: Mapping[str, Any]) -> Self:
        """From an estimator's `decimal`, `thousands` and `date_format`."""
        decimal, thousands = parameters["decimal"], parameters["thousands"]
        marks = [decimal] if thousands is None else [decimal, thousands]
        are_marks = all(isinstance(m, str) and len(m) == 1 and not m.isalnum() for m in marks)
        if not are_marks or decimal == thousands:
            raise ValueError(
                "The 'decimal' and 'thousands' parameters must be two different marks, and "
                f"'thousands' may be None. Got {decimal!r} and {thousands!r} instead."
            )
        given = parameters["date_format"]
        formats = given if isinstance(given, list | tuple) else [] if given is None else [given]
        if not all(isinstance(form, str) and "%" in form for form in formats):
            raise ValueError(
                "The 'date_format' parameter must be None, text such as '%d/%m/%Y', or a list of "
                f"those. Got {given!r} instead."
            )
        return cls(decimal, thousands, tuple(formats))

    @cached_property
    def grouped(self) -> str:
        """The pattern of a number with marks between its thousands, for Python or Arrow."""
        mark, point = (
            m if m > "\x7f" else re.escape(m) for m in (self.thousands or "", self.decimal)
        )
        return rf"^[-+]?[0-9]{{1,3}}({mark}[0-9]{{3}})+({point}[0-9]*)?$"

    def plain(self, text: str) -> str | None:
        """A number as Python writes it, or None if the text is not one."""
        if self.thousands and self.thousands in text and re.match(self.grouped, text):
            text = text.replace(self.thousands, "")
        if self.decimal != ".":
            if "." in text:
                return None
            text = text.replace(self.decimal, ".")
        return text if _NUMBER.fullmatch(text) else None

    def number(self, text: str) -> float | None:
        plain = self.plain(text)
        return None if plain is None else float(plain)


def tidied(value: Level) -> Level:
    """Text as `tidy` gives it, and a number as it is."""
    return tidy(value) if isinstance(value, str) else value


def tidy(text: str) -> str:
    """Less the spaces around it, and with each accent written one way."""
    if text.startswith(' "') and text.endswith('"'):  # After a space, readers take quotes for text.
        text = text[2:-1]
    return unicodedata.normalize("NFC", text.strip())


def read_time(text: str, date_format: str | None = None) -> tuple[Kind, float] | None:
    """The kind and the microseconds of a time in this format, or else in ISO 8601."""
    try:
        if date_format:
            moment = datetime.strptime(text, date_format)
            has_date = re.search("%[YyGmbBdjcx]", date_format)
            return as_number(moment if has_date else moment.time())
        if _ISO_DATE.fullmatch(text):
            kind, value = as_number(datetime.fromisoformat(text + "-01" * (len(text) == 7)))
        elif _ISO_TIME.fullmatch(text):
            kind, value = as_number(time.fromisoformat("0" * (text[1] == ":") + text))
        else:
            return None
    except (ValueError, re.error):
        return None
    finer = _NANOSECONDS.search(text)  # Python drops these digits.
    return kind, value + float(f"0.{finer[1]}") if finer else value
