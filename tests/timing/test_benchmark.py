import argparse
import contextlib
import errno
import json
import threading
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.benchmark import Experiment, MultiStageChrono, files, make_report
from rla.cli import main
from rla.errors import ConfigError
from rla.store import reader
from rla.store.lock import locked
from rla.text import redaction
from tests.support import PASSWORD, strict_json, warnings_in


def chrono_of(clock, *seconds, name="model"):
    chrono = MultiStageChrono(name, skip_obs=0)
    for each in seconds:
        with chrono.time("train"):
            clock.wait(each)
    return chrono


def merged(*arguments, status=0):
    result = CliRunner().invoke(main, ["report", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1), st.integers(0, 4))
def test_exactly_the_warm_up_and_the_failures_are_dropped(clock, blocks, skip):
    chrono, completed = MultiStageChrono(skip_obs=skip), []
    for seconds, fails in blocks:
        with contextlib.suppress(ZeroDivisionError), chrono.time("train") as timer:
            clock.wait(seconds), 1 / (not fails), completed.append(seconds)
        kept = completed[skip:]
        assert (timer.val, timer.avg) == (completed[-1] if completed else 0, sum(kept) / len(kept) if kept else 0)
    assert chrono.to_dict()["train"]["count"] == len(kept)


def test_sync_runs_at_both_ends_and_stages_become_a_dict(clock):
    queue, base = [100], {"kept": 1}
    chrono = MultiStageChrono("model", 1, sync=lambda: (clock.wait(sum(queue)), queue.clear()))
    for seconds in (9, 2, 4):
        with chrono.time("train"):
            queue.append(seconds)
        queue.append(100)
    stage = {"avg": 3, "min": 2, "max": 4, "sd": 1, "count": 2, "unit": "s"}
    assert chrono.to_dict(base) == {"kept": 1, "name": "model", "train": stage} and base == {"kept": 1}
    with pytest.raises(ConfigError, match="0 or more"):
        MultiStageChrono(skip_obs=-1)


def test_an_experiment_reports_to_its_file_the_run_and_a_remote_logger(clock, project, monkeypatch, capsys):
    class Remote:
        def log_parameters(self, parameters):
            seen.update(parameters)

        def log_metric(self, name, value):
            seen[name] = value
            raise ConnectionError

    seen, run = {}, rla.start("task")
    monkeypatch.setenv("REPORT_PATH", "out/base")
    experiment, parser = Experiment(project.write("net.py", "pass"), 1, Remote()), argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=8), parser.set_defaults(repeat=3)
    experiment.get_arguments(parser, ["--number", "5", "--jr_id", "../1"])
    for epoch, seconds in enumerate([9, 1, 4]):
        with experiment.chrono().time("train") as timer:
            clock.wait(seconds)
        experiment.show_eta(epoch, timer, "note")
    for index in range(120):
        experiment.log_batch_loss(torch.tensor(float(index), requires_grad=True))
        experiment.log_epoch_loss(index), experiment.log_metric("accuracy", index or float("nan"))
    report = experiment.report()
    run.finish()
    assert strict_json(Path("out/base_.._1.json").read_bytes()) == [report]
    assert report["train_item"] == {"avg": 16, "min": 10, "max": 40, "range": 30, "unit": "items/sec"}
    assert report["batch_loss"] == [*range(20, 120)]
    assert report["epoch_loss"] == report["metrics"]["accuracy"] == [*range(110, 120)]
    assert (report["name"], report["batch_size"], report["train"]["count"]) == ("net.py", 8, 2)
    assert len(report["version"]) == 64 and experiment.get_device() == torch.device("cpu")
    assert (seen["number"], seen["accuracy"], seen["benchmark/train_item/avg"]) == (5, 119, 16)
    assert list(project.only_run().metrics("batch_loss")["batch_loss"]) == [*range(120)]
    out, err = capsys.readouterr()
    assert "[1/3] | 9.000 s | ETA 0:00:18 | note\n[2/3] | 1.000 s | ETA 0:00:01" in out and '"train_item"' in out
    assert len(warnings_in(err)) == 1


def test_the_id_follows_the_workload_alone(clock):
    def identify(**args):
        return make_report(chrono_of(clock, 1), args)["unique_id"]

    plain = identify(lr=1, size=2, act=lambda: 0)
    assert plain == identify(act=lambda: 0, size=2, lr=1, report="a", jr_id=3, vcd=1) != identify(lr=1, size=3)


