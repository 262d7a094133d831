"""`rclone serve` writes whole files only. Over SFTP it empties a file that is opened to append."""

import os
import shutil

import pytest

from rla.sync.transports.base import ServerTransport
from tests.run.training import train
from tests.support import files_under

pytestmark = pytest.mark.parametrize("remote", ["rclone-sftp", "rclone-ftp"], indirect=True)


def test_check_passes_and_says_that_logs_go_whole(remote):
    output = remote.rla("remote", "check")
    assert "cannot append" in output and "The remote works" in output
    assert os.listdir(remote.root) == []


def test_first_and_later_pushes_and_pulls(remote, monkeypatch):
    results = train(stop_at=7).results_dir
    (results / "large").write_bytes(os.urandom(3 << 20)), (results / "edited").write_text("one")
    remote.rla("push"), remote.rla("pull", "--root", "copy")
    remote.assert_mirrors(), remote.assert_mirrors("copy")
    train(), (results / "edited").write_text("two")

    # A later push that breaks off once it has begun a log leaves every log at least as it was.
    def breaks_off(self, path, offset, chunks, write=ServerTransport.write):
        write(self, path, offset, [])
        if path.startswith("log/"):
            raise OSError("broken off")

    logs = files_under(remote.root / "log")
    with monkeypatch.context() as patch:
        patch.setattr(ServerTransport, "write", breaks_off)
        assert "broken off" in remote.rla("push", "--kinds", "log", status=1)
    assert logs.items() <= files_under(remote.root / "log").items()

    remote.rla("push"), remote.assert_mirrors()
    assert "up to date" in remote.rla("push")
    remote.rla("pull", "--root", "copy")
    assert files_under("copy/log") == files_under("runs/log")
    shutil.rmtree("copy"), remote.rla("pull", "--root", "copy"), remote.assert_mirrors("copy")
