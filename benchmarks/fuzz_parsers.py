"""Fuzzes the parsers that rla wrote itself, guided by coverage. A crash, a slow input or a greedy one fails it."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzzing.targets import TARGETS

MAX_INPUT_BYTES, MAX_SECONDS_PER_INPUT, MAX_MEGABYTES = 4096, 10, 1024


def fuzz(target: str, inputs: int, seed: int) -> int:
    """Returns how many inputs were tried."""
    flags = {"runs": inputs, "seed": seed, "max_len": MAX_INPUT_BYTES, "close_fd_mask": 2}
    flags |= {"timeout": MAX_SECONDS_PER_INPUT, "rss_limit_mb": MAX_MEGABYTES, "malloc_limit_mb": MAX_MEGABYTES}
    with tempfile.TemporaryDirectory(prefix="rla-fuzz-") as folder:
        result = subprocess.run(
            [sys.executable, "-m", "fuzzing", target, *(f"-{name}={value}" for name, value in flags.items())],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).absolute().parent), "PYTHONHASHSEED": "0"},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if result.returncode or not (done := re.search(r"^Done (\d+) runs", result.stderr, re.MULTILINE)):
            found = [path.read_bytes() for path in Path(folder).glob("*-" + "?" * 40)]
            sys.exit(f"{target} failed on {found}\n{result.stdout[-3000:] or result.stderr[-3000:]}")
    return int(done[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--inputs", type=int, default=200_000, help="for each parser")
    parser.add_argument("--seed", type=int, default=1, help="0 draws one")
    args = parser.parse_args()
    for target in args.only:
        print(f"{target}: {fuzz(target, args.inputs, args.seed):,} inputs, no fault", flush=True)


if __name__ == "__main__":
    main()
