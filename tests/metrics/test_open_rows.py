import os
import shutil
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.analysis.aggregating.series import read_one
from tests.analysis.building import cli
from tests.support import QUIET, board, csv_rows, history, json_rows, steps_in_every_view, warnings_in


def rows_of(run):
    return [{key: value for key, value in row.items() if value == value} for row in history(run).to_dict("records")]


def test_scalars_of_one_step_share_a_row_and_a_repeated_tag_keeps_both(project):
    with rla.start("task", config=QUIET) as run:
        writer = run.summary_writer()
        writer.add_scalar("a", 0.1, 5)
        writer.add_histogram("weights", [1, 2], 5)
        rla.logger.get_tbx_writer().add_scalars("b", {"x": 2}, 5)
        writer.add_scalar("a", 3, 5, walltime=1234.5)
        writer.add_scalar("timestamp", 4, 6)
        assert run.step == 0
    stored = project.only_run()
    expected = [{"time-step": 5, "a": 0.1, "b/x": 2}, {"time-step": 5, "a": 3}, {"time-step": 6, "user/timestamp": 4}]
    assert rows_of(stored) == expected and len(csv_rows(stored)) == 3
    assert json_rows(stored)[1]["timestamp"] == 1234.5
    assert steps_in_every_view(stored, "a") == [5, 5] and steps_in_every_view(stored, "b/x") == [5]
    assert not (stored.log_dir / "open_rows.jsonl").stat().st_size


def test_rows_that_are_written_together_keep_their_own_times_and_types(project):
    with rla.start("task", config=QUIET) as run:
        writer = run.summary_writer()
        for step in range(3000):
            writer.add_scalar("a", 2**60 + step if step % 100 < 50 else step / 4, step, walltime=1000.0 + step)
    stored = project.only_run()
    assert [row["a"] for row in json_rows(stored)] == [2**60 + n if n % 100 < 50 else n / 4 for n in range(3000)]
    assert [point.wall_time - 1000 for point in board(stored).Scalars("a")] == steps_in_every_view(stored, "a")


CALLS = st.lists(
    st.tuples(st.sampled_from(["a", "b", "c", "flush", "log", "text", "beat"]), st.integers(0, 2)), max_size=40
)


@given(CALLS, st.sampled_from([None, 1000.0]))
def test_the_files_at_any_moment_read_as_they_do_at_the_end(tmp_path_factory, calls, walltime):
    folder = tmp_path_factory.mktemp("rows")
    with rla.start("task", root=folder / "live", config={"LOG_USED": ["csv"], "CAPTURE_OUTPUT": False}) as run:
        writer = run.summary_writer()
        for number, (call, step) in enumerate(calls):
            if call == "flush":
                writer.flush()
            elif call == "log":
                run.log({"a": number}, step)
            elif call == "text":
                writer.add_text("text", "words", step, walltime)
            elif call == "beat":
                run._open.folder.flush()
            else:
                writer.add_scalar(call, number, step, walltime)
        shutil.copytree(folder / "live/log", folder / "copy/log")
    (ended,), (copied,) = rla.runs(folder / "live"), rla.runs(folder / "copy")
    assert rows_of(copied) == rows_of(ended)
    values = sorted(value for row in rows_of(ended) for key, value in row.items() if key != "time-step")
    assert values == [number for number, (call, _) in enumerate(calls) if call in ("a", "b", "c", "log")]


def test_a_kill_loses_no_scalar_and_a_repair_completes_the_views(project):
    project.script("""
        writer = rla.start("task", config={"LOG_USED": ["csv", "json", "tensorboard"]}).summary_writer()
        for step in range(5000):
            writer.add_scalar("a", step, step)
            writer.add_scalar("b", -step, step)
        os.kill(os.getpid(), signal.SIGKILL)
    """).run(status=-signal.SIGKILL)
    stored = project.only_run()
    assert rows_of(stored) == [{"time-step": step, "a": step, "b": -step} for step in range(5000)]
    assert (stored.step, stored.summary["b"]["last"]) == (4999, -4999)
    assert read_one(stored, "a", "time-step")[0][1].tolist() == list(range(5000))
    cli("repair", "latest", "--yes")
    assert steps_in_every_view(project.only_run(), "b") == list(range(5000))


