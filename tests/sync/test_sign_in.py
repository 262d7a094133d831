import os
import ssl
import subprocess
from pathlib import Path

import pytest

from rla.errors import SyncError
from tests.support import PASSWORD, files_under, wait_until
from tests.sync.servers import free_port, make_certificate, make_key


def check(remote, status=0):
    return remote.rla("remote", "check", status=status)


@pytest.mark.parametrize("remote", ["local", "sftp", "vsftpd", "ftps", "pyftpdlib"], indirect=True)
def test_check_makes_the_root_and_leaves_nothing_in_it(remote):
    output = check(remote)
    assert "The remote works" in output and "note" not in output
    assert os.listdir(remote.root) == []


@pytest.mark.parametrize(
    ("requests", "action"),
    [("readdir", "read a file back"), ("rename,posix-rename", "replace a file"), ("rmdir", "delete")],
)
def test_check_names_what_a_push_would_be_refused(make_remote, requests, action):
    assert f"Cannot {action} in" in check(make_remote("sftp", sftp_options=f"-P {requests}"), status=1)


def test_sftp_by_password(make_remote):
    remote = make_remote("sftp", with_password=True)
    remote.configure(key_file=None, password=remote.server.password)
    check(remote)


def test_a_failed_sftp_login_hides_the_password_and_tries_nothing_else(make_remote, project):
    remote = make_remote("sftp", with_password=True)
    remote.configure(send=True, key_file=None, password=PASSWORD)
    result = project.script("""
        sys.addaudithook(lambda event, args: event == "socket.connect" and print("port", args[1][1]))
        tester.configure("task", "rla_config.yaml"), tester.log_files_gen(), tester.sync_log_file()
    """).run(status=1)
    assert "did not let root sign in (tried: the password)" in result.stderr
    assert result.stdout == f"port {remote.server.port}\n"
    assert PASSWORD.encode() not in result.stderr.encode() + b"".join(files_under("runs").values())


@pytest.mark.parametrize("remote", ["vsftpd", "pyftpdlib"], indirect=True)
def test_a_failed_ftp_login_hides_the_password(remote):
    remote.configure(password=PASSWORD)
    output = check(remote, status=1)
    assert "sign in" in output and PASSWORD not in output


@pytest.mark.parametrize("options", ["-t rsa -b 2048 -m PKCS8", "-t rsa -b 2048 -m PEM", "-t ecdsa", f"-N {PASSWORD}"])
def test_key_formats(make_remote, options):
    remote = make_remote("sftp")
    (remote.server.folder / "authorized").write_text(make_key("key", *options.split()))
    remote.configure(key_file="key")
    if PASSWORD in options:
        assert "passphrase" in check(remote, status=1)
        remote.configure(password=PASSWORD)
    check(remote)
    remote.configure(key_file="key.pub")
    assert "Name the private key" in check(remote, status=1)


def test_the_agent(make_remote, monkeypatch, tmp_path_factory):
    remote, address = make_remote("sftp"), tmp_path_factory.mktemp("agent") / "s"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
    with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(address.exists)
            subprocess.run(["ssh-add", "-q", remote.settings["key_file"]], check=True)
            remote.configure(key_file=None)
            check(remote)
        finally:
            agent.kill()


def test_an_unknown_key_is_refused_with_the_command_that_trusts_it(make_remote):
    remote = make_remote("sftp")
    remote.configure(known_hosts=None)
    output = check(remote, status=1)
    fingerprint = subprocess.check_output(["ssh-keygen", "-lf", remote.server.folder / "host.pub"], text=True).split()[
        1
    ]
    assert fingerprint in output and "Accepted" not in (remote.server.folder / "server.log").read_text()
    subprocess.run(output.splitlines()[-1], shell=True, check=True)
    check(remote)
    assert Path.home().joinpath(".ssh/known_hosts").exists()


def test_a_changed_or_revoked_key_is_refused(make_remote):
    remote = make_remote("sftp")
    known, host = Path(remote.settings["known_hosts"]), f"[127.0.0.1]:{remote.server.port}"
    known.write_text(f"{host} {make_key('other')}")
    assert "has changed" in check(remote, status=1)
    known.write_text(f"{host} {remote.server.host_key}@revoked * {remote.server.host_key}")
    assert "revoked" in check(remote, status=1)


