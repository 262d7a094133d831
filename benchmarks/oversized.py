"""Inputs past each of rla's limits, and a way to try one in a process that may have 1 GB.

`limits.py` measures them, and tests/test_limits.py checks what rla says.
"""

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

GB = 1 << 30
MB = 1 << 20

DAY_AND_TIME = "2024/01/02/03-04-05-000006"
RUN = f"log/t/{DAY_AND_TIME}_host_"
OLD_RUN = f"log/t/{DAY_AND_TIME} 10.0.0.1 &seed=1"
OLD_PICKLE = f"archive_tester/t/{DAY_AND_TIME} 10.0.0.1 &seed=1.pkl"
MANIFEST = '{"format_version": 1, "task": "t", "status": "finished", "params": {"seed": 1}}'
ROW = '{"time-step": 0, "timestamp": 1.5, "loss": 2.5}\n'

_CHILD = """
import atexit, resource
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
atexit.register(lambda: open("status", "w").write(open("/proc/self/status").read()))
import rla
from rla.errors import RlaError

def cli(*words):
    from rla.cli import main
    main(list(words))

try:
    {}
except RlaError as error:
    print(error)
"""


class GiantLine(NamedTuple):
    """A file with a line of 1 GB. It is sparse, so it takes no room."""

    before: str = ""
    after: str = ""


Content = str | bytes | GiantLine | Callable[[], str | bytes]


class Case(NamedTuple):
    name: str
    code: str
    #: A pattern for the cause and the remedy.
    says: str
    files: Mapping[str, Content] = MappingProxyType({})


class Outcome(NamedTuple):
    output: str
    peak_mb: float

    def is_refusal(self, case: Case) -> bool:
        return bool(re.search(case.says, self.output)) and "Traceback" not in self.output


def prepare(case: Case, folder: Path) -> None:
    for name, content in case.files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, GiantLine):
            with path.open("wb") as file:
                file.write(content.before.encode())
                file.seek(GB, os.SEEK_CUR)
                file.write(b"x" + content.after.encode())
            continue
        data = content() if callable(content) else content
        path.write_bytes(data if isinstance(data, bytes) else data.encode())


def attempt(case: Case, folder: Path, seconds: float = 120) -> Outcome:
    # The cap is on address space, of which OpenBLAS and malloc reserve some for each core.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
    environment["PYTHONPATH"] = str(Path(__file__).resolve().parent.parent)
    command = [sys.executable, "-c", _CHILD.format(case.code)]
    done = subprocess.run(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=seconds
    )
    # Not ru_maxrss, which starts at the parent's.
    peak_kb = (folder / "status").read_text().partition("VmHWM:")[2].split()[0]
    return Outcome(done.stdout.decode(), int(peak_kb) / 1024)


def _doubling(line: str, first: str) -> str:
    return f"a0: &a0 {first}\n" + "".join(line.format(n=n + 1, m=n) for n in range(40))


_YAML = {
    "aliases to one long string": (
        f"a: &a {'x ' * 50_000}\nLOG_USED: [{'*a, ' * 30_000}]",
        "5,000,000 characters.*file of its own",
    ),
    "aliases of aliases": (_doubling("a{n}: &a{n} [*a{m}, *a{m}]\n", "[x]"), "100,000 values.*file of its own"),
    "merges of merges": (_doubling("a{n}: &a{n} {{<<: [*a{m}, *a{m}]}}\n", "{k: v}"), "100,000 values"),
    "120,000 values": (f"a: [{'1,' * 120_000}]", "100,000 values"),
    "200,000 levels": ("a: " + "[" * 200_000, "32 levels"),
    "1 GB": (GiantLine(), r"larger than \d+ [KM]B"),
}
_YAML_WITH_TYPES = {
    "a huge number": ("a: 1" + ":1" * 120_000, "4,300 digits.*file of its own"),
    "a mapping that merges itself": (
        "a: &a\n" + "".join(f"  k{n}: {{<<: *a}}\n" for n in range(1500)),
        "1,000,000 keys",
    ),
}