@pytest.mark.parametrize("loop", ["run.steps(10, checkpoint_every=3)", "range(run.step, 10)"])
def test_a_resume_gives_the_rows_of_an_uninterrupted_run(project, loop):
    project.script(f"""
        with rla.start("task", root=sys.argv[1], resume="auto") as run:
            state = {{"sum": 0}}
            run.track(state=state)
            writer = run.summary_writer()
            for step in {loop}:
                state["sum"] += step
                writer.add_scalar("sum", state["sum"], step)
                if "range" in "{loop}" and step % 3 == 2:
                    run.step = step
                    run.checkpoint(wait=True)
                writer.add_scalar("late", step, step)
                if sys.argv[2:] == [str(step)]:
                    time.sleep(0.2)
                    os.kill(os.getpid(), signal.SIGKILL)
    """)
    project.run("straight")
    project.run("runs", 5, status=-signal.SIGKILL)
    assert not warnings_in(project.run("runs").stderr)
    assert rows_of(project.only_run()) == rows_of(rla.runs("straight")[0])
    assert steps_in_every_view(project.only_run(), "late") == list(range(10))


def test_a_forked_child_neither_repeats_nor_harms_the_open_row(project):
    with rla.start("task", config=QUIET) as run:
        writer = run.summary_writer()
        writer.add_scalar("parent", 1, 0)
        if not (child := os.fork()):
            writer.add_scalar("child", 2, 0)
            os._exit(0)
        os.waitpid(child, 0)
        writer.add_scalar("again", 3, 0)
    assert rows_of(project.only_run()) == [{"time-step": 0, "child": 2}, {"time-step": 0, "parent": 1, "again": 3}]


def test_the_writer_of_a_batch_writes_to_each_run(project):
    with rla.start_many("task", over={"seed": [0, 1]}, config=QUIET):
        rla.logger.get_tbx_writer().add_scalar("a", 1.0, 7)
        assert [rows_of(run) for run in rla.runs(project.root)] == [[{"time-step": 7, "a": 1}]] * 2


@pytest.mark.parametrize(
    ("calls", "is_mixed"),
    [
        ([("writer", 100), ("log", 1), ("writer", 200), ("log", 2)], True),
        ([("log", 100), ("writer", 1)], True),
        ([("series", 100), ("writer", 1)], True),
        ([("log", 1), ("writer", 1), ("log", 2), ("writer", 2)], False),
        ([("writer", 1), ("writer", 2), ("log", 2), ("writer", 3)], False),
        ([("log", 9), ("writer", 9), ("log", 0), ("writer", 0)], False),
        ([("writer", 9), ("writer", 0), ("log", 0)], False),
    ],
)
def test_a_key_that_gets_two_counts_of_steps_is_warned_of(project, capfd, calls, is_mixed):
    with rla.start("task", config=QUIET) as run:
        writer = run.summary_writer()
        for call, step in calls:
            if call == "writer":
                writer.add_scalar("loss", 1.0, step)
                writer.add_scalar("of the writer", 1.0, step + 1000)
            elif call == "log":
                run.log({"loss": 2.0, "of the run": 2.0}, step)
            else:
                run.log_series({"loss": [2.0] * step}, range(step))
    warnings = warnings_in(capfd.readouterr().err)
    assert ["the curve of 'loss' mixes two counts of steps" in line for line in warnings] == [True] * is_mixed


# As the format's page describes it. Killed runs hold such files for good, so these bytes are never to change.
STORED = b"""{"time-step":0,"timestamp":1.5,"a":0,"$rla":{"record_bytes":0}}
{"time-step":1,"timestamp":2.5,"a":1,"$rla":{"record_bytes":38}}
{"time-step":2,"timestamp":3.5,"a":2}
{"time-step":2,"timestamp":3.5,"b":3}
{"time-step":2,"timestamp":3.5,"b":4,"$rla":{"replaces":true}}
{"time-step":2,"timestamp":3.5,"a":"Infinity"}
{"time-step":3,"timest"""


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_stored_file_of_open_rows_is_read_up_to_its_tear(project, newline):
    rla.start("task").finish()
    log_dir = project.only_run().log_dir
    record = b'{"time-step":0,"timestamp":1.5,"a":0}\n{"time-step":1,"timestamp":2.5,"a":1}\n'
    (log_dir / "metrics.jsonl").write_bytes(record.replace(b"\n", newline))
    (log_dir / "open_rows.jsonl").write_bytes(STORED.replace(b"\n", newline))
    values = [list(row.values()) for row in rows_of(project.only_run())]
    assert values == [[0, 0], [1, 1], [2, 2, 4], [2, float("inf")]]
