"""Each parser with examples to mutate, and what must hold for any input. Only rla's own errors may escape."""

import argparse
import collections
import contextlib
import functools
import json
import math
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import dill
import numpy

import rla
from rla.analysis.selecting import filters
from rla.errors import DamagedError
from rla.importing.event_files import EventFile, EventFolder
from rla.importing.marks import new_marks
from rla.importing.record import write_record
from rla.metrics import events, history, rows
from rla.metrics.values import as_number
from rla.metrics.views.csv_view import CsvView
from rla.metrics.views.json_view import JsonView
from rla.metrics.views.tensorboard_view import TensorBoardView
from rla.store import params, paths
from rla.stored.legacy import parameters, passwords, safe_unpickle
from rla.stored.reading import columns, sources, summary
from rla.stored.reading.sources import metrics_frame
from rla.sync.transports import ftp_listing

Check = Callable[[bytes], None]
#: Prepares the current folder, and returns the check and the examples.
Target = Callable[[], tuple[Check, list[bytes]]]

_BETWEEN_EVENTS = b"\n--\n"
ODD_JSON = ["null", "true", "-1", "0", "0.5", "1e308", *map(str, (2**63, 2**64, -(2**63) - 1, 10**400)), "[]", "{}"]
ODD_JSON += ['""', '"NaN"', '"../a"', '"\\u0000"', '"\\ud800"', "[[1]]", '["csv"]', '["histogram"]', '{"text": 1}']


def as_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def run_names() -> tuple[Check, list[bytes]]:
    def check(data: bytes) -> None:
        text = as_text(data)
        name = paths.legal_name(text)
        assert len(name.encode()) <= paths.MAX_NAME_BYTES + 1 and "/" not in name and name not in (".", "..")
        if moment := paths.parse_record_date(text):
            assert paths.parse_record_date(paths.format_record_date(moment)) == moment
        paths.matches_date(text, "2022/03/01", "21-13-03-230208_host_&seed=1")
        params.to_json(parameters._from_name(text))
        assert not {"", ".", ".."} & set(paths.task_folder(text).split("/"))

    examples = ["2022/03/01/21-13-03-230208 host &env=Hopper-v3&lr=3e-4&sizes=[64, (1, 2)]&on=True", "2022/0[1-3]/*"]
    return check, [*map(str.encode, examples), b"atari/pong", b"nul.txt"]


def where_filters() -> tuple[Check, list[bytes]]:
    for seed, lr in enumerate([0.1, "1e-3", None]):
        with rla.start("task", {"seed": seed, "lr": lr, "net": {"sizes": [8, 8]}}, config={"LOG_USED": []}) as run:
            run.log({"eval/return": 1.5 * seed, "note": "text"})
    runs = list(rla.runs("runs"))

    def check(data: bytes) -> None:
        chosen = filters.select(runs, text := as_text(data))
        if text.strip() and text.count("(") + text.count("[") + text.lower().count("not") < 20:
            assert len(filters.select(runs, f"not ({text})")) == len(runs) - len(chosen)

    return check, [
        b"lr < 1e-3 and (seed in [0, 1] or not status == 'failed')",
        b'0 <= max(eval/return) < inf or `net.sizes` != [8, 8] and lr is not None or "t" in last(note)',
    ]


def check_columns(file: Path, must_agree: bool = True) -> None:
    """The fast reader of curves sees what the reader of whole rows sees."""
    keys = (rows.STEP, "loss")
    fast = [(step, y) for step, y in columns.read_columns(file, keys).T.tolist() if math.isfinite(y)]
    values = [(cells[rows.STEP], as_number(cells.get("loss"))) for cells in sources.read_rows(file)]
    slow = [(float(step), float(y)) for step, y in values if isinstance(y, int | float) and abs(y) < 1e308]
    assert [point for point in fast if abs(point[1]) < 1e308] == slow or not must_agree, (fast, slow)
    metrics_frame(file.parent, None)
    summary.summarise(file)


def sample_record() -> tuple[Path, list[bytes]]:
    """A record, and a line of each kind."""
    with rla.start("task", config={"LOG_USED": []}) as run:
        run.log({"loss": 0.5, "count": 3})
        rla.logger.logkvs({"loss": math.nan, "note": "NaN", "flag": True, "array": numpy.arange(4.0)}, exclude="csv")
        rla.logger.dump()
        run.log_image("frame", numpy.zeros((2, 2)))
    record = Path(run.log_dir, "metrics.jsonl")
    marker = rows.encode({rows.STEP: 0, rows.TIMESTAMP: 1.0}, {rows.RESUME_AFTER: 1}).line
    return record, [*record.read_bytes().splitlines(keepends=True), marker]


def check_record(record: Path, data: bytes) -> None:
    record.write_bytes(data)
    # The fast reader does not look at other keys, so it may keep a line that is damaged only there.
    check_columns(record, must_agree=all(map(rows.decode, history.lines(record))))
    for view in (CsvView(Path("view.csv")), JsonView(Path("view.json")), TensorBoardView(record.parent, None)):
        view.rebuild(record, len(data))
        view.close()
        view.path.unlink()


def record_bytes() -> tuple[Check, list[bytes]]:
    record, lines = sample_record()
    return functools.partial(check_record, record), [*lines, b"".join(lines), lines[0][:20] + lines[0]]


