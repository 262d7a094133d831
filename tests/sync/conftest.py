import contextlib
import json
import os
import shutil

import pytest
from click.testing import CliRunner

from rla.cli import main
from tests.support import files_under, require
from tests.sync import servers
from tests.sync.proxy import Proxy

SERVERS = {
    "sftp": ("sshd", servers.Sshd),
    "vsftpd": ("vsftpd", servers.Vsftpd),
    "ftps": ("vsftpd", lambda folder: servers.Vsftpd(folder, tls=True)),
    "pyftpdlib": ("sh", servers.Pyftpdlib),
    "rclone-sftp": ("rclone", servers.RcloneSftp),
    "rclone-ftp": ("rclone", servers.RcloneFtp),
}


class Remote:
    """A server's data root, the config that reaches it, and the commands that use that."""

    def __init__(self, root, server, cleanup):
        self.root, self.server, self._cleanup = root, server, cleanup
        self.settings = (server.settings if server else {}) | {"remote_data_root": str(root)}
        if isinstance(server, servers.RcloneSftp | servers.RcloneFtp):
            self.settings["remote_data_root"] = root.name
        self.configure()

    def configure(self, send=False, **settings):
        self.settings |= settings
        self.config = {"LOG_USED": ["csv", "tensorboard"], "SEND_LOG_FILE": send, "REMOTE_SETTING": self.settings}
        with open("rla_config.yaml", "w") as file:
            json.dump(self.config, file)

    def behind_proxy(self):
        proxy = self._cleanup.enter_context(Proxy(self.server.port))
        if isinstance(self.server, servers.SshServer):
            self.server.trust(proxy.port)
        self.configure(port=proxy.port)
        return proxy

    def rla(self, *arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert status in (result.exit_code, None), result.output
        return result.output

    def assert_mirrors(self, root="runs"):
        local = {name: data for name, data in files_under(root).items() if not name.startswith(".rla-sync/")}
        theirs = files_under(self.root)
        assert local.keys() == theirs.keys()
        assert [name for name in local if local[name] != theirs[name]] == []


@pytest.fixture
def make_remote(tmp_path, project, monkeypatch):
    # Nothing of the user's own SSH set-up may take part.
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SSH_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with contextlib.ExitStack() as cleanup:

        def make(kind, name="server", **options):
            server = None
            if kind != "local":
                program, server_class = SERVERS[kind]
                require(shutil.which(program, path=servers.SBIN), program)
                require(kind != "rclone-ftp" or servers.rclone_serves_ftp(), "an rclone that has `serve ftp`")
                require(os.geteuid() == 0 or not options.get("with_password"), "root, for a throwaway shadow file")
                server = cleanup.enter_context(server_class(tmp_path / name, **options))
            return Remote(tmp_path / "remote", server, cleanup)

        yield make


@pytest.fixture
def remote(request, make_remote):
    return make_remote(getattr(request, "param", "local"))
