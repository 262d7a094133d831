"""The names by which runs are filtered, grouped and sorted: parameters, facts of the run, and metrics."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from rla.analysis.progress import with_progress
from rla.analysis.selecting.spelling import are_seeds, is_counter_name, is_environment, is_seed_name, stems
from rla.errors import ConfigError, did_you_mean
from rla.metrics.values import clean_text
from rla.store.params import flatten
from rla.stored.cache import writing_in_batches
from rla.stored.run import StoredRun, as_logged, listed_status, shown_name, stored_summary, wandb_entry
from rla.text.notices import warn

FACTS: dict[str, Callable[[StoredRun], Any]] = {
    "record_date": lambda run: run.record_date,
    "task": lambda run: run.task,
    "name": lambda run: run.name,
    "status": listed_status,
    "step": lambda run: run.step,
    "sweep": lambda run: run.sweep,
    "group": lambda run: wandb_entry(run).get("group"),
    "tags": lambda run: run.tags,
    "note": lambda run: run.note,
}
REDUCTIONS = ("last", "min", "max")
PARAMETER_PREFIX, FACT_PREFIX = "params.", "run."
NAME = "name"
#: Many scripts have parameters so named. Bare, each means that or a metric first, and without a warning.
_COMMON_NAMES = (NAME, "group")

_REDUCED = re.compile(rf"({'|'.join(REDUCTIONS)})\((.+)\)", re.DOTALL)
_STEM = re.compile(r"stem\(([^()]+)\)")


class Fields:
    """Looks names up in a set of runs. Metrics are read only when a name needs them."""

    def __init__(self, runs: Sequence[StoredRun]) -> None:
        self.runs = runs

    @functools.cached_property
    def params(self) -> list[dict[str, Any]]:
        """Per run, by dotted key."""
        with writing_in_batches():
            return [_encodable(flatten(run.params)) for run in with_progress(self.runs, "Reading parameters")]

    @functools.cached_property
    def param_names(self) -> dict[str, None]:
        return dict.fromkeys(key for params in self.params for key in params)

    @functools.cached_property
    def seeds(self) -> dict[str, list[Any]]:
        """The values of each parameter that holds a seed, or else counts repetitions."""
        seeds = self._numbers_named(is_seed_name)
        if any(values.count(values[0]) < len(values) for values in seeds.values()):
            return seeds
        return seeds | self._numbers_named(is_counter_name)

    def _numbers_named(self, is_wanted: Callable[[str], bool]) -> dict[str, list[Any]]:
        named = {key: self.param_values(key) for key in self.param_names if is_wanted(key)}
        return {key: values for key, values in named.items() if are_seeds(values)}

    @functools.cached_property
    def metric_names(self) -> dict[str, None]:
        return dict.fromkeys(key for run in with_progress(self.runs, "Reading metrics") for key in stored_summary(run))

    @functools.cached_property
    def run_names(self) -> list[str | None]:
        """For a remark or a label. None where it cannot be read."""
        return list(map(shown_name, self.runs))

    def values(self, name: str) -> list[Any]:
        """One per run, and None where a run lacks it. A name that no run has is an error."""
        if not isinstance(name, str):
            raise ConfigError(f"Expected the name of a parameter or metric, not {name!r}.")
        if not self.runs:
            return []
        if name in self.param_names:
            if name in FACTS and name not in _COMMON_NAMES:
                warn(
                    f"{name!r} is taken as the parameter. Write {PARAMETER_PREFIX}{name} to say so, "
                    f"or {FACT_PREFIX}{name} for the run's own."
                )
            return self._with_nested(name)
        if (key := name.removeprefix(PARAMETER_PREFIX)) in self.param_names:
            return self._with_nested(key)
        stemmed = _STEM.fullmatch(name)
        if stemmed and self._is_param(stemmed[1]):
            return self.stems(stemmed[1].removeprefix(PARAMETER_PREFIX))
        parts = name.split(",")
        if all(map(self._is_param, parts)):
            return [_joined(values) for values in zip(*map(self.values, parts), strict=True)]
        if name in _COMMON_NAMES and name in self.metric_names:
            return self.reduced(name, "last")
        if fact := FACTS.get(name.removeprefix(FACT_PREFIX)):
            return [fact(run) for run in with_progress(self.runs, "Reading runs")]
        if name in self.metric_names:
            return self.reduced(name, "last")
        if match := _REDUCED.fullmatch(name):
            self.check_metric(match[2])
            return self.reduced(match[2], match[1])
        if self._nested_keys(key):
            return self._with_nested(key)
        known = [*self.param_names, *FACTS, *self.metric_names]
        raise ConfigError(f"No run has a parameter or metric {name[:200]!r}.{did_you_mean(name, known)}")

    def param_values(self, key: str) -> list[Any]:
        return [params.get(key) for params in self.params]

    def stems(self, key: str) -> list[Any]:
        environments = [values for name, values in self._environments.items() if name != key]
        return stems(self.param_values(key), self.seeds.values(), environments)

    @functools.cached_property
    def _environments(self) -> dict[str, list[Any]]:
        columns = {key: self.param_values(key) for key in self.param_names}
        return {key: values for key, values in columns.items() if is_environment(key, values) and len(set(values)) > 1}

    def _is_param(self, name: str) -> bool:
        return name in self.param_names or name.removeprefix(PARAMETER_PREFIX) in self.param_names

    def _nested_keys(self, key: str) -> list[str]:
        return [name for name in self.param_names if name.startswith(f"{key}.")]

    def _with_nested(self, key: str) -> list[Any]:
        """A dict for a run that has parameters under `key`."""
        nested = self._nested_keys(key)
        if not nested:
            return self.param_values(key)
        found = [{name[len(key) + 1 :]: params[name] for name in nested if name in params} for params in self.params]
        return [params.get(key, inner or None) for params, inner in zip(self.params, found, strict=True)]

    def reduced(self, metric: str, reduction: str) -> list[Any]:
        return [as_logged(stored_summary(run).get(metric, {}).get(reduction)) for run in self.runs]

    def check_metric(self, metric: str) -> None:
        if metric not in self.metric_names:
            hint = did_you_mean(metric, self.metric_names) or " These runs have logged nothing."
            raise ConfigError(f"No run has a metric {metric[:200]!r}.{hint}")

    def unambiguous(self, key: str) -> str:
        """A parameter's name, in a form that cannot be taken for a fact of the run."""
        return PARAMETER_PREFIX + key if key in FACTS and key not in _COMMON_NAMES else key

    def of_run(self, fact: str) -> str:
        """A fact's name, with its prefix only if a parameter or metric is called the same."""
        return FACT_PREFIX + fact if fact in self.param_names or fact in self.metric_names else fact


def _joined(values: Sequence[Any]) -> str | None:
    """As a domain and a task make the name of an environment."""
    return "-".join(str(value) for value in values if value is not None) or None


def _encodable(params: dict[str, Any]) -> dict[str, Any]:
    """A value from an undecodable file name would stop pandas."""
    return {
        key if key.isascii() else clean_text(key): clean_text(value) if type(value) is str else value
        for key, value in params.items()
    }
