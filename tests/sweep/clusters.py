"""Real Slurm and Ray clusters, in a network namespace that has nothing but loopback.

Each machine is a process namespace: when its first process is killed, everything on it dies, and nothing else.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support import require, wait_until
from tests.sync.servers import SBIN

# The shell reaps orphans, and ends when the test's process lets go of its input.
_FIRST_PROCESS = ["sh", "-c", "echo up; cat"]
# As ray.cluster_utils starts its nodes. `ray start` adds none to a cluster that is confined to loopback.
_RAY_NODE = """
import json, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
options = json.loads(sys.argv[1])
node = Node(head=options.pop("head"), ray_params=RayParams(**options), spawn_reaper=False)
print("The node is up")
while True:
    signal.pause()
"""


class Machine:
    def __init__(self, enter_network, private_folders):
        namespaces = ["--pid", "--fork", "--kill-child", "--mount-proc", "--propagation=private"]
        namespaces += [] if enter_network else ["--net"]
        self._process = subprocess.Popen(
            [*enter_network, "unshare", *namespaces, *_FIRST_PROCESS], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._process.stdout.readline() == b"up\n"
        (self.first,) = psutil.Process(self._process.pid).children()
        self._daemons = {}
        for kind in ("pid", "mnt", "net"):
            assert os.readlink(f"/proc/{self.first.pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
        # The daemons run as root, and must not get at the host's control groups.
        self.run("mount", "-t", "tmpfs", "-o", "ro", "tmpfs", "/sys/fs/cgroup")
        for folder in private_folders:
            self.run("mount", "-t", "tmpfs", "tmpfs", folder)

    def prefix(self, cwd="/"):
        return ["nsenter", f"--target={self.first.pid}", "--net", "--pid", "--mount", f"--wd={cwd}"]

    def run(self, *words, check=True):
        result = subprocess.run([*self.prefix(), *map(str, words)], capture_output=True, text=True, timeout=200)
        assert not (check and result.returncode), result.stdout + result.stderr
        return result.stdout

    def daemon(self, log, *words):
        with log.open("ab") as output:
            command = [*self.prefix(), *map(str, words)]
            self._daemons[log] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def wait_until(self, condition):
        """Fails at once, with its log, if a daemon dies."""

        def check():
            for log, process in self._daemons.items():
                assert process.poll() is None, log.read_text()
            return condition()

        wait_until(check, 200)

    def kill(self):
        if self._process.returncode is None:
            self.first.send_signal(signal.SIGKILL)
            for log, process in self._daemons.items():
                process.wait()
                print(f"{log.name}:\n{log.read_text()[-4000:]}")  # shown if the test fails
            self._process.communicate()


class Cluster(contextlib.ExitStack):
    def __init__(self, monkeypatch):
        super().__init__()
        monkeypatch.setenv("PATH", SBIN)
        self._monkeypatch = monkeypatch
        require(all(map(shutil.which, ("unshare", "nsenter", "ip"))), "unshare, nsenter and ip")
        is_allowed = subprocess.run(["unshare", "-npf", "--mount-proc", "true"], capture_output=True).returncode == 0
        require(is_allowed, "root, for network and process namespaces")

    def __enter__(self):
        # Short, because it holds sockets.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="rla", dir="/tmp")))
        self.folder.chmod(0o755)
        self.head = None
        self.head = self.add_machine()
        self.head.run("ip", "link", "set", "lo", "up")
        return self

    def add_machine(self, private_folders=()):
        machine = Machine(["nsenter", f"--target={self.head.first.pid}", "--net"] if self.head else [], private_folders)
        self.callback(machine.kill)
        return machine


class Slurm(Cluster):
    def start(self, cpus=2, settings=""):
        """`settings` are more lines for slurm.conf."""
        require(all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))), "Slurm and munge")
        folder, host = self.folder, os.uname().nodename.partition(".")[0]
        (folder / "key").write_bytes(os.urandom(64))
        (folder / "key").chmod(0o600)
        (folder / "slurm.conf").write_text(
            f"ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmUser=root\nAuthInfo=socket={folder}/munge\n"
            f"StateSaveLocation={folder}/state\nSlurmdSpoolDir={folder}/spool\n"
            f"SlurmctldPidFile={folder}/ctld.pid\nSlurmdPidFile={folder}/d.pid\n"
            "ProctrackType=proctrack/pgid\nTaskPlugin=task/none\nJobAcctGatherType=jobacct_gather/none\n"
            "MpiDefault=none\nMailProg=/bin/true\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n"
            "SlurmdParameters=config_overrides\nReturnToService=2\nKillWait=100\nMessageTimeout=60\n"
            "SchedulerParameters=sched_interval=1,batch_sched_delay=0\n"
            f"NodeName={host} NodeAddr=127.0.0.1 CPUs={cpus}\nPartitionName=main Nodes=ALL Default=YES State=UP\n"
            f"{settings}\n"
        )
        # Slurm 22.05 insists on loading a cgroup plugin. Nothing above uses it, and this one is idle until used.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\nCgroupAutomount=no\n")
        self._monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        # Without an address besides 127.0.0.1, the resolver tells Slurm that there is no IPv4.
        self.head.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        options = [f"--{option}={folder / name}" for option, name in files.items()]
        self.head.daemon(folder / "munged.log", "munged", "--foreground", "--force", *options)
        self.head.wait_until((folder / "munge").exists)
        for daemon in ("slurmctld", "slurmd"):
            self.head.daemon(folder / f"{daemon}.log", daemon, "-D")
        self.head.wait_until(lambda: "idle" in self.head.run("sinfo", "--noheader", "--format=%T", check=False))

    def jobs(self):
        """By id, the state."""
        return dict(map(str.split, self.head.run("squeue", "--array", "--noheader", "--format=%i %T").splitlines()))

    def wait_for_jobs(self, states):
        """Until the queue is just so."""

        def is_so():
            time.sleep(0.5)
            return self.jobs() == states

        self.head.wait_until(is_so)

    def hurry(self, job):
        """Slurm holds a requeued job back for two minutes."""

        def is_running_again():
            description = self.head.run("scontrol", "show", "job", job)
            assert re.search("JobState=(RUNNING|COMPLETING|REQUEUED|PENDING)", description), description
            if "JobState=PENDING" in description:
                self.head.run("scontrol", "update", f"JobId={job}", "StartTime=now", check=False)
            time.sleep(0.2)
            return "JobState=RUNNING" in description and "Restarts=1" in description

        self.head.wait_until(is_running_again)


class Ray(Cluster):
    ADDRESS = "127.0.0.1:6379"

    def start(self, environment):
        # Without this file, the head asks the clouds' metadata services where it is, even with usage statistics off.
        (self.folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        settings = {
            "HOME": str(self.folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": os.urandom(32).hex(),
            # Keeps Ray on 127.0.0.1, where it would look for its address by a route to a public one.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_ADDRESS": self.ADDRESS,
            "RAY_TMPDIR": str(self.folder),
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",
            "RAY_memory_monitor_refresh_ms": "0",
        }
        for name, value in (settings | environment).items():
            self._monkeypatch.setenv(name, value)
        self._start_node(
            self.head, head=True, gcs_server_port=6379, include_dashboard=False, no_monitor=True, num_cpus=0
        )

    def add_node(self, private_folders):
        node = self.add_machine(private_folders)
        self._start_node(node, head=False, gcs_address=self.ADDRESS, num_cpus=3, resources={"simulator": 1})
        return node

    def _start_node(self, machine, **options):
        log = self.folder / f"node-{machine.first.pid}.log"
        options |= {
            "node_ip_address": "127.0.0.1",
            "num_gpus": 0,
            "include_log_monitor": False,
            "object_store_memory": 100_000_000,
        }
        machine.daemon(log, sys.executable, "-u", "-c", _RAY_NODE, json.dumps(options))
        machine.wait_until(lambda: "The node is up" in log.read_text())
