"""The text of a kernel file, with its headers inlined: CuPy's cache would not see them change."""

import re
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
"""Inside the package in a wheel, beside it in a checkout."""


@cache
def source_of(name: str) -> str:
    return "\n".join(_inlined(name, set())) + "\n"


def _inlined(name: str, seen: set[str]) -> list[str]:
    if name in seen:
        return []
    seen.add(name)
    lines = [f'#line 1 "{name}"']
    for number, line in enumerate((KERNELS / name).read_text("utf-8").splitlines(), 1):
        if include := re.fullmatch(r'#include "(.+)"', line):
            lines += [*_inlined(include[1], seen), f'#line {number + 1} "{name}"']
        else:
            # Comments hold mathematics, which a locale that is not UTF-8 could not write out.
            lines.append("" if line == "#pragma once" else line.partition("//")[0].rstrip())
    return lines