START = "rla.start('t', config='c.yaml')"
SWEEP = "cli('sweep', '--file', 's.yaml', '--dry-run')"
PARAMS = "print(rla.runs('.')[0].params)"
_COMMAND = "name: s\ncommand: python train.py\n"
_RUN_FILES = {f"{RUN}/run.json": MANIFEST, f"{RUN}/metrics.jsonl": ROW}
_OLD_FILES = {f"{OLD_RUN}/progress.csv": "time-step,loss\n0,2.5\n"}


def _empty_lists() -> str:
    return MANIFEST.replace('"seed": 1', '"a": [' + "[]," * (20 * MB) + "0]")


def _tester(hyper_param: object) -> bytes:
    state = pickle.dumps({"hyper_param": hyper_param}, 2)[2:-1]
    return b"\x80\x02cRLA.easy_log.tester\nTester\n)\x81" + state + b"b."


def _doubled(levels: int) -> list:
    value = [0]
    for _ in range(levels):
        value = [value, value]
    return value


def _yaml_cases() -> list[Case]:
    cases = [Case(f"sweep file: {name}", SWEEP, says, {"s.yaml": text}) for name, (text, says) in _YAML.items()]
    for name, (text, says) in (_YAML | _YAML_WITH_TYPES).items():
        cases.append(Case(f"config: {name}", START, says, {"c.yaml": text}))
        cases.append(Case(f"parameter.yaml: {name}", PARAMS, says, {f"{OLD_RUN}/parameter.yaml": text}))
    return cases


def _start_with(name: str, value: str, says: str) -> Case:
    return Case(f"parameters: {name}", f"import functools; rla.start('t', params={{'a': {value}}})", says)


def _sweep_of(name: str, text: str, says: str) -> Case:
    return Case(f"sweep: {name}", SWEEP, says, {"s.yaml": _COMMAND + text, "train.py": ""})


def _stored(name: str, file: str, content: Content, code: str, says: str) -> Case:
    return Case(f"{Path(file).name}: {name}", code, says, _RUN_FILES | {file: content})


def _old(name: str, file: str, content: Content, code: str, says: str) -> Case:
    return Case(name, code, says, _OLD_FILES | {file: content})


_LS = "cli('ls', '--root', '.')"
_METRICS = "print(rla.runs('.')[0].metrics())"
_NOTES = "print(rla.runs('.')[0].tags)"
_RECEIPT = f"checkpoint/t/{DAY_AND_TIME}_host_/checkpoint-1.rla.json"
_CHECKPOINTS = "print(rla.runs('.')[0].load_checkpoint())"
_TRIALS = "100,000. Sample"
_TEXT = "10,000,000 characters.*Keep data out"
_VALUES = "1,000,000 values.*Keep data out"
_TOO_LARGE = r"(over|larger than) [\d,]+ (bytes|MB)"
_LISTS = "2,500,000 lists and objects"
_LONG_LINE = r"over \d+ MB"
_GIANT_ROW = GiantLine(ROW, "\n" + ROW)

