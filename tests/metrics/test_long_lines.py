import io
import os
import random
import shutil

import pytest

import rla
from rla import logger
from rla.metrics import history, rows
from tests.support import QUIET, board, csv_rows, json_rows, steps_in_every_view, warnings_in

CAP = """
    import resource
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
"""
TRAIN = """
    with rla.start("task", config={"LOG_USED": ["csv", "json", "tensorboard"]}, resume="auto") as run:
        run.track()
        for step in run.steps(6, checkpoint_every=2):
            run.log({"reward": step})
            if step == 0:
                record = run.log_dir / "metrics.jsonl"
                os.truncate(record, record.stat().st_size + 2**30)
                with record.open("ab") as file:
                    file.write(b"\\n")
            if step == 2 and sys.argv[1:]:
                while not rla.runs("runs")[0].checkpoints():
                    time.sleep(0.05)
                os.kill(os.getpid(), signal.SIGKILL)
"""
LOOK = """
    from pathlib import Path
    from rla.analysis.live import GrowingColumns, GrowingSummary
    from rla.cli import main
    from rla.viewer import charts
    from rla.viewer.site import Site
    from rla.viewer.view import View

    (run,) = runs = rla.runs("runs")
    record = run.log_dir / "metrics.jsonl"
    assert list(run.metrics()["reward"]) == list(runs.curves("reward")["center"]) == [0, 1, 2]
    assert list(GrowingColumns(record, ("time-step", "reward")).read()[1]) == [0, 1, 2]
    assert GrowingSummary(record).read()["summary"]["reward"]["count"] == 3
    (line,) = charts.curves(Site(Path("runs").absolute()), View((("metric", "reward"),)))["lines"]
    assert list(line["center"]) == [0, 1, 2]
    for command in (["ls", "--show", "reward"], ["tail", "--metrics"]):
        main([*command, "--root", "runs"], standalone_mode=False)
"""


def test_a_line_of_a_gigabyte_is_skipped_within_a_gigabyte_of_memory(project):
    def warns_once(result):
        (warning,) = warnings_in(result.stderr)
        return "metrics.jsonl has a line of over 64 MB" in warning

    project.script(CAP + TRAIN).run("kill", status=-9)
    looked = project.script(CAP + LOOK).run()
    assert warns_once(looked) and "crashed" in looked.stdout and looked.stdout.split()[-2:] == ["2", "2"]
    # A resume parses the lines before its checkpoint only to rebuild a view.
    (project.only_run().log_dir / "progress.csv").unlink()
    assert warns_once(project.script(CAP + TRAIN).run())
    run = project.only_run()
    assert steps_in_every_view(run, "reward") == list(range(6))
    with rla.start("task", config=QUIET, fork=run.record_date) as fork:
        assert (fork.log_dir / "metrics.jsonl").stat().st_size < 2000
    assert steps_in_every_view(rla.runs("runs")[-1], "reward") == list(range(6))
    shutil.rmtree(project.root)


def test_any_file_gives_its_lines_with_a_stand_in_for_each_long_one(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "BLOCK_BYTES", 8)
    monkeypatch.setattr(history, "MAX_LINE_BYTES", 20)
    draw = random.Random(0)
    for number in range(300):
        data = b"\n".join(b"x" * draw.randrange(45) for _ in range(draw.randrange(6)))
        record = tmp_path / str(number)
        record.write_bytes(data)
        for end in (len(data) + 1, draw.randrange(len(data) + 1)):
            whole = data if end >= len(data) else data[: data.rfind(b"\n", 0, end) + 1]
            expected = [
                line if len(line) <= 20 else history.SKIPPED_LINE for line in io.BytesIO(whole) if line != b"\n"
            ]
            assert list(history.lines(record, 0, end)) == expected
        assert history.end_of_whole_lines(record) == data.rfind(b"\n") + 1


def test_a_row_too_long_for_a_line_is_shared_out_and_nothing_is_lost(project, capsys):
    texts = {f"text/{index}": "\0" * 100_000 for index in range(120)}
    with rla.start("task", config={"LOG_USED": ["json"]}) as run:
        logger.logkvs(texts, exclude="json")
        logger.logkv("reward", 1.5)
        logger.dump(7)
    assert os.path.getsize(run.log_dir / "metrics.jsonl") > rows.MAX_LINE_BYTES
    frame = project.only_run().metrics()
    assert set(frame["time-step"]) == {7} and {key: frame[key].dropna().item() for key in texts} == texts
    assert [list(row)[2:] for row in json_rows(run)] == [["reward"]] and not warnings_in(capsys.readouterr().err)


def test_what_no_line_can_hold_is_cut_with_a_warning(project, capsys, monkeypatch):
    for module in ("rows", "journal"):
        monkeypatch.setattr(f"rla.metrics.{module}.MAX_WRITTEN_BYTES", 5000)
    with rla.start("task", config=QUIET) as run:
        run.log({"k" * 6000: 2.0, "reward": 1.0})
        (run.log_dir / "attachments").write_text("in the way")
        logger.get_tbx_writer().add_text("note", "n" * 6000)
    assert max(map(len, history.lines(run.log_dir / "metrics.jsonl"))) <= 5000
    assert csv_rows(run)[0]["k" * 500] == "2.0" and steps_in_every_view(project.only_run(), "reward") == [0]
    first, second = warnings_in(capsys.readouterr().err)
    assert "cut short" in first and "is lost" in second


@pytest.mark.parametrize("walltime", [float("nan"), float("inf"), "noon"])
def test_no_wall_time_makes_a_line_that_readers_skip(walltime):
    with rla.start("task", config=QUIET) as run:
        logger.get_tbx_writer().add_scalar("a", 1.0, 3, walltime)
    assert [(point.step, point.value) for point in board(run).Scalars("a")] == [(3, 1.0)]