def record_values() -> tuple[Check, list[bytes]]:
    """Changed bytes seldom stay JSON. Here each pair of bytes picks a place in the rows and a value for it."""
    record, lines = sample_record()

    def check(data: bytes) -> None:
        parsed = [json.loads(line) for line in lines]
        for place, choice in zip(data[0:16:2], data[1:16:2], strict=False):
            places = [found for row in parsed for found in places_in(row)]
            holder, key = places[place % len(places)]
            holder[key] = json.loads(ODD_JSON[choice % len(ODD_JSON)])
        check_record(record, "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in parsed).encode())

    return check, [bytes(2), bytes(16)]


def places_in(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in value if isinstance(value, dict) else range(min(2, len(value))) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


def old_csv() -> tuple[Check, list[bytes]]:
    def check(data: bytes) -> None:
        Path("progress.csv").write_bytes(data)
        check_columns(Path("progress.csv"))

    return check, [b"loss,time-step,late\n0.5,1,\nnan,2,7\n-1e-3,3,tensor(0.5)\n", b'time-step;loss\r\n1;"0,5"\r\n']


def event_files() -> tuple[Check, list[bytes]]:
    """The input is read as a file, and as events that are framed here, since a mutation spoils a checksum."""

    def points_of(data: bytes) -> list[Any]:
        (path := Path("events.out.tfevents.1")).write_bytes(data)
        file = EventFile(path)
        with new_marks() as marks, contextlib.suppress(DamagedError):
            file.check(marks)
        return list(EventFolder([file], str, lambda text: None).points())

    def check(data: bytes) -> None:
        points_of(data)
        records = data.split(_BETWEEN_EVENTS)
        points = points_of(b"".join(map(events.framed, records)))
        # A field that no reader knows, put first, sends every event through protobuf.
        assert repr(points) == repr(points_of(b"".join(events.framed(b"\xf8\x7f\x00" + each) for each in records)))
        written = write_record(iter(points), Path())
        counts = collections.Counter(key for _, _, key, _ in points if key is not None)
        assert {key: facts["count"] for key, facts in written.summary.items()} == counts
        assert summary.summarise(Path(history.RECORD_FILE))["summary"] == written.summary

    examples = [events.Event(wall_time=1.7e9, step=step) for step in (0, 1, 300, 2**40, -1)]
    for event, value in zip(examples, (0.5, math.nan, "|param|value|\n|-|-|\n|a|[1]|", "text", 2), strict=True):
        events.add_value(event, "hyperparameters" if isinstance(value, str) else "loss", value)
    for step, number in enumerate([{"tensor_content": bytes(4)}, {"float_val": [2]}, {"dtype": 2, "double_val": [3]}]):
        plugin = {"plugin_data": {"plugin_name": "scalars"}}
        examples.append(events.Event(wall_time=1.7e9, step=step))
        examples[-1].summary.value.add(tag="tensor", tensor={"dtype": 1} | number, metadata=plugin)
    examples += [
        *events.opening_events({"lr": 0.1}, "run", 1.7e9)[::2],
        events.Event(step=2, session_log={"status": 1}),
    ]
    records = [event.SerializeToString() for event in examples]
    return check, [_BETWEEN_EVENTS.join(records), b"".join(map(events.framed, records))]


def old_pickles() -> tuple[Check, list[bytes]]:
    hyper_param = {"lr": numpy.float32(0.5), "path": PurePosixPath("a/b"), "sizes": {1, 2}, "act": lambda x: x}
    hyper_param |= {"args": argparse.Namespace(seed=1), "ordered": collections.OrderedDict(a=(1, None))}
    tester = argparse.Namespace(hyper_param=hyper_param, private_config={"password": "open-sesame"})
    sys.addaudithook(refuse_real_lookups)

    def check(data: bytes) -> None:
        (archive := Path("tester.pkl")).write_bytes(data)
        parameters._from_pickle(Path.cwd(), str(archive.absolute()))
        if cleaned := passwords.scrubbed(archive):
            safe_unpickle.state_of(cleaned, archive)

    return check, [dill.dumps(tester, protocol) for protocol in (0, 2, pickle.HIGHEST_PROTOCOL)]


def refuse_real_lookups(event: str, _: object) -> None:
    if event == "pickle.find_class":
        raise SystemExit("a pickle was allowed to name real code")


def ftp_listings() -> tuple[Check, list[bytes]]:
    def check(data: bytes) -> None:
        for parse in (ftp_listing.parse_mlsd, ftp_listing.parse_list):
            if parsed := parse(line := as_text(data)):
                assert parsed[0] in line and parsed[1].size >= 0

    return check, [
        b"type=file;size=1024;modify=20240229120000.5; run.json",
        b"-rw-r--r--+   1 some user  group  1024 Feb 29 12:00 a name",
        b"lrwxrwxrwx 1 0 0 4 Jan  1  2020 link -> target",
        b"02-29-24  12:00PM       <DIR>          log",
    ]


TARGETS: dict[str, Target] = {
    target.__name__: target
    for target in (
        run_names,
        where_filters,
        record_bytes,
        record_values,
        old_csv,
        event_files,
        old_pickles,
        ftp_listings,
    )
}