CASES = [
    *_yaml_cases(),
    _start_with("one string 100,000 times", "['x' * 100_000] * 100_000", _TEXT),
    _start_with("one key 100,000 times", "[{'x' * 100_000: 0}] * 100_000", _TEXT),
    _start_with("300 MB of bytes", "bytes(300 << 20)", _TEXT),
    _start_with("ten million numbers", "[0.5] * 10**7", _VALUES),
    _start_with("lists of the same lists", "functools.reduce(lambda a, _: [a, a], range(30), [0])", _VALUES),
    Case("task: 100,000 levels", "rla.start('a/' * 100_000)", "at most 8 levels"),
    _stored("too long", "filter", "", "rla.runs('.', where='seed == 1 or ' * 10**6)", "100,000 characters.*Select"),
    _stored("too deep", "filter", "", "rla.runs('.', where='(' * 99_000)", "32 levels"),
    _stored("a huge number", "filter", "", "rla.runs('.', where='1' * 99_000 + 'x')", "No run has a parameter"),
    _stored("open quotes", "filter", "", "rla.runs('.', where=(chr(39) + chr(92)) * 49_000)", "never closed"),
    _sweep_of("a huge range", "grid: {a: 0..999999999999}", _TRIALS),
    _sweep_of("a huge product", "grid: {a: 0..999, b: 0..999, c: 0..999}", _TRIALS),
    _sweep_of("many ranges", "grid:\n" + "".join(f"  a{n}: 1..99999\n" for n in range(5000)), "1,000,000 values"),
    _sweep_of("too many samples", "random: {a: 'uniform(0, 1)'}\nsamples: 999999999", _TRIALS),
    _sweep_of("long commands", f"seeds: 100000\ngrid: {{a: {'x' * 100_000}}}", "characters.*file"),
    _sweep_of("many names", "seeds: 100000\ngrid:\n" + "".join(f"  a{n}: x\n" for n in range(20_000)), "words.*file"),
    Case("sweep: a command of 1 MB", SWEEP, "200,000 characters.*file", {"s.yaml": "command: " + "x" * 10**6}),
    _stored("1 GB", f"{RUN}/run.json", GiantLine(MANIFEST), _LS, _TOO_LARGE),
    _stored("20 million lists", f"{RUN}/run.json", _empty_lists, _LS, _LISTS),
    _stored("200,000 levels", f"{RUN}/run.json", '{"params": {"a": ' + "[" * 200_000, _LS, "recursion.*Restore"),
    _stored("a huge number", f"{RUN}/run.json", MANIFEST.replace("1}", "1" * MB + "}"), _LS, "digits.*Restore"),
    _stored("1 GB", f"{RUN}/notes.json", GiantLine(), _NOTES, _TOO_LARGE),
    _stored("1 GB", f"{RUN}/timing.json", GiantLine(), "cli('profile', '--root', '.')", _TOO_LARGE),
    _stored("1 GB", _RECEIPT, GiantLine(), _CHECKPOINTS, "rla.json was altered"),
    _stored("20 million lists", _RECEIPT, _empty_lists, _CHECKPOINTS, "rla.json was altered"),
    _stored("a line of 1 GB", f"{RUN}/log.txt", GiantLine("a\n", "\nb\n"), "cli('tail', '--root', '.')", _LONG_LINE),
    _stored("a line of 1 GB, read", f"{RUN}/metrics.jsonl", _GIANT_ROW, _METRICS, _LONG_LINE),
    _stored(
        "a line of 1 GB, tail",
        f"{RUN}/metrics.jsonl",
        _GIANT_ROW,
        "cli('tail', '--metrics', '--root', '.')",
        _LONG_LINE,
    ),
    _stored("a line of 1 GB, ls", f"{RUN}/metrics.jsonl", _GIANT_ROW, _LS, _LONG_LINE),
    _stored("1 GB", "report_0.json", GiantLine(), "cli('report', '.')", _TOO_LARGE),
    _stored("20 million lists", "report_0.json", _empty_lists, "cli('report', '.')", _LISTS),
    _old("parameter.json: 1 GB", f"{OLD_RUN}/parameter.json", GiantLine(), PARAMS, _TOO_LARGE),
    _old(
        "parameter.json: two million numbers",
        f"{OLD_RUN}/parameter.json",
        lambda: '{"a": [' + "0," * 2_000_000 + "0]}",
        PARAMS,
        _VALUES,
    ),
    _old("pickle: 1 GB", OLD_PICKLE, GiantLine(), PARAMS, _TOO_LARGE),
    _old("pickle: three million values", OLD_PICKLE, lambda: _tester([0.5] * 3_000_000), PARAMS, "2,000,000 values"),
    _old("pickle: lists of the same lists", OLD_PICKLE, _tester({"a": _doubled(30)}), PARAMS, "1,000,000 values"),
    _old("pickle: one string 100,000 times", OLD_PICKLE, lambda: _tester({"a": ["x" * 10**5] * 10**5}), PARAMS, _TEXT),
    _old("progress.csv: a line of 1 GB", f"{OLD_RUN}/progress.csv", GiantLine("time-step,a\n"), _METRICS, _LONG_LINE),
    _old(
        "progress.csv: five million columns",
        f"{OLD_RUN}/progress.csv",
        lambda: "time-step," + ",".join(map(str, range(5_000_000))) + "\n0,1\n",
        _METRICS,
        "columns.*right file",
    ),
    Case(".gitignore: 1 GB", "rla.start('t')", "gitignore.*1 MB", {".gitignore": GiantLine(), "a.py": ""}),
]
