import contextlib
import itertools
import random

import numpy as np
import psutil
import pytest

import rla
from rla.config import load_config
from rla.errors import SyncError
from rla.sync import worker
from rla.sync.remote import remote_of
from rla.sync.transports import connect
from tests.run.training import train
from tests.support import files_under, wait_for_line, wait_until, warnings_in

SIZE = 24 << 20
LARGE = random.Random(0).randbytes(SIZE)


@pytest.mark.parametrize("remote", ["sftp", "vsftpd"], indirect=True)
@pytest.mark.parametrize(
    ("command", "what"),
    [("push", "log"), ("pull", "result"), *itertools.product(["push", "pull"], ["checkpoint", "pack"])],
)
def test_a_stalled_transfer_ends_at_a_deadline_and_the_next_pass_resumes_it(remote, command, what):
    with rla.start("task", incremental=what == "pack") as run:
        if what in ("checkpoint", "pack"):
            run.track(data=np.frombuffer(LARGE, np.uint8).copy()), run.checkpoint()
        else:
            ((run.log_dir if what == "log" else run.results_dir) / "large.txt").write_bytes(LARGE)
    root = "runs" if command == "push" else "copy"
    if command == "pull":
        remote.rla("push")
    proxy = remote.behind_proxy()
    proxy.stall_after = SIZE * 0.6
    remote.configure(timeout_seconds=3)
    assert "127.0.0.1" in remote.rla(command, "--root", root, status=1)
    assert proxy.has_stalled.is_set()
    arrived = files_under(remote.root if command == "push" else root)
    assert not [name for name in arrived if "/checkpoint-0" in name and "/.staging" not in name]
    assert (what == "log") == any(name.endswith("large.txt") for name in arrived)

    proxy.cut()
    proxy.bytes = 0
    remote.configure(timeout_seconds=60)
    remote.rla(command, "--root", root)
    assert proxy.bytes < SIZE * 0.6
    remote.assert_mirrors(root)


@pytest.mark.parametrize("remote", ["sftp", "pyftpdlib"], indirect=True)
def test_training_goes_on_while_the_server_stalls_dies_and_returns(remote, project):
    proxy = remote.behind_proxy()
    proxy.stall_after = SIZE // 2
    remote.configure(send=True, interval_seconds=0.1, timeout_seconds=300)
    process = project.script(f"""
        with rla.start("task", config="rla_config.yaml") as run:
            run.track(data=bytearray(os.urandom({SIZE}))), run.checkpoint(wait=True)
            while sys.stdin.readline():
                for _ in range(1000):
                    run.log({{"a": 1.0}})
                print("trained", flush=True)
        assert "paramiko" not in sys.modules
    """).spawn(stdin=-1)

    def train_a_while():
        process.stdin.write("\n"), process.stdin.flush()
        wait_for_line(process, "trained")

    assert proxy.has_stalled.wait(60)
    train_a_while()
    remote.server.__exit__(), proxy.cut()
    assert "Training goes on" in process.stderr.readline()
    train_a_while()
    remote.server.__enter__()
    wait_until(lambda: [len(run.metrics()) for run in rla.runs(remote.root) if run.checkpoints()] == [2000])
    train_a_while()
    assert process.communicate()[1] == "" and process.returncode == 0
    remote.assert_mirrors()
    assert rla.runs(remote.root)[0].status == "finished"


def test_exit_does_not_wait_for_a_stalled_server(make_remote, project):
    remote = make_remote("sftp")
    proxy = remote.behind_proxy()
    proxy.stall_after = 0
    remote.configure(send=True, timeout_seconds=9999, exit_seconds=0.5)
    (warning,) = warnings_in(project.script('rla.start("task", config="rla_config.yaml")').run().stderr)
    proxy.cut()
    remote.rla(*warning.partition("Send the rest with: rla ")[2].split())
    remote.assert_mirrors()


def test_the_last_rows_go_out_after_the_trainer_is_killed(remote, project):
    remote.configure(send=True, interval_seconds=999)
    process = project.script("""
        run = rla.start("task", config="rla_config.yaml")
        sys.stdin.readline(), run.log({"a": 1}), signal.raise_signal(signal.SIGKILL)
    """).spawn(stdin=-1)
    wait_until(lambda: list(remote.root.glob("**/run.json")))
    (sender,) = psutil.Process(process.pid).children()
    process.communicate("\n")
    wait_until(lambda: not sender.is_running() or sender.status() == psutil.STATUS_ZOMBIE)
    assert len(rla.runs(remote.root)[0].metrics()) == 1


def test_a_preempted_run_sends_its_last_checkpoint(remote, project):
    remote.configure(send=True, interval_seconds=999)
    project.script("""
        for step in rla.start("task", config="rla_config.yaml").steps(9):
            if step == 3:
                os.killpg(0, signal.SIGTERM)
    """).run(status=143, start_new_session=True)
    assert (rla.runs(remote.root)[0].status, rla.runs(remote.root)[0].checkpoints()) == ("interrupted", [3])


