"""Reads kernel signatures, constants and plain structs from CUDA source."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

_SCALARS = {
    "u8": "uint8",
    "u16": "uint16",
    "u32": "uint32",
    "u64": "uint64",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "int": "int32",
    "float": "float32",
    "double": "float64",
    "bool": "bool",
}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_DIRECTIVE = re.compile(r"\s*#\s*(\w+)\s*(.*)")
_KERNEL = re.compile(r"\bKERNEL\(([^{;]*?)\)\s*(\w+)\s*\(([^)]*)\)\s*\{")
_STRUCT = re.compile(r"\bstruct\s+(?:(?:alignas|__align__)\((\d+)\)\s*)?(\w+)\s*\{")
_DEFINITION = re.compile(r"(?m)^(?:using|constexpr \w+) (\w+) =([^;]*);")
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_QUALIFIERS = {"const", "volatile", "__restrict__", "__grid_constant__"}


@dataclass(frozen=True)
class Parameter:
    """A kernel's parameter. `dtype` is None for `void*`, which takes an array of any dtype."""

    name: str
    dtype: np.dtype[Any] | None
    is_pointer: bool
    is_const: bool


class Declarations:
    """What one joined source declares, in the branches of `#if` that its defines select."""

    def __init__(self, source: str) -> None:
        # What each macro, constant and type alias stands for.
        self._meanings: dict[str, str] = {}
        self._code = "\n".join(self._active_lines(source))
        for name, meaning in _DEFINITION.findall(self._code):
            self._meanings[name] = meaning.strip()
        for meaning, name in re.findall(r"(?m)^typedef ([^;]*) (\w+);", self._code):
            self._meanings[name] = meaning
        for members in re.findall(r"(?m)^enum \w+ : \w+ \{([\w\s,]*)\}", self._code):
            self._meanings |= {name: str(at) for at, name in enumerate(_NAME.findall(members))}

    def constant(self, name: str) -> int:
        return self._evaluate(self._meanings[name])

    def kernels(self) -> Iterator[tuple[str, int, tuple[Parameter, ...]]]:
        """Each kernel's name, most threads in a block, and parameters."""
        for max_threads, name, parameters in _KERNEL.findall(self._code):
            texts = parameters.split(",") if parameters.strip() else []
            yield name, self._evaluate(max_threads), tuple(map(self._parameter, texts))

    def dtype(self, type_name: str) -> np.dtype[Any]:
        if type_name in _SCALARS:
            return np.dtype(_SCALARS[type_name])
        if type_name in self._meanings:
            return self.dtype(self._meanings[type_name])
        for struct in _STRUCT.finditer(self._code):
            if struct[2] == type_name:
                return self._struct_dtype(struct.end(), alignment=int(struct[1] or 1))
        raise TypeError(f"{type_name!r} is neither a scalar type nor a plain struct")

    def _parameter(self, text: str) -> Parameter:
        *type_words, name = (word for word in _NAME.findall(text) if word not in _QUALIFIERS)
        type_name = " ".join(type_words)
        dtype = None if type_name == "void" else self.dtype(type_name)
        return Parameter(name, dtype, "*" in text, "const" in text.split("*")[0].split())

    def _struct_dtype(self, start: int, alignment: int) -> np.dtype[Any]:
        body, n_methods = self._code[start:], 1
        while n_methods:  # Cut method bodies, innermost braces first, up to the struct's own "}".
            body, n_methods = re.subn(r"\A([^}]*)\{[^{}]*\}", r"\1;", body)
        fields: list[tuple[Any, ...]] = []
        for statement in map(str.strip, body[: body.index("}")].split(";")):
            if not statement or "(" in statement or statement.startswith("static "):
                continue
            field = re.fullmatch(r"(\w+)\s+(\w+)(?:\[(.+)\])?", statement)
            if field is None:
                raise TypeError(f"{statement!r} is not a field of a plain struct")
            shape = (self._evaluate(field[3]),) if field[3] else ()
            fields.append((field[2], self.dtype(field[1]), shape))
        size = np.dtype(fields, align=True).itemsize
        if size % alignment:
            fields.append(("padding_", np.uint8, (-size % alignment,)))
        return np.dtype(fields, align=True)

    def _active_lines(self, source: str) -> Iterator[str]:
        # For each open #if, whether each of its branches so far was the one taken.
        branches: list[list[bool]] = []
        for line in _COMMENT.sub(" ", source).replace("\\\n", " ").splitlines():
            directive = _DIRECTIVE.match(line)
            word, rest = (directive[1], directive[2].strip()) if directive else ("", "")
            if word == "if":
                branches.append([bool(self._evaluate(rest))])
            elif word in ("ifdef", "ifndef"):
                branches.append([(rest in self._meanings) == (word == "ifdef")])
            elif word in ("elif", "else"):
                branches[-1].append(not any(branches[-1]) and bool(self._evaluate(rest or "1")))
            elif word == "endif":
                branches.pop()
            elif all(taken[-1] for taken in branches):
                if word == "define":
                    name, _, meaning = rest.partition(" ")
                    self._meanings[name] = meaning.strip()
                elif not word:
                    yield line

    def _evaluate(self, expression: str) -> int:
        """An integer expression of the package's own source. Unknown names are 0, as in `#if`."""
        text = re.sub(
            r"defined\s*\(?\s*(\w+)(?:\s*\))?",
            lambda match: str(int(match[1] in self._meanings)),
            expression,
        )
        text = re.sub(r"\b(0x[0-9a-fA-F]+|\d+)[uUlL]+\b", r"\1", text)
        text = _NAME.sub(lambda name: str(self._evaluate(self._meanings.get(name[0], "0"))), text)
        for in_c, in_python in ((r"&&", " and "), (r"\|\|", " or "), (r"!(?!=)", " not ")):
            text = re.sub(in_c, in_python, text)
        return int(eval(text.replace("/", "//").strip(), {"__builtins__": {}}))
