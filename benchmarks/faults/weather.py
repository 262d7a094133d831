"""Picks the faults. Each method of `Weather` named in FAULTS begins one, and may schedule its end."""

import collections
import contextlib
import random
import signal
import time
from collections.abc import Callable
from pathlib import Path

from faults import control
from faults.trial import Trial

#: How often each comes, per second: for one trial, or for all at once.
OWN_FAULTS = {
    "SIGKILL": 0.12,
    "SIGTERM": 0.08,
    "failing_writes": 0.1,
    "failing_reads": 0.6,
    "short_writes": 0.2,
    "stale": 0.3,
    "clock": 0.2,
}
SHARED_FAULTS = {"full_disk": 0.12, "server_death": 0.15}


class Weather:
    def __init__(self, root: Path, trials: list[Trial], servers: list, counts: collections.Counter[str], seed: int):
        self._ballast, self._trials, self._servers, self._counts = root / "ballast", trials, servers, counts
        self._rng = random.Random(seed)
        self._endings: dict[object, tuple[float, Callable[[], None]]] = {}

    def tick(self, seconds: float, pace: float) -> None:
        """`pace` slows a trial's own faults where the machine is so busy that it would get nowhere."""
        self.calm(time.monotonic())
        for name, rate in SHARED_FAULTS.items():
            if self._rng.random() < rate * seconds:
                getattr(self, name)()
        for trial in self._trials:
            for name, rate in OWN_FAULTS.items():
                if self._rng.random() < rate * seconds * pace and trial.process:
                    getattr(self, name)(trial)

    def calm(self, until: float = float("inf")) -> None:
        for key, (due, end) in list(self._endings.items()):
            if due <= until:
                del self._endings[key]
                end()
                self._mark_outages()

    def _begin(self, label: str, subject: object, seconds: float, end: Callable[[], None]) -> bool:
        if (label, subject) in self._endings:
            return False
        self._counts[label] += 1
        self._endings[label, subject] = (time.monotonic() + self._rng.uniform(0.05, seconds), end)
        self._mark_outages()
        return True

    def _mark_outages(self) -> None:
        for trial in self._trials:
            trial.set_outage(("full disks", None) in self._endings or ("spells of EIO", trial) in self._endings)

    def SIGKILL(self, trial: Trial) -> None:
        self._counts["SIGKILLs"] += 1
        trial.process.kill()

    def SIGTERM(self, trial: Trial) -> None:
        self._counts["SIGTERMs"] += 1
        trial.process.send_signal(signal.SIGTERM)

    def failing_writes(self, trial: Trial) -> None:
        self._begin("spells of EIO", trial, 0.5, lambda: setattr(trial.shared, "failing", 0))
        trial.shared.failing = 1

    def failing_reads(self, trial: Trial) -> None:
        if self._begin("spells of failing reads", trial, 2, lambda: setattr(trial.shared, "read_error", 0)):
            error = self._rng.choice(list(control.READ_ERRORS.values()))
            times = self._rng.choice(list(control.DURATIONS.values()))
            trial.shared.fail_read(self._rng.randint(1, 50), error, times)

    def short_writes(self, trial: Trial) -> None:
        self._begin("spells of short writes", trial, 3, lambda: setattr(trial.shared, "shortening", 0))
        trial.shared.shortening = 1

    def stale(self, trial: Trial) -> None:
        trial.shared.generation += 1

    def clock(self, trial: Trial) -> None:
        self._counts["clock jumps"] += 1
        trial.shared.clock_offset = self._rng.choice([-1, 1]) * self._rng.choice([5, 3600, 86_400, 400 * 86_400])

    def full_disk(self) -> None:
        if self._begin("full disks", None, 0.6, self._ballast.unlink):
            with self._ballast.open("wb", buffering=0) as file, contextlib.suppress(OSError):
                while True:
                    file.write(bytes(1 << 20))

    def server_death(self) -> None:
        server = self._rng.choice(self._servers)
        if self._begin("server deaths", server, 3, server.__enter__):
            server.__exit__()
