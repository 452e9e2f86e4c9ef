"""Builds the runtime and the kernels with g++, into a cache that processes can share."""

import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from gpu_rf.kernels import Kernel, Variant, kernels_of

FOLDER = Path(__file__).parent
CACHE = FOLDER.parents[1] / "build" / "emulator"

_COMMON = "-std=c++17 -march=x86-64-v2 -fPIC -fvisibility=hidden -fno-exceptions -fno-rtti"
_RUNTIME_FLAGS = f"{_COMMON} -O2 -flto -fcf-protection=none -U_FORTIFY_SOURCE -shared"
_KERNEL_FLAGS = (
    f"{_COMMON} -O1 -g1 -w -fmax-errors=5 "
    "-fno-plt -fno-gnu-unique -fno-threadsafe-statics -fno-stack-protector "
    "-ffp-contract=off -fno-math-errno -fno-strict-aliasing -fno-sanitize-recover=all "
    "-fsanitize=thread,alignment,bounds-strict,shift-exponent,integer-divide-by-zero,unreachable,"
    "return,float-cast-overflow "
    "--param=tsan-instrument-func-entry-exit=0 --param=early-inlining-insns=40"
)

# A GPU flushes float32 subnormals and keeps float64's, but x86 has one switch for both. Kernels
# run with it on, and the assembly is edited to turn it off around float64 arithmetic.
_FLOAT64_INSTRUCTION = re.compile(
    r"^\t(?:(?:add|sub|mul|div|sqrt|min|max|round|u?comi|cmp\w+)sd\t"
    r"|call\t\*(?:fma|nextafter|ldexp|frexp|ilogb)@).*$",
    re.MULTILINE,
)
_KEEPING_SUBNORMALS = "\tldmxcsr .Lkeep(%rip)\n\\g<0>\n\tldmxcsr .Lflush(%rip)"
_MODES = "\t.section .rodata\n\t.align 4\n.Lkeep: .long 0x1fbf\n.Lflush: .long 0x9fff\n"

# Each static shared array gets a gap behind it, and a row in a table that the launcher reads.
# g++ writes one of an inline function as a label in a .bss section, and any other as `.comm`.
_SHARED_ARRAY = re.compile(
    r"(?P<head>\t\.comm\t|\t\.section\t\.bss.*\n(?:\t\.(?:align|type|size)\b.*\n)*)"
    r"(?P<name>[\w.]+)(?P<link>,|:\n\t\.zero\t)(?P<size>\d+)"
)
_GAP_BYTES = 1024

_LAYOUT = """
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[];
#pragma GCC visibility push(default)
extern "C" { char* emulator_layout[] = {__ehdr_start, __bss_start}; }
"""


class BuildError(Exception):
    """g++ refused the source."""


def argument_sizes(kernel: Kernel) -> list[int]:
    """The bytes of each argument. They are passed end to end."""
    return [8 if p.is_pointer or p.dtype is None else p.dtype.itemsize for p in kernel.parameters]


@cache
def runtime_library() -> Path:
    def build(output: Path) -> None:
        gxx(*_RUNTIME_FLAGS.split(), FOLDER / "runtime.cpp", FOLDER / "races.cpp", "-o", output)

    inputs = _read("runtime.cpp", "runtime.h", "races.cpp", "races.h", "build.py")
    return cached("runtime", inputs, build)


def kernel_library(variant: Variant, architecture: int) -> Path:
    """A library with a function `enter_NAME(arguments)` for each kernel."""
    kernels = kernels_of(variant.file, **dict(variant.defines)).values()
    source = "".join(
        [
            f'#define __CUDA_ARCH__ {10 * architecture}\n#include "cuda.h"\n',
            variant.source,
            '#line 1 "entries"',
            _LAYOUT,
            *map(_entry, kernels),
        ]
    )
    runtime = runtime_library()

    def build(output: Path) -> None:
        flags = [*_KERNEL_FLAGS.split(), f"-I{FOLDER}"]
        assembly = gxx(*flags, "-S", "-xc++", "-", "-o-", text=source)
        assembly = _FLOAT64_INSTRUCTION.sub(_KEEPING_SUBNORMALS, assembly) + _MODES
        assembly = _with_shared_table(assembly)
        link = ["-xnone", runtime, "-shared", "-nostdlib", "-Wl,-z,defs", "-lm", "-lc", "-lgcc"]
        gxx("-xassembler", "-", *link, "-o", output, text=assembly)

    return cached(Path(variant.file).stem, f"{runtime}{_read('cuda.h')}{source}", build)


def _with_shared_table(assembly: str) -> str:
    """Adds `emulator_shared`: the name, address and size of each array, then a null name."""
    arrays = list(_SHARED_ARRAY.finditer(assembly))
    lines = [
        _SHARED_ARRAY.sub(
            lambda a: f"{a['head']}{a['name']}{a['link']}{int(a['size']) + _GAP_BYTES}", assembly
        ),
        ".data\n.align 8\n.globl emulator_shared\nemulator_shared:",
        *(f".quad .Lname{i}, {a['name']}, {a['size']}" for i, a in enumerate(arrays)),
        ".quad 0, 0, 0",
        *(f'.Lname{i}: .string "{a["name"]}"' for i, a in enumerate(arrays)),
    ]
    return "\n".join(lines) + "\n"


def _entry(kernel: Kernel) -> str:
    sizes = argument_sizes(kernel)
    arguments = ", ".join(
        f"emulator::Argument<{size}>{{bytes + {sum(sizes[:i])}}}" for i, size in enumerate(sizes)
    )
    return (
        f'extern "C" __attribute__((no_sanitize("thread", "undefined"))) '
        f"void enter_{kernel.name}(const char* bytes) {{ {kernel.name}({arguments}); }}\n"
    )


def cached(name: str, inputs: str, build: Callable[[Path], None]) -> Path:
    path = CACHE / f"{name}-{hashlib.sha256(inputs.encode()).hexdigest()[:20]}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            build(Path(scratch) / path.name)
            os.replace(Path(scratch) / path.name, path)  # No process sees half a file.
    return path


def _read(*names: str) -> str:
    return "".join((FOLDER / name).read_text() for name in names)


def gxx(*arguments: object, text: str | None = None) -> str:
    done = subprocess.run(["g++", *map(str, arguments)], input=text, capture_output=True, text=True)
    if done.returncode:
        raise BuildError(done.stderr)
    return done.stdout
