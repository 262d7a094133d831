"""Kills and resumes runs, and compares their views with views that are rebuilt from the record.

The campaigns fork and kill, so a test calls them from a script. They return how often they met each case.
"""

import collections
import contextlib
import io
import itertools
import math
import os
import random
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import pytest

import rla
from rla import logger
from rla.analysis.tensorboard_events import write_events
from rla.metrics import events, history
from rla.metrics.views import csv_view, tensorboard_view
from rla.metrics.views.json_view import JsonView
from rla.stored.reading.summary import summarise
from tests.support import QUIET, files_under, manifest

PARAMS = {"lr": 0.5}
TABLES = {"progress.csv": csv_view.CsvView, "progress.json": JsonView}
KEYS = ["a", "b", 'quo"te', "com,ma", "line\r\nbreak", "=sum", "é", *(f"late/{number}" for number in range(20))]
VALUES = [1, -2.5, 1e-7, True, None, math.nan, math.inf, "7", "text", ',,\r\n"', "=1", [1, 2, 4]]


def event_files(log_dir):
    return sorted(Path(log_dir, "tb/events").glob("events.*"))


def events_in(log_dir, params):
    """The side files, and the events of the one event file. The opening events lose their times."""
    *older, newest = event_files(log_dir)
    assert not any(path.read_bytes() for path in older)
    stream, found = io.BytesIO(newest.read_bytes()), []
    while stream.tell() < newest.stat().st_size:
        data = events.read_framed(stream, sys.maxsize)
        assert data, "an event is torn"
        found.append(data)
    opened_at = events.Event.FromString(found[0]).wall_time
    opening = events.opening_events(params, Path(log_dir).name, opened_at)
    assert found[: len(opening)] == [event.SerializeToString() for event in opening]
    side_files = {name: data for name, data in files_under(newest.parent).items() if data and name != newest.name}
    return side_files, found[len(opening) :]


def assert_table_equals_a_rebuild(run, name):
    record = run.log_dir / history.RECORD_FILE
    with tempfile.TemporaryDirectory() as scratch:
        view = TABLES[name](Path(scratch, name))
        view.rebuild(record, record.stat().st_size)
        view.close()
        assert (run.log_dir / name).read_bytes() == view.path.read_bytes()


def assert_views_equal_a_rebuild(run):
    for name in TABLES:
        assert_table_equals_a_rebuild(run, name)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, run.log_dir.name)
        write_events(run, run.log_dir / history.RECORD_FILE, folder)
        assert events_in(run.log_dir, run.params) == events_in(folder, run.params)
    assert not list(run.log_dir.rglob("*.rla-tmp"))


def assert_summary_equals_a_rebuild(run):
    assert manifest(run)["summary"] == summarise(run.log_dir / history.RECORD_FILE)["summary"]


@contextlib.contextmanager
def noting_rebuilds():
    """Yields a list that gains an entry whenever rows are read from the start of the record."""
    rebuilds, current_rows = [], history.current_rows

    def noted(record, end=sys.maxsize, on_read=None):
        if end:
            rebuilds.append(end)
        return current_rows(record, end, on_read)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history, "current_rows", noted)
        yield rebuilds


def is_killed(work, *arguments):
    """Does the work in a child process."""
    if not (child := os.fork()):
        try:
            work(*arguments)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL), arguments
    return bool(status)


def start(root):
    run = rla.start("task", PARAMS, root=root, resume="auto", config=QUIET, keep=0)
    run.track()
    return run


def log_anything(run, draw, known_keys):
    keys = draw.sample(KEYS[:known_keys], draw.randint(1, 3))
    kind = draw.random()
    if kind < 0.45:
        run.log({key: draw.random() for key in keys})
    elif kind < 0.8:
        run.log({key: draw.choice(VALUES) for key in keys})
    elif kind < 0.88:
        for key in keys:
            logger.record(key, draw.random(), exclude=draw.choice(["csv", "json", "tensorboard"]))
        logger.dump()
    elif kind < 0.92:
        logger.get_tbx_writer().add_text(keys[0], "x" * draw.choice([1, 3000]))
    elif kind < 0.96:
        logger.get_tbx_writer().add_hparams({"size": draw.random()}, {"score": 1})
    else:
        logger.get_tbx_writer().add_embedding(np.full((2, 2), draw.random()))


