"""Real servers on loopback, with throwaway keys and passwords."""

import contextlib
import datetime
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
from cryptography.hazmat.primitives.asymmetric import rsa

SBIN = f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def make_key(path, *options):
    subprocess.run(["ssh-keygen", "-q", "-f", path, "-t", "ed25519", "-N", "", *options], check=True)
    return Path(f"{path}.pub").read_text()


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


class Sshd(Server):
    def __init__(self, folder, sftp_options="", with_password=False, extra=""):
        super().__init__(folder)
        self.host_key = make_key(folder / "host")
        make_key(folder / "host_ecdsa", "-t", "ecdsa")
        (folder / "authorized").write_text(make_key(folder / "client"))
        self.trust(self.port)
        (folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nHostKey {folder}/host_ecdsa\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/authorized\nStrictModes no\nUsePAM no\nPermitRootLogin yes\nMaxStartups 100\n"
            f"PasswordAuthentication {'yes' if with_password else 'no'}\nKbdInteractiveAuthentication no\n"
            f"Subsystem sftp internal-sftp {sftp_options}\n{extra}\n"
        )
        self.command = [shutil.which("sshd", path=SBIN), "-D", "-e", "-f", str(folder / "config")]
        self.settings = {"ftp_server": "127.0.0.1", "port": self.port, "username": getpass.getuser()}
        self.settings |= {"key_file": str(folder / "client"), "known_hosts": str(folder / "known_hosts")}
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

    def trust(self, port):
        with (self.folder / "known_hosts").open("a") as file:
            file.write(f"[127.0.0.1]:{port} {self.host_key}")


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
        self.settings |= {"file_transfer_protocol": "ftps" if tls else "ftp", "ca_file": str(folder / "tls.pem")}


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
    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.timezone.utc)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "throwaway")])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - datetime.timedelta(1), now + datetime.timedelta(1)
    )
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "tls.pem").write_bytes(
        private + builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    return folder / "tls.pem"
