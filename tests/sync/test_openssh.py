"""Whatever lets `sftp` in lets rla in, and the ssh that rla starts neither prompts nor stays behind."""

import contextlib
import getpass
import os
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from rla.config import load_config
from rla.errors import ConfigError
from rla.sync import SFTPHandler
from rla.sync.remote import remote_of
from rla.sync.transports import connect, openssh, sign_in
from rla.sync.transports.sftp_client import SftpClient
from tests.run.training import train
from tests.support import PASSWORD, files_under, wait_for_line, wait_until
from tests.sync.servers import make_key
from tests.sync.test_sign_in import check

_RELAY = "exec 3<>/dev/tcp/%h/%p; cat <&3 & exec cat >&3"


@pytest.fixture
def remote(make_remote):
    return make_remote("sftp")


@pytest.fixture
def sockets(tmp_path_factory):
    """A folder whose path is short enough for them."""
    return tmp_path_factory.mktemp("s")


@pytest.fixture
def without_paramiko(monkeypatch):
    monkeypatch.setattr(sign_in, "_paramiko", lambda remote: pytest.fail("ssh did not sign in"))


def host(alias, server, *lines, key="client"):
    """A block of ~/.ssh/config. Its own lines come first, and so win."""
    usual = ["HostName 127.0.0.1", f"Port {server.port}", f"UserKnownHostsFile {server.folder}/known_hosts"]
    return "\n ".join([f"Host {alias}", *lines, *usual, f"IdentityFile {server.folder}/{key}"]) + "\n"


def use_config(remote, *blocks, **settings):
    """The remote is then the alias `lab`."""
    (Path.home() / ".ssh").mkdir(parents=True, exist_ok=True)
    (Path.home() / ".ssh/config").write_text("".join(blocks))
    (Path.home() / ".ssh/config").chmod(0o600)
    remote.settings = {"ftp_server": "lab", "remote_data_root": str(remote.root)}
    remote.configure(**settings)


@contextlib.contextmanager
def serving(path, *command):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(path.exists)
            yield
        finally:
            process.kill()


def log_of(server):
    return (server.folder / "server.log").read_text()


def have_ended(processes):
    def has_ended(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(has_ended, processes))


def test_certificates_for_the_user_and_the_host(make_remote, tmp_path, without_paramiko):
    authority, folder = make_key(tmp_path / "ca"), tmp_path / "server"
    remote = make_remote("sftp", extra=f"TrustedUserCAKeys {tmp_path}/ca.pub\nHostCertificate {folder}/host-cert.pub")
    sign = ["ssh-keygen", "-q", "-s", tmp_path / "ca", "-I", "test"]
    subprocess.run([*sign, "-n", getpass.getuser(), folder / "client.pub"], check=True)
    subprocess.run([*sign, "-h", "-n", "127.0.0.1", folder / "host.pub"], check=True)
    (folder / "authorized").write_text("")
    (folder / "known_hosts").write_text(f"@cert-authority * {authority}")
    check(remote)


def test_an_identity_agent(remote, sockets, without_paramiko):
    with serving(sockets / "agent", "ssh-agent", "-D", "-a", sockets / "agent"):
        environment = os.environ | {"SSH_AUTH_SOCK": str(sockets / "agent")}
        subprocess.run(["ssh-add", "-q", remote.settings["key_file"]], env=environment, check=True)
        use_config(remote, host("lab", remote.server, f"IdentityAgent {sockets}/agent", key="none"))
        check(remote)


@pytest.mark.parametrize("password", [None, PASSWORD])
def test_an_open_master_is_used_and_left_open(remote, sockets, password):
    lab = host("lab", remote.server, "ControlMaster auto", f"ControlPath {sockets}/%n", "ProxyJump gate", key="none")
    use_config(remote, lab, host("gate", remote.server), password=password)
    # The key stands for a second factor, which only the user's own sign-in has.
    with serving(sockets / "lab", "ssh", "-N", "-i", remote.server.folder / "client", "lab"):
        train(), remote.rla("push"), remote.assert_mirrors()
        before = psutil.Process().children()
        with SFTPHandler("lab", None, None) as handler:
            for child in set(psutil.Process().children()) - set(before):
                child.terminate()  # as a scheduler does
            handler.upload_file(str(remote.root), ".", "rla_config.yaml")
        check(remote)
        # With a password, paramiko has its turn first, but only once.
        assert log_of(remote.server).count("Accepted") == (3 if password else 2)
    output = check(remote, status=1)
    assert "did not let" in output and PASSWORD not in output
    assert password or ("ControlMaster" in output and output.endswith("  ssh lab\n"))


