"""Sync against OpenSSH's own `sftp`, with a real sshd on loopback."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from report import Report

import rla
from rla.config import load_config
from rla.sync.link import Link, SyncProgress
from rla.sync.mirror import mirror_run
from rla.sync.remote import remote_of
from rla.sync.tree import find_runs

sys.path.append(str(Path(__file__).parent.parent))
from tests.sync.proxy import Proxy
from tests.sync.servers import Sshd

ROUNDS = 5


class Bench:
    def __init__(self, folder: Path, server: Sshd) -> None:
        self.folder, self.server = folder, server
        self.root, self.remote = folder / "runs", folder / "remote"

    def new_run(self) -> rla.Run:
        for path in (self.root, self.remote):
            shutil.rmtree(path, ignore_errors=True)
        with rla.start(
            "benchmark", root=self.root, config={"LOG_USED": "csv", "BACKUP_CONFIG": {"backup_code_dir": []}}
        ) as run:
            run.log({"a": 1})
        return run

    def config(self, port: int) -> dict[str, object]:
        self.server.trust(port)
        return {"REMOTE_SETTING": self.server.settings | {"port": port, "remote_data_root": str(self.remote)}}

    def ours(self, root: Path, port: int, is_push: bool = True) -> float:
        """A whole pass, from connecting to closing."""
        start = time.perf_counter()
        with Link(root, remote_of(load_config(self.config(port))), is_push) as link:
            for run in find_runs(link, None, "*"):
                mirror_run(link, run, SyncProgress(print))
        return time.perf_counter() - start

    def openssh(self, command: str, port: int) -> float:
        setting = self.server.settings
        options = [
            "-F",
            os.devnull,
            "-P",
            str(port),
            "-i",
            setting["key_file"],
            f"-oUserKnownHostsFile={setting['known_hosts']}",
        ]
        start = time.perf_counter()
        subprocess.run(
            ["sftp", "-q", "-b-", *options, "127.0.0.1"], input=command.encode(), stdout=subprocess.DEVNULL, check=True
        )
        return time.perf_counter() - start


def large_file(bench: Bench, report: Report) -> None:
    path = bench.new_run().results_dir / "large.bin"
    path.write_bytes(os.urandom(200_000_000))
    port, plain, rounds = bench.server.port, bench.folder / "plain", []
    for _ in range(ROUNDS):
        plain.mkdir()
        put, push = bench.openssh(f'put "{path}" {plain}/up', port), bench.ours(bench.root, port)
        get, pull = bench.openssh(f"get {plain}/up {plain}/down", port), bench.ours(plain / "runs", port, is_push=False)
        rounds.append((put, push, get, pull))
        shutil.rmtree(plain)
        shutil.rmtree(bench.remote)
    put, push, get, pull = map(statistics.median, zip(*rounds, strict=True))
    for name, theirs, ours in [("up", put, push), ("down", get, pull)]:
        report.figure(f"200 MB {name}: sftp, rla", f"{200 / theirs:.0f} MB/s, {200 / ours:.0f} MB/s")
        report.target("  time against sftp", ours / theirs, at_most=1 / 0.8)


def appended_log(bench: Bench, report: Report) -> None:
    log = bench.new_run().log_dir / "log.txt"
    log.write_bytes(os.urandom(100_000_000))
    with Proxy(bench.server.port) as proxy:
        bench.ours(bench.root, proxy.port)
        with log.open("ab") as file:
            file.write(os.urandom(1000))
        proxy.bytes = 0
        bench.ours(bench.root, proxy.port)
        report.target("1 KB appended to a 100 MB log, on the wire", proxy.bytes / 1000, at_most=64, unit="KB")


def small_files(bench: Bench, report: Report) -> None:
    code = bench.new_run().code_dir
    for index in range(500):
        (package := code / f"package_{index // 25}").mkdir(exist_ok=True)
        (package / f"module_{index}.py").write_bytes(os.urandom(3000))
    with Proxy(bench.server.port, one_way_delay=0.025) as proxy:
        ours = bench.ours(bench.root, proxy.port)
        theirs = bench.openssh(f"put -r {bench.root} {bench.folder}/plain", proxy.port)
    report.figure("500 small files, 50 ms round trip: sftp, rla", f"{theirs:.1f} s, {ours:.1f} s")
    report.target("  time against sftp put -r", ours / theirs, at_most=1 / 3)


def training_speed(bench: Bench, report: Report) -> None:
    def slowdown(send: bool) -> float:
        """The loop's time over its own CPU time, in which a drift of the machine's speed cancels out."""
        with Proxy(bench.server.port) as proxy:
            proxy.stall_after = 100_000
            config = bench.config(proxy.port) | {"SEND_LOG_FILE": send, "LOG_USED": "csv"}
            with rla.start("benchmark", root=bench.root, config=config) as run:
                (run.results_dir / "large.bin").write_bytes(bytes(10_000_000))
                proxy.has_stalled.wait(10 if send else 0)
                start, cpu_start = time.perf_counter(), time.thread_time()
                for _ in range(10_000):
                    run.log({"a": float(sum(range(5000)))})
                elapsed, worked = time.perf_counter() - start, time.thread_time() - cpu_start
                proxy.cut()
        return elapsed / worked

    ratio = statistics.median(slowdown(send=True) / slowdown(send=False) for _ in range(ROUNDS))
    report.figure("training time with a stalled upload, against no sync", f"{ratio:.2f} x")


def main() -> None:
    report = Report("Sync over SFTP")
    parts = {part.__name__: part for part in (large_file, appended_log, training_speed, small_files)}
    with tempfile.TemporaryDirectory() as folder, Sshd(Path(folder, "server")) as server:
        for name in sys.argv[1:] or parts:
            parts[name](Bench(Path(folder), server), report)
    report.exit()


if __name__ == "__main__":
    main()
