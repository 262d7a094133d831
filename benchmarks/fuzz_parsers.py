"""Fuzzes the parsers that rla wrote itself, guided by coverage. A crash, a slow input or a greedy one fails it."""

import argparse
import contextlib
import io
import multiprocessing
import os
import re
import sys
import tempfile
from pathlib import Path

import atheris

with contextlib.redirect_stderr(io.StringIO()), atheris.instrument_imports(include=["rla"]):
    from fuzz_targets import TARGETS

    from rla.errors import RlaError

MAX_INPUT_BYTES, MAX_SECONDS_PER_INPUT, MAX_MEGABYTES = 4096, 10, 1024


def fuzz_until_exit(target: str, folder: str, inputs: int, seed: int) -> None:
    os.chdir(folder)
    output = os.open("output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    check, examples = TARGETS[target]()
    Path("corpus").mkdir()
    for number, example in enumerate(examples):
        Path("corpus", str(number)).write_bytes(example)

    def try_input(data: bytes) -> None:
        try:
            check(data)
        except RlaError:
            pass
        except Exception:
            Path("failed").write_bytes(data)  # libFuzzer's own copy is missing after some exceptions
            raise

    flags = {"runs": inputs, "seed": seed, "max_len": MAX_INPUT_BYTES, "close_fd_mask": 2}
    flags |= {"timeout": MAX_SECONDS_PER_INPUT, "rss_limit_mb": MAX_MEGABYTES, "malloc_limit_mb": MAX_MEGABYTES}
    atheris.Setup([sys.argv[0], "corpus", *(f"-{name}={value}" for name, value in flags.items())], try_input)
    atheris.Fuzz()


def fuzz(target: str, inputs: int, seed: int) -> int:
    """Returns how many inputs were tried. Forks, because instrumenting the code takes seconds."""
    with tempfile.TemporaryDirectory(prefix="rla-fuzz-") as folder:
        child = multiprocessing.get_context("fork").Process(target=fuzz_until_exit, args=(target, folder, inputs, seed))
        child.start()
        child.join()
        output = Path(folder, "output").read_text(encoding="utf-8", errors="replace")
        if child.exitcode or not (done := re.search(r"^Done (\d+) runs", output, re.MULTILINE)):
            found = {path.read_bytes() for name in ("failed", "*-" + "?" * 40) for path in Path(folder).glob(name)}
            sys.exit(f"{output[-4000:]}\n{target} failed on {found}")
    return int(done[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--inputs", type=int, default=100_000, help="for each parser")
    parser.add_argument("--seed", type=int, default=1, help="0 draws one")
    args = parser.parse_args()
    for target in args.only:
        print(f"{target}: {fuzz(target, args.inputs, args.seed):,} inputs, no fault", flush=True)


if __name__ == "__main__":
    main()