def test_paramiko_gets_past_a_master_that_hangs(remote, sockets, monkeypatch):
    use_config(remote, host("lab", remote.server, f"ControlPath {sockets}/master"))
    monkeypatch.setattr(openssh, "Watchdog", lambda _, hang_up, real=openssh.Watchdog: real(0.05, hang_up))
    with socket.create_server(str(sockets / "master"), family=socket.AF_UNIX):
        check(remote)


def test_a_proxy_command_that_needs_a_shell(remote, monkeypatch, without_paramiko):
    monkeypatch.setenv("RELAY_SHELL", "bash")
    use_config(remote, host("lab", remote.server, f"ProxyCommand $RELAY_SHELL -c '{_RELAY}' 2>relay.log"))
    check(remote)
    assert Path("relay.log").exists()


def test_a_proxy_command_that_fails_is_quoted_without_secrets(remote):
    use_config(remote, host("lab", remote.server, f"ProxyCommand echo no tunnel for password={PASSWORD} >&2"))
    output = check(remote, status=1)
    assert "no tunnel for" in output and PASSWORD not in output


def test_two_jump_hosts_get_the_configured_key_and_known_hosts(remote, project, without_paramiko):
    server, odd = remote.server, project.folder / "it's 100% odd"
    server.folder.joinpath("client").rename(project.write(odd / "key", ""))
    server.folder.joinpath("known_hosts").rename(odd / "hosts")
    blocks = host("lab", server, f"ProxyJump gate,%r@127.0.0.1:{server.port}"), host("gate", server)
    use_config(remote, *blocks, key_file=str(odd / "key"), known_hosts=str(odd / "hosts"))
    check(remote)
    assert log_of(server).count("Accepted") == 3


@pytest.mark.parametrize("lax", ["lab", "gate"])
def test_host_keys_stay_strict_whatever_the_config_says(remote, tmp_path, lax):
    lines = ["StrictHostKeyChecking no", "NoHostAuthenticationForLocalhost yes", f"UserKnownHostsFile {tmp_path}/new"]
    blocks = host(lax, remote.server, *lines), host("lab", remote.server, "ProxyJump gate"), host("gate", remote.server)
    use_config(remote, *blocks)
    output = check(remote, status=1)
    assert "is not known" in output and not (tmp_path / "new").exists()
    subprocess.run(output.splitlines()[-1], shell=True, check=True)
    check(remote)


def test_known_hosts_alone_vouches_for_the_remote(remote, project):
    project.write(Path.home() / ".ssh/known_hosts", Path(remote.settings["known_hosts"]).read_text())
    remote.configure(known_hosts=str(project.write("pinned", "")))
    assert "is not known" in check(remote, status=1)


