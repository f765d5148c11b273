"""Ordinary kernels, as a new user first typed them, each beside its twin in CUDA C.

Each folder is a group that is reported apart. In it, each `name.cu` has a `name.py` with a list
`CASES`. A kernel is never edited once it has been timed: a slow one is the compiler's to fix.
"""

import importlib
from pathlib import Path

from benchmarks.plain.case import Case

CASES: list[Case] = [
    case
    for path in sorted(Path(__file__).parent.glob("*/*.cu"))
    for case in importlib.import_module(f"{__name__}.{path.parent.name}.{path.stem}").CASES
]
