"""Prints measurements beside their targets."""

import os
import platform
import sys


class Report:
    def __init__(self, title: str) -> None:
        self.missed = 0
        print(f"{title} (Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores)")

    def figure(self, name: str, value: str) -> None:
        print(f"  {name:<52} {value}")

    def target(self, name: str, value: float, at_most: float, unit: str = "x") -> None:
        self.missed += value > at_most
        self.figure(name, f"{value:.2f} {unit}  (at most {at_most:.3g}: {'met' if value <= at_most else 'MISSED'})")

    def exit(self) -> None:
        sys.exit(1 if self.missed else 0)