def random_attempt(root, seed, may_rebuild, is_last):
    draw = random.Random(seed)
    tensorboard_view._MAX_COPIED_BYTES = draw.choice([0, 1 << 20])
    csv_view._ALLOWANCE_BYTES = draw.choice([0, 1 << 20])
    csv_view._BLOCK_BYTES = draw.choice([16, 1 << 20])
    with noting_rebuilds() as rebuilds:
        run = start(root)
        summary_at_start = manifest(run)["summary"]
        for _ in range(draw.randrange(3) if run.resumed_from is not None else 0):
            log_anything(run, draw, len(KEYS))
        steps = iter(run.steps(1000))
        step = next(steps)
    if run.resumed_from is not None:
        assert may_rebuild or not rebuilds
        assert_views_equal_a_rebuild(run)
        assert summary_at_start == summarise(run.log_dir / history.RECORD_FILE)["summary"]
    for _ in range(draw.randrange(3, 12)):
        for _ in range(draw.randrange(4)):
            log_anything(run, draw, known_keys=3 + step // 2)
            if draw.random() < 0.2:
                run.checkpoint(wait=True)
        step = next(steps)
    if not is_last:
        signal.raise_signal(signal.SIGKILL)
    run.finish()


def harm_a_file(run, draw):
    record = run.log_dir / history.RECORD_FILE
    views = [*run.log_dir.glob("progress.*"), event_files(run.log_dir)[-1]]
    path = draw.choice([*views, record])
    data = path.read_bytes()
    place = draw.randrange(len(data) + 1)
    # Not just any byte of the record: a side file is known by its name and size, even to a rebuild.
    edited = data.replace(b'"a"', b'"A"', 1) if path == record else data[:place] + b"9" + data[place + 1 :]
    changed = [data[:place], edited, data + b'torn,"', data.replace(b"\n", b"\r\n")]
    if path != record and draw.random() < 0.2:
        path.unlink()
    else:
        path.write_bytes(draw.choice(changed))


def random_runs(seeds):
    met = collections.Counter()
    for seed in seeds:
        draw, root = random.Random(seed), f"runs-{seed}"
        is_killed(random_attempt, root, f"{seed}", True, False)
        was_harmed = False
        for attempt in range(5):
            (run,) = rla.runs(root)
            case = draw.choice(["as left", "as left", "harmed", "older checkpoint"])
            if case == "harmed":
                harm_a_file(run, draw)
            elif case == "older checkpoint" and run.checkpoints():
                (run.checkpoint_dir / f"checkpoint-{run.checkpoints()[-1]}.rla.state").write_bytes(b"damaged")
            met[case] += 1
            # Harm can outlast a resume: an older checkpoint still knows the record as it was before.
            was_harmed = was_harmed or case == "harmed"
            is_killed(random_attempt, root, f"{seed}.{attempt}", was_harmed, attempt == 4)
        (run,) = rla.runs(root)
        assert_views_equal_a_rebuild(run)
        assert_summary_equals_a_rebuild(run)
    return met


def train_with_late_things(root, last_step):
    """The steps after the checkpoint bring a column, and files beside the events."""
    run = start(root)
    run.log({"set_up": 1})
    for step in run.steps(6):
        run.log({"a": step})
        if step == 2:
            run.checkpoint(wait=True)
        if step == 4 and run.resumed_from is None:
            run.log({"late": 1})
        if step in (1, 4):
            logger.get_tbx_writer().add_embedding(np.full((2, 2), random.Random().random()))
        if step == last_step:
            signal.raise_signal(signal.SIGKILL)
    run.finish()


def resume_until(countdown, root):
    """Is killed before the file operation of that number on a view, if it makes so many on its way to the loop."""

    def audit(event, arguments):
        nonlocal countdown
        opens_to_write = event == "open" and arguments[2] & os.O_WRONLY
        is_change = opens_to_write or event in ("os.truncate", "os.link", "os.rename", "os.remove")
        if is_change and any(part in str(arguments[:2]) for part in ("progress.", "tb/events")):
            countdown -= 1
            if countdown == -1:
                Path("killed_at").write_text(event)
                signal.raise_signal(signal.SIGKILL)

    sys.addaudithook(audit)
    run = start(root)
    run.log({"set_up": 1})
    next(iter(run.steps(6)))


def kills_within_a_cut(copied_bytes):
    tensorboard_view._MAX_COPIED_BYTES = copied_bytes
    met = collections.Counter()
    for countdown in itertools.count():
        root = f"runs-{countdown}"
        assert is_killed(train_with_late_things, root, 5)
        (run,) = rla.runs(root)
        names = set(event_files(run.log_dir))
        if not is_killed(resume_until, countdown, root):
            break
        met[Path("killed_at").read_text()] += 1
        assert not is_killed(train_with_late_things, root, None)
        assert_views_equal_a_rebuild(run)
        assert_summary_equals_a_rebuild(run)
        assert list(run.metrics("a")["a"]) == list(range(6))
        # Sync carries no deletion, so a name that went would keep its superseded events on a remote.
        assert names <= set(event_files(run.log_dir))
    return met
