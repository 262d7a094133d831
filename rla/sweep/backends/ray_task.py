"""What runs on a Ray node. Where the node cannot see the data root, the trial gets a scratch root of its own."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rla.config import Config
from rla.errors import SyncError, UnreadableError
from rla.snapshot.take import files_in
from rla.store import atomic, liveness, reader
from rla.store.assignment import SOURCE_FILES, RunLink, read_links
from rla.store.manifest import FAILED, INTERRUPTED
from rla.store.paths import LOG
from rla.sweep.attempts import OUTPUT_FILE
from rla.sweep.execution import WORK, ExecutionContext, execute, own_environment, source_folder
from rla.sweep.folder import Launch, Sweep
from rla.sweep.outcome import Outcome
from rla.sweep.process import Order
from rla.sweep.source import Source
from rla.sweep.space import Trial
from rla.sweep.workspace import WorkspaceTemplate, contents_and_mode, with_secrets
from rla.sync.link import Link, SyncProgress
from rla.sync.mirror import mirror_run
from rla.sync.remote import Remote, remote_of
from rla.text import notices
from rla.text.redaction import keep_secret

MAX_OUTPUT_BYTES = 1 << 20

_PR_SET_PDEATHSIG = 1


class Carrier(NamedTuple):
    """Moves a trial's runs through the sync remote, between machines that share no file system."""

    remote: Remote
    interval: float

    @classmethod
    def of(cls, config: Config) -> Carrier | None:
        setting = config.values["REMOTE_SETTING"]
        if not setting["remote_data_root"]:
            return None
        remote = remote_of(config)
        # A plain str, because a Secret pickles as its mask.
        password = "".join(remote.password) if remote.password else None
        kinds = list({*remote.kinds, LOG, "checkpoint"})
        return cls(remote._replace(password=password, kinds=kinds), setting["interval_seconds"])

    def carry(self, root: Path, links: Sequence[RunLink], is_push: bool) -> None:
        """A run that the sending side lacks is passed over. Raises SyncError."""
        if not links:
            return
        with Link(root, self.remote, is_push) as link:
            for run in links:
                mirror_run(link, run.paths(root), SyncProgress(notices.warn))


class Parcel(NamedTuple):
    """What a node needs that may not see the launcher's files. Files have their contents and mode."""

    launch: Launch
    carrier: Carrier | None
    source: dict[Path, tuple[bytes, int]]
    private: dict[Path, bytes]

    @classmethod
    def pack(cls, launch: Launch, carrier: Carrier | None) -> Parcel:
        folder = source_folder(launch)
        source = Source.read(folder)
        private = [Path(name) for name in source.private if carrier and not name.startswith(os.pardir)]
        frozen = {place: contents_and_mode(file) for place, file in files_in(folder).items()}
        return cls(
            launch,
            carrier,
            with_secrets(source, frozen, under=Path(SOURCE_FILES)),
            {place: file.read_bytes() for place in private if (file := source.project / place).is_file()},
        )


class Report(NamedTuple):
    host: str
    #: The node does not see the data root. Only then does it report its runs.
    is_apart: bool
    links: list[RunLink]


class Board:
    """An actor, where tasks leave their reports and find the launcher's order."""

    def __init__(self) -> None:
        self._reports: dict[str, Report] = {}
        self._order = Order.GO_ON

    def write(self, key: str, report: Report) -> Order:
        self._reports[key] = report
        return self._order

    def read(self, key: str, order: Order) -> Report | None:
        self._order = max(self._order, order)
        return self._reports.pop(key, None)


def run_task(
    parcel: Parcel, board: Any, trial: Trial, number: int, links: list[RunLink]
) -> tuple[Outcome, Report, bytes]:
    """Also returns the end of the output, if the launcher cannot read it."""
    task = _Task(parcel.launch, board, trial, number)
    if not task.is_apart:
        return task.run(WorkspaceTemplate(source_folder(task.launch))), task.report(), b""
    if parcel.carrier is None:
        reason = (
            f"{liveness.host_name()} does not see {parcel.launch.sweep.root}. "
            "Use a shared file system, or give --config a private YAML with a REMOTE_SETTING"
        )
        return Outcome(FAILED, None, reason), task.report(), b""
    if parcel.carrier.remote.password:
        keep_secret(parcel.carrier.remote.password)
    return task.run_apart(parcel, parcel.carrier, links)