@pytest.mark.parametrize("route", ["", "ProxyJump gate", "ProxyCommand ssh -W %h:%p gate"])
def test_nothing_prompts(remote, project, monkeypatch, route):
    askpass = project.write("askpass", f"#!/bin/sh\ntouch {project.folder}/asked\n")
    askpass.chmod(0o700)
    for name, value in {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force", "DISPLAY": ":0"}.items():
        monkeypatch.setenv(name, value)
    (remote.server.folder / "authorized").write_text(make_key(remote.server.folder / "locked", "-a1", "-N", PASSWORD))
    use_config(remote, host("lab", remote.server, route, key="locked"), host("gate", remote.server, key="locked"))
    assert "did not let" in check(remote, status=1)
    assert not Path("asked").exists()


@pytest.mark.parametrize("password", [None, PASSWORD])
def test_a_login_script_that_prints_is_named(make_remote, password):
    remote = make_remote("sftp", extra="ForceCommand echo Welcome; exec /usr/lib/openssh/sftp-server")
    remote.configure(password=password)
    output = check(remote, status=1)
    assert "prints text at login" in output and "~/.bashrc" in output and "Welcome" not in output


@pytest.mark.parametrize("password", [None, PASSWORD])
def test_a_host_without_sftp_is_named(make_remote, password):
    remote = make_remote("sftp", subsystem="other")
    remote.configure(password=password)
    assert "offers no SFTP" in check(remote, status=1)


def test_a_name_never_becomes_an_option_or_a_command(remote):
    use_config(remote, "ProxyCommand echo %r %h\n")
    for name in ["-oProxyCommand=touch${IFS}made", "$(touch${IFS}made)"]:
        for server, username in [(name, None), (f"[{name}]", None), ("lab", name), (f"{name}@lab", None)]:
            remote.configure(ftp_server=server.replace("${", "$${"), username=username)
            check(remote, status=1)
    with pytest.raises(ConfigError):
        SFTPHandler("[-F]", None, None)
    assert not Path("made").exists()


def test_a_key_that_ssh_refuses_still_works_and_ssh_is_not_asked_again(remote):
    Path(remote.settings["key_file"]).chmod(0o644)
    check(remote), check(remote)
    assert wait_until(lambda: log_of(remote.server).count("[preauth]")) == 1


def test_a_read_beyond_the_end_of_a_small_file_takes_few_requests(remote, project, monkeypatch):
    project.write(remote.root / "small", "text")
    sent, send = [], SftpClient.send
    monkeypatch.setattr(SftpClient, "send", lambda *request: sent.append(None) or send(*request))
    with contextlib.closing(connect(remote_of(load_config("rla_config.yaml")))) as transport:
        assert transport.read_bytes("small", 0, 1 << 24) == b"text"
    assert len(sent) < 200


def test_without_an_ssh_program(remote, monkeypatch):
    (train(stop_at=7).results_dir / "large").write_bytes(os.urandom(5 << 20))
    monkeypatch.setenv("PATH", "")
    remote.rla("push"), train(), remote.rla("push"), remote.rla("pull", "--root", "copy")
    remote.assert_mirrors(), remote.assert_mirrors("copy")


@pytest.mark.parametrize("password", [None, PASSWORD])
def test_a_silent_server_is_given_up_and_no_process_stays(remote, password):
    proxy, before = remote.behind_proxy(), psutil.Process().children()
    proxy.stall_after = 0
    lab = host("lab", remote.server, f"Port {proxy.port}", f"ProxyCommand bash -c '{_RELAY}'")
    use_config(remote, lab, timeout_seconds=0.5, password=password)
    assert "did not answer for 0.5 s" in check(remote, status=1)
    assert {child for child in psutil.Process().children() if child not in before} == set()


def test_ssh_outlasts_signals_and_forks_but_not_its_trainer(remote, project):
    proxy = remote.behind_proxy()
    use_config(remote, host("lab", remote.server, "ProxyJump gate"), host("gate", remote.server, f"Port {proxy.port}"))
    process = project.script(f"""
        from rla.sync import SFTPHandler
        handler = SFTPHandler("lab", None, None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
            signal.signal(number, lambda *_: None), os.killpg(0, number)
        print("connected", flush=True), sys.stdin.readline()
        if not os.fork():
            handler.close(), os._exit(0)
        os.wait()
        handler.upload_file({str(remote.root)!r}, ".", "train.py")
        assert "paramiko" not in sys.modules
        if not (worker := os.fork()):
            sys.stdin.read(), os._exit(0)
        print(f"sent {{worker}}", flush=True), sys.stdin.readline()
    """).spawn(stdin=-1, start_new_session=True)
    wait_for_line(process, "connected")
    started = psutil.Process(process.pid).children(recursive=True)
    assert [child.name() for child in started].count("ssh") == 2
    assert process.pid not in [os.getsid(child.pid) for child in started]  # so they have no terminal
    for child in started:
        child.terminate(), child.send_signal(signal.SIGUSR1)  # as a scheduler does
    process.stdin.write("\n"), process.stdin.flush()
    worker = psutil.Process(int(wait_for_line(process, "sent").split()[1]))
    assert list(files_under(remote.root)) == ["train.py"]
    proxy.stall_after = 0
    process.kill()
    wait_until(lambda: have_ended(started))
    assert not have_ended([worker])
    process.stdin.close()
