"""Real servers on loopback, with throwaway keys and passwords."""

import contextlib
import datetime
import functools
import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

SBIN = f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin"

# ssh finds ~/.ssh by /etc/passwd, whatever $HOME says. So whoever uses these servers gets one that is kept out of it.
if shutil.which("ssh") and "REAL_SSH" not in os.environ:
    os.environ["REAL_SSH"] = shutil.which("ssh")
    os.environ["PATH"] = f"{Path(__file__).parent / 'bin'}:{os.environ['PATH']}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def make_key(path, *options):
    subprocess.run(["ssh-keygen", "-q", "-f", path, "-t", "ed25519", "-N", "", *options], check=True)
    return Path(f"{path}.pub").read_text()


def write_key(path, key):
    """As `make_key`, without starting a program."""
    pem, openssh = serialization.Encoding.PEM, serialization.Encoding.OpenSSH
    path.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()))
    path.chmod(0o600)
    public = key.public_key().public_bytes(openssh, serialization.PublicFormat.OpenSSH).decode() + "\n"
    Path(f"{path}.pub").write_text(public)
    return public


class Server:
    """`settings` is the REMOTE_SETTING that reaches it, less the data root."""

    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.password = os.urandom(12).hex()
        folder.mkdir(parents=True, exist_ok=True)

    def obey_permissions(self):
        """Starts it again without root's right to read everything."""
        if os.geteuid() == 0:
            self.__exit__()
            self.command = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", *self.command]
            self.__enter__()

    def __enter__(self):
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        for _ in range(3000):
            assert self.process.poll() is None, (self.folder / "server.log").read_text()
            with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)):
                return self
            time.sleep(0.01)
        raise AssertionError("the server did not start")

    def __exit__(self, *exception):
        """Kills it, with the connections it is serving."""
        for process in [*psutil.Process(self.process.pid).children(recursive=True), self.process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


class SshServer(Server):
    def __init__(self, folder):
        super().__init__(folder)
        self.host_key = write_key(folder / "host", ed25519.Ed25519PrivateKey.generate())
        (folder / "authorized").write_text(write_key(folder / "client", ed25519.Ed25519PrivateKey.generate()))
        self.trust(self.port)
        self.settings = {"ftp_server": "127.0.0.1", "port": self.port, "username": getpass.getuser()}
        self.settings |= {"key_file": str(folder / "client"), "known_hosts": str(folder / "known_hosts")}

    def trust(self, port):
        with (self.folder / "known_hosts").open("a") as file:
            file.write(f"[127.0.0.1]:{port} {self.host_key}")


class Sshd(SshServer):
    def __init__(self, folder, sftp_options="", with_password=False, extra="", subsystem="sftp"):
        super().__init__(folder)
        write_key(folder / "host_ecdsa", ec.generate_private_key(ec.SECP256R1()))
        (folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nHostKey {folder}/host_ecdsa\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/authorized\nStrictModes no\nUsePAM no\nPermitRootLogin yes\nMaxStartups 100\n"
            f"PasswordAuthentication {'yes' if with_password else 'no'}\nKbdInteractiveAuthentication no\n"
            # The default key exchange costs a tenth of a second.
            "KexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org\nPermitUserRC no\n"
            f"Subsystem {subsystem} internal-sftp {sftp_options}\n{extra}\n"
        )
        self.command = [shutil.which("sshd", path=SBIN), "-D", "-e", "-f", str(folder / "config")]
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        if with_password:
            # Only this server sees the password: its shadow file is mounted in a namespace of its own.
            hashed = subprocess.check_output(["openssl", "passwd", "-6", "-stdin"], input=self.password, text=True)
            (folder / "shadow").write_text(f"root:{hashed.strip()}:20000::::::\n")
            self.command = [
                "unshare",
                "-m",
                "sh",
                "-c",
                'mount --bind "$0" /etc/shadow && exec "$@"',
                folder / "shadow",
                *self.command,
            ]


class RcloneSftp(SshServer):
    def __init__(self, folder):
        super().__init__(folder)
        self.command = _rclone(self, "sftp", "--key", folder / "host", "--authorized-keys", folder / "authorized")


class RcloneFtp(Server):
    def __init__(self, folder):
        super().__init__(folder)
        self.command = _rclone(self, "ftp", "--user", "ada", "--pass", self.password, "--passive-port", "10000-30000")
        self.settings = {"ftp_server": "127.0.0.1", "port": self.port, "username": "ada", "password": self.password}
        self.settings |= {"file_transfer_protocol": "ftp"}


def _rclone(server, protocol, *options):
    """It serves the folder above its own."""
    own = ["--config", server.folder / "rclone.conf", "--cache-dir", server.folder / "cache"]
    return ["rclone", "serve", protocol, server.folder.parent, "--addr", f"127.0.0.1:{server.port}", *own, *options]


@functools.cache
def rclone_serves_ftp():
    """Debian's build does not."""
    command = ["rclone", "--config", os.devnull, "serve", "--help"]
    return b"\n  ftp " in subprocess.run(command, capture_output=True, check=True).stdout


class Vsftpd(Server):
    def __init__(self, folder, tls=False):
        super().__init__(folder)
        (folder / "passwords").write_text(self.password + "\n")
        yes = ["listen", "run_as_launching_user", "anonymous_enable", "secure_email_list_enable", "write_enable"]
        yes += ["anon_upload_enable", "anon_mkdir_write_enable", "anon_other_write_enable"]
        yes += ["ssl_enable", "allow_anon_ssl", "force_anon_logins_ssl", "force_anon_data_ssl"] if tls else []
        no = ["background", "anon_world_readable_only", "seccomp_sandbox", "isolate", "isolate_network"]
        lines = [f"{key}=YES" for key in yes] + [f"{key}=NO" for key in no]
        lines += ["listen_address=127.0.0.1", f"listen_port={self.port}", f"anon_root={folder}", "delay_failed_login=0"]
        lines += [f"email_password_file={folder}/passwords", f"rsa_cert_file={make_certificate(folder)}"]
        (folder / "config").write_text("\n".join(lines) + "\n")
        self.command = [shutil.which("vsftpd", path=SBIN), folder / "config"]
        self.settings = {
            "ftp_server": "127.0.0.1",
            "port": self.port,
            "username": "anonymous",
            "password": self.password,
        }
        self.settings |= {"file_transfer_protocol": "ftps" if tls else "ftp", "ca_file": str(folder / "ca.pem")}


_PYFTPDLIB = """
import sys
from pyftpdlib import authorizers, handlers, servers
port, password, customise = sys.argv[1:]
Handler = handlers.FTPHandler
Handler.authorizer, Handler.auth_failed_timeout = authorizers.DummyAuthorizer(), 0
Handler.authorizer.add_user("ada", password, "/", "elradfmwMT")
server = servers.FTPServer(("127.0.0.1", int(port)), Handler)
exec(customise)
server.serve_forever()
"""


class Pyftpdlib(Server):
    def __init__(self, folder, customise=""):
        super().__init__(folder)
        self.command = [sys.executable, "-c", _PYFTPDLIB, str(self.port), self.password, customise]
        self.settings = {"ftp_server": "127.0.0.1", "port": self.port, "username": "ada", "password": self.password}
        self.settings |= {"file_transfer_protocol": "ftp"}


def make_certificate(folder):
    """Signed by `ca.pem`, which like that of a plain `openssl req -x509` does not say what its key is for."""
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    pem, now = serialization.Encoding.PEM, datetime.datetime.now(datetime.timezone.utc)

    def signed(subject, subject_key, extension):
        names = [x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]) for name in ("lab", subject)]
        times = now - datetime.timedelta(1), now + datetime.timedelta(1)
        builder = x509.CertificateBuilder(*names, subject_key.public_key(), x509.random_serial_number(), *times)
        return builder.add_extension(extension, False).sign(ca_key, hashes.SHA256()).public_bytes(pem)

    (folder / "ca.pem").write_bytes(signed("lab", ca_key, x509.BasicConstraints(True, None)))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "tls.pem").write_bytes(private + signed("throwaway", key, address))
    return folder / "tls.pem"
