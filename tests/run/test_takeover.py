import os
import signal
from datetime import datetime, timedelta

import pytest

import rla
from rla.errors import RunIsLiveError
from rla.store import liveness
from tests.run.training import train
from tests.support import edit_manifest, manifest, steps_in_every_view, wait_for_line


def heartbeat(seconds_ago):
    return (datetime.now().astimezone() - timedelta(seconds=seconds_ago)).isoformat()


def pretend_elsewhere(run, seconds_ago):
    edit_manifest(
        run, status="running", host="node7", process={"machine": "other", "pid": 1}, heartbeat=heartbeat(seconds_ago)
    )


@pytest.fixture
def quick_heartbeat(monkeypatch):
    monkeypatch.setattr(liveness, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(liveness, "STALE_SECONDS", 2.0)


def test_a_live_run_cannot_be_taken_over_even_when_frozen(project):
    process = project.script('print("date", rla.start("task").record_date, flush=True); time.sleep(99)').spawn()
    date = wait_for_line(process, "date").split()[1]
    process.send_signal(signal.SIGSTOP)
    edit_manifest(project.only_run(), heartbeat=heartbeat(9999))
    with pytest.raises(RunIsLiveError, match=f"process {process.pid}"):
        rla.start("task", resume=date)
    assert rla.start("task", resume="auto").record_date != date


def test_a_reused_process_id_is_not_the_run(project):
    run = train(stop_at=6)
    edit_manifest(run, status="running", process=manifest(run)["process"] | {"started": "1"})
    assert project.only_run().status == "crashed"


def test_of_many_processes_resuming_one_run_only_one_wins(project):
    date = train(stop_at=6).record_date
    result = project.script(f"""
        import multiprocessing
        context = multiprocessing.get_context("fork")
        barrier = context.Barrier(8)
        def resume():
            barrier.wait()
            try:
                rla.start("task", resume={date!r})
                os.write(1, b"won\\n")
            except rla.errors.RunIsLiveError:
                os.write(1, b"lost\\n")
            barrier.wait()
        for _ in range(5):
            workers = [context.Process(target=resume) for _ in range(8)]
            [worker.start() for worker in workers], [worker.join() for worker in workers]
    """).run()
    assert (result.stdout.count("won\n"), result.stdout.count("lost\n")) == (5, 35)
    assert manifest(project.only_run())["attempt"] == 6


def test_from_another_machine_the_heartbeat_gives_the_status(project):
    run = train(stop_at=6)
    for seconds_ago, status in [(5, "running"), (500, "crashed")]:
        pretend_elsewhere(run, seconds_ago)
        assert project.only_run().status == status


def test_a_job_requeued_at_once_on_another_machine_waits_and_resumes(quick_heartbeat, capsys):
    run = train(stop_at=6)
    pretend_elsewhere(run, seconds_ago=1)
    assert train().record_date == run.record_date
    assert "last written on node7" in capsys.readouterr().err


def test_a_heartbeat_that_moves_protects_a_run_on_another_machine(quick_heartbeat, monkeypatch):
    run = train(stop_at=6)
    pretend_elsewhere(run, seconds_ago=0)
    monkeypatch.setattr("time.sleep", lambda seconds: pretend_elsewhere(run, seconds_ago=-5))
    with pytest.raises(RunIsLiveError, match="node7"):
        rla.start("task", resume=run.record_date)


def test_a_writer_that_was_taken_for_dead_stops_writing(project, quick_heartbeat):
    process = project.script("""
        rla.store.liveness.HEARTBEAT_SECONDS = 0.05
        with rla.start("task", {"lr": 1}) as run:
            print("ready", flush=True)
            signal.raise_signal(signal.SIGSTOP)
            while "took over" not in (run.log_dir / "warn.txt").read_text():
                time.sleep(0.01)
            run.log({"loss": -1})
            run.checkpoint(wait=True)
    """).spawn()
    wait_for_line(process, "ready")
    os.waitpid(process.pid, os.WUNTRACED)
    pretend_elsewhere(project.only_run(), seconds_ago=999)
    train()
    process.send_signal(signal.SIGCONT)
    assert "another process has taken over" in process.communicate()[1]
    run = project.only_run()
    assert (run.status, run.checkpoints()) == ("finished", [9, 14, 19])
    assert steps_in_every_view(run, "loss") == list(range(20))