def _can_see(file: Path) -> bool:
    try:
        return reader.exists(file)
    except reader.PrivateError:  # the node's own folder of that name
        return False


class _Task:
    def __init__(self, launch: Launch, board: Any, trial: Trial, number: int) -> None:
        self.launch, self._board, self._trial, self._number = launch, board, trial, number
        self.is_apart = not _can_see(launch.file("json"))

    @property
    def _folder(self) -> Path:
        return self.launch.sweep.trial_folder(self._trial.id)

    def report(self) -> Report:
        return Report(liveness.host_name(), self.is_apart, read_links(self._folder) if self.is_apart else [])

    def ask(self) -> Order:
        import ray

        try:
            return Order(ray.get(self._board.write.remote(f"{self._trial.id}/{self._number}", self.report())))
        except ray.exceptions.RayError:
            return Order.STOP  # the launcher is gone

    def run(self, template: WorkspaceTemplate) -> Outcome:
        if self.ask():
            return Outcome(INTERRUPTED, None, "stopped")
        options = {}
        if sys.platform == "linux":
            # A trial that outlived its worker would go on beside its own next attempt.
            prctl = ctypes.CDLL(None).prctl
            options["preexec_fn"] = lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        context = ExecutionContext(self.ask, lambda pid: None, own_environment(), options)
        return execute(self.launch, template, self._trial, self._number, context)

    def run_apart(self, parcel: Parcel, carrier: Carrier, links: list[RunLink]) -> tuple[Outcome, Report, bytes]:
        root = Path(tempfile.mkdtemp(prefix="rla-trial-"))
        self.launch = self.launch._replace(sweep=Sweep(root, self.launch.sweep.name))
        output = self._folder / str(self._number) / OUTPUT_FILE
        output.parent.mkdir(parents=True)
        output.touch()
        for link in links:
            link.write(self._folder)
        is_home = False
        try:
            carrier.carry(root, links, is_push=False)
            outcome = self._run_and_send(self._unpack(parcel), carrier)
            is_home = self._add_files_to_run()
            carrier.carry(root, read_links(self._folder), is_push=True)
        except SyncError as error:
            is_home = False
            outcome = Outcome(INTERRUPTED, None, f"{error} What it has done is in {liveness.host_name()}:{root}")
        with output.open("rb") as file:
            file.seek(max(output.stat().st_size - MAX_OUTPUT_BYTES, 0))
            ending = file.read() + (b"" if is_home else f"Files are kept in {liveness.host_name()}:{root}\n".encode())
        report = self.report()
        if is_home:
            shutil.rmtree(root, ignore_errors=True)
        return outcome, report, ending

    def _unpack(self, parcel: Parcel) -> WorkspaceTemplate:
        folder = source_folder(self.launch)
        for place, (data, mode) in parcel.source.items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            (folder / place).write_bytes(data)
            (folder / place).chmod(mode)
        template = WorkspaceTemplate(folder)
        template.add_private_files(parcel.private)
        return template

    def _run_and_send(self, template: WorkspaceTemplate, carrier: Carrier) -> Outcome:
        has_ended, warn_once = threading.Event(), notices.WarnOnce(notices.warn)

        def send() -> None:
            while not has_ended.wait(carrier.interval):
                try:
                    carrier.carry(self.launch.sweep.root, read_links(self._folder), is_push=True)
                except (SyncError, UnreadableError) as error:
                    warn_once(str(error), f"a trial's runs are not being sent. {error}")

        sender = threading.Thread(target=send, daemon=True)
        sender.start()
        try:
            return self.run(template)
        finally:
            has_ended.set()
            sender.join()

    def _add_files_to_run(self) -> bool:
        """What the trial wrote in its workspace travels with its last run. False if it has to stay here."""
        for link in read_links(self._folder)[-1:]:
            with contextlib.suppress(OSError):
                results = link.paths(self.launch.sweep.root).directory("results")
                atomic.rename(self._folder / WORK, results / f"{WORK}-{self._number}")
        return not reader.exists(self._folder / WORK)
