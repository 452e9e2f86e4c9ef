"""Options that several commands share. Those of the parameters come from the estimators."""

import codecs
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from inspect import getdoc
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TypeVar

import click

from gpu_rf.cli.tables.dialect import Dialect
from gpu_rf.cli.tables.files import check_apart, data_files
from gpu_rf.data.spelling import Spelling
from gpu_rf.io.models import parameter_defaults

Command = TypeVar("Command", bound=Callable[..., Any])
Decorator = Callable[[Command], Command]

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
# These change no result. A job may use the whole machine, unlike a call inside a program.
PLACEMENT = {"device": "auto", "n_jobs": -1, "max_device_memory": None}


class Value(click.ParamType):
    """Parses JSON, or None, True or False in any case, or else text. So 1 and 1.0 differ."""

    name = "value"

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if not isinstance(value, str):
            return Given(value) if not isinstance(value, Given) else value
        words = {"none": None, "true": True, "false": False}
        for parse in (lambda text: words[text.lower()], json.loads, float):
            try:
                return Given(parse(value))
            except (KeyError, ValueError):
                continue
        return Given(value)


class Given:
    """A value from the user, which may be None."""

    def __init__(self, value: Any) -> None:
        self.value = value


def together(*decorators: Decorator[Any]) -> Decorator[Any]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def parameter_options(estimators: Iterable[type], wanted: Callable[[str], bool]) -> Decorator[Any]:
    """An option for each parameter, with the help of the first docstring that describes it."""
    defaults: dict[str, Any] = {}
    helps: dict[str, str] = {}
    for estimator in estimators:
        defaults = {**defaults, **parameter_defaults(estimator)}
        entries = re.findall(r"^(\w+) : (.*)\n((?:    .*\n?)+)", getdoc(estimator) or "", re.M)
        helps = {name: " ".join(f"{text} [{kind}]".split()) for name, kind, text in entries} | helps
    options = []
    for name in filter(wanted, defaults):
        flag = name.replace("_", "-")
        is_switch = isinstance(defaults[name], bool)
        spelling = f"--{flag}/--no-{flag}" if is_switch else f"--{flag}"
        text = helps.get(name, "")
        if name in PLACEMENT:
            text = re.sub(r"default=.*\]", f"default={PLACEMENT[name]}]", text)
        kind = None if is_switch else Value()
        options.append(click.option(spelling, name, type=kind, default=None, help=text))
    return together(*options)


def given_parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    """Of the values of `parameter_options`, those that the user gave."""
    return {
        name: value.value if isinstance(value, Given) else value
        for name, value in options.items()
        if value is not None
    }


def _character(context: Any, parameter: Any, value: str | None) -> str | None:
    value = "\t" if value in ("tab", r"\t") else value
    if value is not None and len(value) != 1:
        raise click.BadParameter("must be one character")
    return value


def _encoding(context: Any, parameter: Any, value: str) -> str:
    try:
        "".encode(value)
    except LookupError as error:
        raise click.BadParameter(str(error)) from None
    return codecs.lookup(value).name


_COUNT = {"type": click.IntRange(0), "default": 0, "metavar": "N"}
_CHARACTER = {"callback": _character, "metavar": "CHAR"}
option: Any = click.option
dialect_options = together(
    option("--delimiter", **_CHARACTER, help="Between fields. By default one of , ; tab |"),
    option("--encoding", default="utf-8", callback=_encoding, help="Of a CSV. [default: utf-8]"),
    option("--skip-rows", **_COUNT, help="Lines above the header."),
    option("--skip-footer", **_COUNT, help="Rows below the data, such as totals."),
    option("--header/--no-header", default=True, help="With none, names are column1, column2..."),
    option("--footer/--no-footer", default=True, help="With none, a last row of sums is data."),
    option(
        "--quotes",
        type=click.Choice(["doubled", "backslash", "none"]),
        help="How a quote is written inside a quoted cell. With none, no cell is quoted.",
    ),
    option("--decimal", **_CHARACTER, help="The decimal mark. [default: the model's, or .]"),
    option("--thousands", **_CHARACTER, help="The mark between groups of three digits."),
    option("--missing", multiple=True, help="Text that means no value in a feature. Repeatable."),
    option("--missing-target", multiple=True, help="Text that means no target. Repeatable."),
    option("--date-format", multiple=True, help="Such as %d/%m/%Y. Repeatable."),
)
json_option = option("--json", "in_json", is_flag=True, help="Print the result as JSON.")


def take_dialect(
    options: dict[str, Any],
    notes: Mapping[str, Any] | None = None,
    forest: Any = None,
    as_trained: bool = False,
) -> Dialect:
    """Take the CSV options out of `options`. What they leave unsaid is as it was in training.

    So is the order of a folder's parts, if the rows must be numbered `as_trained`.
    """
    options["parts_by_text"] = as_trained and "parts_by_text" in (notes or {})
    given = {field.name: options.pop(field.name) for field in fields(Dialect)}
    known = Spelling() if forest is None else forest.schema_.spelling
    if given["decimal"] is None:
        given["decimal"], given["thousands"] = known.decimal, given["thousands"] or known.thousands
    if given["decimal"] == given["thousands"]:
        raise click.UsageError("--thousands and --decimal must differ.")
    given["date_format"] = given["date_format"] or known.date_formats
    given["missing_target"] += tuple((notes or {}).get("missing_target", ()))
    return Dialect(**given)


def _read_config(context: click.Context, parameter: Any, path: Path | None) -> Path | None:
    if path is None:
        return None
    try:
        config = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise click.BadParameter(f"{path} is not TOML in UTF-8: {error}") from None
    known = {option.name: option for option in context.command.params if option is not parameter}
    context.default_map = defaults = {}
    for key, value in config.items():
        if (name := key.replace("-", "_")) not in known:
            raise click.BadParameter(f"{path} has {key!r}, which is not an option.")
        is_repeatable, is_value = known[name].multiple, isinstance(known[name].type, Value)
        items = value if is_repeatable and isinstance(value, list) else [value]
        # As text, each is checked as it would be on the command line.
        items = items if is_value else list(map(str, items))
        defaults[name] = items if is_repeatable else items[0]
    return path


config_option = option(
    "--config",
    type=EXISTING_FILE,
    is_eager=True,
    callback=_read_config,
    help="A TOML file of options. Those on the command line win.",
)


def check_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None], data: str | None = None
) -> None:
    """Before any work: each output can be written, and is neither an input nor another output."""
    taken = [*filter(None, inputs), *(data_files(data) if data else ())]
    for path in filter(None, outputs):
        real = Path(os.path.realpath(path))
        for other in taken:
            if real == other.resolve() or (
                real.exists() and other.exists() and real.samefile(other)
            ):
                raise ValueError(f"Writing {path} would overwrite {other}. Choose another name.")
        if data:
            check_apart(path, data)
        if real.exists() and not real.is_file():
            raise ValueError(f"{path} is not a regular file.")
        try:
            TemporaryFile(dir=real.parent).close()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path.parent)) from None
        taken.append(path)
