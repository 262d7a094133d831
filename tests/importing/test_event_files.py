"""Event files that are torn, damaged or odd."""

import math
import random
from pathlib import Path

import pytest

from rla.errors import DamagedError
from rla.importing import event_blocks
from rla.importing.event_files import EventFile, EventFolder
from rla.importing.marks import new_marks
from rla.metrics import events
from tests.analysis.building import cli
from tests.importing.sources import START, by_name, curves, framed, restart, scalar, write_events, write_losses


def read(*paths):
    """The points, and the faults."""
    files, faults = list(map(EventFile, paths)), []
    for file in files:
        with new_marks() as marks:
            try:
                file.check(marks)
            except DamagedError as error:
                faults.append(error)
    return list(EventFolder(files, str, faults.append).points()), faults


def test_a_file_is_read_up_to_any_tear_or_changed_byte(monkeypatch):
    monkeypatch.setattr(event_blocks, "BLOCK_BYTES", 100)
    content = [scalar("loss" * (1 + 30 * (step == 2)), step, step) for step in range(5)]
    whole, path = framed(content), Path("events")
    ends = [len(framed(content[:count])) for count in range(1, 6)]
    for at in range(len(whole)):
        before = [step for step, end in enumerate(ends) if end <= at]
        path.write_bytes(whole[:at])
        points, faults = read(path)
        assert [point[0] for point in points] == before
        assert list(map(type, faults)) == ([] if at in (0, *ends) else [event_blocks.TornError])
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        points, faults = read(path)
        assert [point[0] for point in points] == before and list(map(type, faults)) == [DamagedError]


def random_event(draw):
    step = draw.choice([0, 1, 127, 128, draw.randrange(50), 2 ** draw.randrange(63), 2**63 - 1, -draw.randrange(9)])
    if draw.random() < 0.03:
        return restart(step)
    event = events.Event(step=step, wall_time=draw.choice([0, START + draw.random(), START]))
    for _ in range(draw.choice([0, 1, 1, 1, 1, 3])):
        tag = draw.choice(["a", "scalars", "é" * 70, "x" * 600, "\x3a\x02\x08\x01"])
        number = draw.choice([0, 1.5, draw.gauss(0, 9), math.nan, -math.inf])
        if draw.random() < 0.6:
            event.summary.value.add(tag=tag, simple_value=number)
        else:
            value = event.summary.value.add(tag=tag, metadata={"plugin_data": {"plugin_name": "scalars"}})
            value.tensor.dtype = 1
            value.tensor.float_val.append(number)
    return event


@pytest.mark.parametrize("seed", range(4))
def test_random_events_are_read_as_protobuf_reads_them(monkeypatch, seed):
    draw = random.Random(seed)
    for _ in range(15):
        monkeypatch.setattr(event_blocks, "BLOCK_BYTES", draw.choice([40, 700, 1 << 16]))
        files = [[random_event(draw) for _ in range(draw.randrange(40))] for _ in range(3)]
        expected = []
        for event in (event for content in files for event in content):
            if event.HasField("session_log"):
                expected = [point for point in expected if point[0] < event.step]
            for value in event.summary.value:
                number = value.tensor.float_val[0] if value.HasField("tensor") else value.simple_value
                expected.append((event.step, event.wall_time, value.tag, number))
        points, faults = read(*(write_events("logs", content, number) for number, content in enumerate(files)))
        assert repr(points) == repr(expected) and not faults


@pytest.mark.parametrize("seed", range(4))
def test_mutated_events_with_sound_checksums_are_read_alike_by_both_ways(seed):
    draw, path = random.Random(seed), Path("events")
    records = []
    for _ in range(800):
        data = bytearray(random_event(draw).SerializeToString())
        for _ in range(draw.randrange(3)):
            at = draw.randrange(len(data) + 1)
            data[at : at + draw.randrange(3)] = draw.randbytes(draw.randrange(3))
        records += [bytes(data)] * (b"\x3a" not in data)
    path.write_bytes(b"".join(map(events.framed, records)))
    points, faults = read(path)
    # An unknown field in front leaves every event to protobuf.
    path.write_bytes(b"".join(events.framed(b"\xf8\x7f\x00" + data) for data in records))
    assert len(points) > 100 and faults and repr(points) == repr(read(path)[0])