def test_strange_reports_stay_valid_json(clock, capsys):
    redaction.keep_secret(PASSWORD)
    args = {"report": "r", "train": True, "name": "x", "key": PASSWORD, "lr": float("inf")}
    Path("r_0.json").write_text('[{"cut": ')
    make_report(chrono_of(clock, 1), args, batch_loss=[float("nan")])
    with (warming := MultiStageChrono()).time("train"):
        pass
    make_report(warming, args)
    first, second = strict_json(Path("r_0.json").read_bytes())
    assert (first["arg_train"], first["arg_name"], first["key"], first["train"]["avg"]) == (True, "x", "********", 1)
    assert "train_item" not in second and Path("r_0.json.damaged-1").read_text() == '[{"cut": '
    make_report(warming, {"report": "r_0.json/below"})
    err = capsys.readouterr().err
    assert "starts afresh" in err and "Lower skip_obs" in err and "cannot write the report" in err


def test_benchmarks_that_end_together_lose_no_report():
    path = Path("r_0.json")
    threads = [threading.Thread(target=files.add_report, args=(path, {"n": n}, print)) for n in range(8)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert sorted(report["n"] for report in strict_json(path.read_bytes())) == [*range(8)]
    assert list(Path().glob("[!.]*")) == [path]


@pytest.mark.parametrize("obstacle", ["a holder that never lets go", "no locks", "a failing disk"])
def test_a_report_that_cannot_be_added_gets_a_file_of_its_own(obstacle, clock, monkeypatch, capsys):
    def fail(*arguments):
        raise OSError(errno.ENOLCK if obstacle == "no locks" else errno.EIO, "failed")

    make_report(chrono_of(clock, 1), {"report": "out/r", "batch_size": 10})
    before = Path("out/r_0.json").read_bytes()
    with monkeypatch.context() as patch, contextlib.ExitStack() as stack:
        patch.setattr(files, "MAX_WAIT_SECONDS", 0)
        if obstacle == "no locks":
            patch.setattr("fcntl.flock", fail)
        elif obstacle == "a failing disk":
            patch.setattr(reader, "read_bytes", lambda path, limit: reader.retried(path, fail))
        else:
            stack.enter_context(locked(Path("out/.r_0.json.lock"), 1))
        make_report(chrono_of(clock, 0.5), {"report": "out/r", "batch_size": 10})
    assert Path("out/r_0.json").read_bytes() == before
    assert "this report is in r_0-" in capsys.readouterr().err
    assert [result["total"] for result in strict_json(merged("out", "--json"))] == [15]


@pytest.fixture
def reports(clock):
    for device, seconds, size in [(2, 1, 10), (2, 0.5, 10), (10, 2, 10), (2, 1, 2000)]:
        make_report(chrono_of(clock, seconds), {"report": "out/r", "jr_id": device, "batch_size": size})
    return Path("out/r_2.json")


def test_reports_merge_into_one_table(reports):
    header, _, *rows = (line.split() for line in merged("out", str(reports)).splitlines())
    assert [name.rpartition(":")[2] for name in header] == ["items/sec", "workload", "2", "10", "mean", "total"]
    assert sorted(row[2:] for row in rows) == [["15", "5", "10", "20"], ["2,000.0", "-", "2,000.0", "2,000.0"]]
    assert sorted(result["total"] for result in strict_json(merged("out", "--json"))) == [20, 2000]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_saved_on_windows_reads_the_same(reports, encoding):
    clean = merged("out")
    reports.write_bytes((reports.read_text().replace("\n", "\r\n") + "\x1a").encode(encoding))
    assert merged("out") == clean


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda report: "[" * 100_000, "Cannot read the report"),
        (lambda report: "[]", "hold no report"),
        (lambda report: "3", "not hold a JSON array"),
        (lambda report: "[{}]", "report 1 lacks name"),
        (lambda report: json.dumps([report | {"format_version": 9}]), "Upgrade rla"),
        (lambda report: json.dumps([report | {"train_item": {"avg": "1,5"}}]), "must be a plain number"),
    ],
)
def test_a_bad_report_is_named(reports, change, message):
    reports.write_text(change(json.loads(reports.read_text())[0]))
    assert message in merged(str(reports), status=1)