@pytest.mark.parametrize("form", ["hashed", "wildcard", "ecdsa only", "cluttered"])
def test_known_hosts_as_people_have_it(make_remote, form):
    remote = make_remote("sftp")
    known, host = Path(remote.settings["known_hosts"]), f"[127.0.0.1]:{remote.server.port}"
    if form == "hashed":
        subprocess.run(["ssh-keygen", "-H", "-f", known], check=True, capture_output=True)
    elif form == "wildcard":
        known.write_text(f"other,[127.0.*]:* {remote.server.host_key}")
    elif form == "ecdsa only":
        known.write_text(f"{host} {(remote.server.folder / 'host_ecdsa.pub').read_text()}")
    else:
        clutter = f"\ufeff# note\n\n@cert-authority * {make_key('other')}|1|broken x y\nshort\n"
        known.write_bytes((clutter + known.read_text()).replace("\n", "\r\n").encode())
    check(remote)


def test_an_included_alias_with_a_jump_host(make_remote, project):
    jump, remote = make_remote("sftp", "jump").server, make_remote("sftp")
    hosts = {"gate": jump, "lab": remote.server}
    lines = [
        f"Host {alias}\n HostName 127.0.0.1\n Port {server.port}\n IdentityFile {server.folder}/client\n"
        f" UserKnownHostsFile {server.folder}/known_hosts\n"
        for alias, server in hosts.items()
    ]
    included = project.write(Path.home() / ".ssh/lab", "".join(lines) + " ProxyJump gate\n")
    project.write(Path.home() / ".ssh/config", f"Include {included}\n")
    remote.settings = {"ftp_server": "lab", "remote_data_root": str(remote.root)}
    remote.configure()
    check(remote)
    assert "Accepted publickey" in (jump.folder / "server.log").read_text()
    (jump.folder / "known_hosts").write_text("")
    assert f"[127.0.0.1]:{jump.port} is not known" in check(remote, status=1)


def test_ftps_accepts_a_plain_ca_where_python_is_strict(make_remote, monkeypatch, tmp_path):
    def as_in_python_3_13(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    remote = make_remote("ftps")
    check(remote)
    remote.configure(ftp_server="localhost")
    assert "mismatch" in check(remote, status=1)
    # As one of the system's authorities, it is held to Python's rules.
    monkeypatch.setenv("SSL_CERT_FILE", remote.settings["ca_file"])
    remote.configure(ftp_server="127.0.0.1", ca_file=None)
    assert "is not trusted" in check(remote, status=1)
    make_certificate(tmp_path)
    remote.configure(ca_file=str(tmp_path / "ca.pem"))
    assert "is not trusted" in check(remote, status=1)


def test_ftps_verifies_the_certificate_and_never_falls_back(make_remote):
    remote = make_remote("ftps")
    remote.configure(ca_file=None)
    assert "certificate" in check(remote, status=1)
    remote = make_remote("pyftpdlib", "plain")
    remote.configure(file_transfer_protocol="ftps")
    assert "offers no TLS" in check(remote, status=1)
    remote.configure(file_transfer_protocol="sftp", timeout_seconds=1)
    check(remote, status=1)
    assert "logged in" not in (remote.server.folder / "server.log").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"remote_data_root": None}, "remote_data_root"),
        ({"file_transfer_protocol": "sftp"}, "ftp_server"),
        ({"ftp_server": f"ftp://ada:{PASSWORD}@127.0.0.1"}, "host name"),
        ({"ftp_server": f"127.0.0.1:{free_port()}"}, "Cannot reach 127.0.0.1"),
        ({"remote_data_root": f"sftp://ada:{PASSWORD}@127.0.0.1/runs"}, "must be a folder"),
        ({"remote_data_root": "not/mounted"}, "Is it mounted"),
    ],
    ids=range(6),
)
def test_bad_settings_are_explained(remote, settings, message):
    remote.configure(**settings)
    output = check(remote, status=1)
    assert message in output and PASSWORD not in output


@pytest.mark.parametrize("remote", ["sftp", "vsftpd", "pyftpdlib"], indirect=True)
def test_the_handlers(remote, project):
    from rla.sync import FTPHandler, SFTPHandler

    setting = remote.settings
    project.write("a.txt", "text"), project.write("b.pyc", ""), project.write("ignore", "*.pyc")
    extra = {key: setting[key] for key in ("key_file", "known_hosts") if key in setting}
    handler = (SFTPHandler if extra else FTPHandler)(
        "127.0.0.1", setting["username"], setting.get("password"), setting["port"], "ignore", **extra
    )
    for name in ["a.txt", "a.txt", "b.pyc"]:
        handler.upload_file(f"{remote.root}/new/folder", ".", name)
    handler.download_file(f"{remote.root}/new/folder/a.txt", "back/a.txt")
    with pytest.raises(SyncError, match="Cannot download"):
        handler.download_file(f"{remote.root}/missing", "back/a.txt")
    handler.close()
    assert (files_under(remote.root), files_under("back")) == ({"new/folder/a.txt": b"text"}, {"a.txt": b"text"})