def test_sync_log_file_on_demand_beside_the_worker(make_remote, capsys):
    remote, tester = make_remote("sftp"), rla.tester
    remote.configure(send=True, interval_seconds=0.01)
    tester.configure("task", "rla_config.yaml"), tester.log_files_gen()
    for step in range(5):
        rla.logger.record("a", step), rla.logger.dump()
        tester.sync_log_file()
        assert len(rla.runs(remote.root)[0].metrics()) == step + 1
    tester.finish()
    remote.assert_mirrors()
    remote.server.__exit__()
    with pytest.raises(SyncError, match="Cannot reach"):
        tester.sync_log_file()
    tester.sync_log_file(skip_error=True)
    assert len(warnings_in(capsys.readouterr().err)) == 1
    remote.server.__enter__()


@pytest.mark.parametrize(("send", "is_master_node"), [(False, False), (True, True)])
def test_nothing_is_sent_when_off_or_on_the_master_node(remote, send, is_master_node):
    remote.configure(send=send)
    rla.tester.configure("task", "rla_config.yaml", is_master_node=is_master_node)
    rla.tester.log_files_gen(), rla.tester.sync_log_file(), rla.tester.finish()
    assert not remote.root.exists()


def test_incomplete_settings_cost_a_warning_not_the_run(capsys):
    rla.start("task", config={"SEND_LOG_FILE": True, "REMOTE_SETTING": {"username": "ada"}}).finish()
    assert "Set REMOTE_SETTING.ftp_server" in warnings_in(capsys.readouterr().err)[0]


def test_back_off_doubles_up_to_a_limit():
    assert [worker.back_off(60, failures) for failures in (1, 2, 3, 4, 9999)] == [120, 240, 480, 900, 900]


def test_a_write_that_the_sftp_server_refuses_is_an_error(make_remote):
    remote = make_remote("sftp", sftp_options="-P write")
    train()
    assert "Permission denied" in remote.rla("push", status=1)
    assert "Cannot write" in remote.rla("remote", "check", status=1)


def test_a_server_without_posix_rename_and_with_one_channel(make_remote):
    remote = make_remote("sftp", sftp_options="-P posix-rename,limits", extra="MaxSessions 1")
    (train(stop_at=7).results_dir / "large").write_bytes(LARGE[: 3 << 20])
    remote.rla("push"), train(), remote.rla("push"), remote.rla("pull", "--root", "copy")
    remote.assert_mirrors(), remote.assert_mirrors("copy")


def test_an_ftp_server_that_cannot_append_gets_whole_files(make_remote):
    refuse = """
def store(self, file, accept=Handler.ftp_STOR):
    offset, self._restart_position = self._restart_position, 0
    return self.respond("451 Restart not permitted") if offset else accept(self, file)
Handler.ftp_STOR = store
"""
    remote = make_remote("pyftpdlib", customise=refuse)
    train(stop_at=7), remote.rla("push"), train(), remote.rla("push")
    remote.assert_mirrors()


@pytest.mark.parametrize("name", ["..", "../../../../../../../escaped"])
def test_a_listed_name_with_dots_is_refused(make_remote, project, name):
    lie = f"""
from pyftpdlib.filesystems import AbstractedFS
honest = AbstractedFS.format_mlsx
def format_mlsx(self, folder, *args, **kwargs):
    yield from honest(self, folder, *args, **kwargs)
    if "/results/" in folder:
        yield b"type=file;size=1; {name}\\r\\n"
AbstractedFS.format_mlsx = format_mlsx
"""
    remote = make_remote("pyftpdlib", customise=lie)
    train(remote.root)
    assert "could lead outside the data root" in remote.rla("pull", "--root", "a/b", status=1)
    assert [name for name in files_under(project.folder) if not name.startswith("a/b/")] == ["rla_config.yaml"]


def test_an_ftp_connection_that_the_server_dropped_as_idle_is_renewed(make_remote):
    remote = make_remote("pyftpdlib", customise="Handler.timeout = 1.5")
    train(remote.root)
    with contextlib.closing(connect(remote_of(load_config("rla_config.yaml")))) as transport:
        wait_until(lambda: "timed out" in (remote.server.folder / "server.log").read_text())
        assert "log" in transport.list("")


def test_skip_error_covers_a_mount_that_fails(remote, capsys):
    remote.configure(send=True, remote_data_root="x" * 300 + "/runs")
    rla.tester.configure("task", "rla_config.yaml"), rla.tester.log_files_gen()
    rla.tester.sync_log_file(skip_error=True)
    assert "was not sent" in capsys.readouterr().err
    with pytest.raises(SyncError):
        rla.tester.sync_log_file()
