"""How a command says what it left out, in lines that `gpu_check` gathers for its closing table."""

import re

_SKIP_LINE = re.compile(r"^Skipped (.+?): (.+)$", re.MULTILINE)


def skip_line(what: str, why: str) -> str:
    return f"Skipped {what}: {why}"


def skips_in(output: str) -> list[tuple[str, str]]:
    """What was skipped and why, for each such line of a command's output."""
    return _SKIP_LINE.findall(output)


def not_installed(name: str) -> str:
    return f"{name} is not installed"