def test_tensors_are_scalars_from_the_value_on_that_names_the_plugin():
    content = [events.Event(wall_time=START, step=step) for step in range(3)]
    for event, plugin in zip(content, ("", "scalars", ""), strict=True):
        metadata = {"plugin_data": {"plugin_name": plugin}} if plugin else None
        event.summary.value.add(tag="y", tensor={"dtype": 1, "float_val": [7]}, metadata=metadata)
    assert [key for _, _, key, _ in read(write_events("logs", content))[0]] == [None, "y", "y"]


def test_values_of_a_step_share_a_row_and_keep_their_order(project):
    content = [scalar(tag, step, step) for tag in ("a", "timestamp") for step in range(3)]
    content += [scalar("a", 2, 7), scalar("a", 1, 8), scalar("epoch/score", 0, 9, start=START + 3600)]
    write_events("logs", content)
    cli("import", "logs")
    rows = project.only_run().metrics().drop(columns="timestamp")
    assert [row.dropna().to_dict() for _, row in rows.iterrows()] == [
        *({"time-step": step, "a": step, "user/timestamp": step} for step in range(3)),
        *({"time-step": 2, "a": 7}, {"time-step": 1, "a": 8}, {"time-step": 0, "epoch/score": 9}),
    ]


def test_tags_and_values_that_look_like_json_or_like_records_stay_as_they_are(project):
    inner = framed([scalar("inner", 1, 1)] * 3).decode("latin-1")
    for number, tag in enumerate(["a},{b", 'a":"b', "a:null", inner, "plain"]):
        write_events(f"logs/{number}", [scalar(tag, step, -math.inf if tag == "plain" else 2) for step in range(3)])
    image = scalar("plain", 3, 4)
    image.summary.value.add(tag="image").image.encoded_image_string = inner.encode("latin-1")
    write_events("logs/4", [image, scalar("plain", 4, 5)], 1)
    cli("import", "logs")
    assert [curves(run) for _, run in sorted(by_name().items())] == [
        *({tag: [(0, 2), (1, 2), (2, 2)]} for tag in ["a},{b", 'a":"b', "a:null", inner]),
        {"plain": [(0, -math.inf), (1, -math.inf), (2, -math.inf), (3, 4), (4, 5)]},
    ]


def test_a_long_file_loses_nothing_between_batches(project):
    write_events("logs", [scalar(tag, step, step) for step in range(8000) for tag in "abc"])
    cli("import", "logs")
    assert curves(project.only_run()) == {tag: [(step, step) for step in range(8000)] for tag in "abc"}
    assert len(project.only_run().metrics()) == 8000


def test_bad_files_are_named_and_the_others_go_on(project):
    good, torn, damaged = (write_losses(f"logs/{n}", range(4), START + ord(n)) for n in "gtd")
    torn.write_bytes(torn.read_bytes()[:-3])
    assert "ends within an event" in cli("import", torn.parent).stderr
    damaged.write_bytes(damaged.read_bytes()[:-5] + b"12345")
    project.write("logs/g/events.out.tfevents.9.junk", b"\x80\x04cos\nsystem\n(S'touch ran'\ntR.")
    project.write("logs/g/config.yml", "act: !!python/object/apply:os.system ['touch ran']\nlr: 1e-3")
    project.write("logs/g/params.json", "{")
    project.write("logs/table/progress.csv", "a,b\n1,2\n")
    Path("logs/g/0.monitor.csv").symlink_to("gone")
    Path("logs/g/up").symlink_to("..")

    result = cli("import", "logs", "missing", status=1)
    for text in (
        f"{damaged} is damaged: a checksum is wrong",
        "9.junk is not an event file",
        "params.json, line 1",
        "progress.csv has no 'time-step' column",
        "0.monitor.csv: No such file",
        "missing: No such file",
    ):
        assert text in result.stderr
    assert {name: len(curves(run)["loss"]) for name, run in by_name().items()} == {"g": 4, "t": 3, "d": 3}
    assert by_name()["g"].params["lr"] == 0.001 and not Path("ran").exists() and str(good) not in result.stderr
