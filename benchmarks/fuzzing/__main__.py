"""`python -m fuzzing TARGET [libFuzzer flags]`: fuzzes one parser in the current folder."""

import contextlib
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rla"]):
    from fuzzing.targets import TARGETS

    from rla.errors import RlaError

check, examples = TARGETS[sys.argv[1]]()
Path("corpus").mkdir()
for number, example in enumerate(examples):
    Path("corpus", str(number)).write_bytes(example)


def try_input(data: bytes) -> None:
    with contextlib.suppress(RlaError):
        check(data)


atheris.Setup([sys.argv[0], "corpus", *sys.argv[2:]], try_input)
atheris.Fuzz()
