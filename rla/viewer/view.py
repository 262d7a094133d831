"""What the page is looking at. Its URL holds the same names."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from rla.analysis.aggregating.curves import CurveOptions, check_limits
from rla.errors import ConfigError
from rla.metrics.rows import STEP

#: The defaults of `rla plot` and `rla compare`.
CONFIDENCE, SEED = 0.95, 0
#: As `panel`: whichever name holds the environment.
GUESS = "*"

Limits = tuple[float, float] | None


class View(NamedTuple):
    pairs: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, query: str) -> View:
        return cls(tuple(parse_qsl(query, keep_blank_values=True)))

    @property
    def query(self) -> str:
        return urlencode(self.pairs)

    def get(self, name: str, default: str = "") -> str:
        return next(iter(self.all(name) or ()), default)

    def all(self, name: str) -> list[str] | None:
        """None leaves the choice to rla. A lone empty value chooses nothing."""
        values = [value for key, value in self.pairs if key == name]
        return list(dict.fromkeys(filter(None, values))) if values else None

    def having(self, **changes: str | Iterable[str] | None) -> View:
        added = [
            (name, value)
            for name, values in changes.items()
            for value in ([values] if isinstance(values, str) else values or ())
        ]
        return View((*(pair for pair in self.pairs if pair[0] not in changes), *added))

    def keeping(self, names: Container[str]) -> View:
        return View(tuple(pair for pair in self.pairs if pair[0] in names))

    def with_panels(self) -> View:
        """As the page asks when its URL names no panel."""
        return self if self.all("panel") is not None else self.having(panel=GUESS)

    @property
    def ticked(self) -> list[str]:
        """The ids of the runs to which the view is narrowed, if it is."""
        return (self.all("pick") or []) if self.get("only") else []

    def number(self, name: str) -> float | None:
        return _number(name, self.get(name)) if self.get(name) else None

    def whole_number(self, name: str) -> int | None:
        number = self.number(name)
        if number is not None and not number.is_integer():
            raise ConfigError(f"{name} needs a whole number, not {self.get(name)[:50]!r}. Correct it, or leave it out.")
        return None if number is None else int(number)

    def ranges(self, name: str) -> dict[str, tuple[float, float]]:
        """From entries of the form `LOW,HIGH,WHOSE`."""
        parts = ([*entry.split(",", 2), "", ""] for entry in self.all(name) or ())
        return {whose: (_number(name, low), _number(name, high)) for low, high, whose, *_ in parts}

    def searched(self, metrics: Iterable[str]) -> list[str]:
        words = self.get("search").casefold().split()
        return [name for name in metrics if all(word in name.casefold() for word in words)]

    def limits(self, name: str) -> Limits:
        if not (text := self.get(name)):
            return None
        low, _, high = text.partition(",")
        limits = _number(name, low), _number(name, high)
        check_limits(name, limits)
        return limits

    def curve_options(self, points: int) -> CurveOptions:
        stat, band = self.get("stat", "mean"), self.get("band", "ci")
        smooth = _number("smooth", self.get("smooth", "0"))
        return CurveOptions(
            self.get("x", STEP),
            stat,
            band,
            smooth,
            points,
            CONFIDENCE,
            SEED,
            xlim=self.limits("xlim"),
            bins=self.whole_number("bins"),
            common_range=bool(self.get("common_range")),
            logx=bool(self.get("logx")),
        )


def _number(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ConfigError(f"{name} needs a number, not {text[:50]!r}. Correct it, or reset the view.") from None
