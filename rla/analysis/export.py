"""Runs as DataFrames, and as one file for other tools."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pandas

from rla.analysis.progress import with_progress
from rla.analysis.selecting.fields import FACT_PREFIX, FACTS, NAME, PARAMETER_PREFIX, Fields
from rla.analysis.selecting.groups import differing_params, spell
from rla.errors import ConfigError
from rla.metrics.values import clean_text
from rla.metrics.views.csv_view import csv_line
from rla.runtime.extras import check_installed
from rla.store.atomic import replacing
from rla.stored.legacy.passwords import masked_logged
from rla.stored.logs import known_passwords
from rla.stored.reading.notes import read_notes
from rla.stored.run import StoredRun, stored_summary
from rla.text.notices import warn

_CHUNK_ROWS = 10_000


def runs_table(runs: Sequence[StoredRun]) -> pandas.DataFrame:
    """One row per run."""
    fields = Fields(runs)
    metrics = fields.metric_names
    columns: dict[str, list[Any]] = {
        name: [FACTS[name](run) for run in runs] for name in ("record_date", "task", "status", "step")
    }
    if any(run.sweep for run in runs):
        columns["sweep"] = [run.sweep for run in runs]
    notes = [read_notes(run.log_dir) for run in runs]
    if any(held.name for held in notes):
        columns[fields.of_run(NAME)] = [held.name for held in notes]
    columns |= {"tags": [held.tags for held in notes], "note": [held.note for held in notes]}
    for key in fields.param_names:
        columns[fields.unambiguous(key)] = fields.param_values(key)
    for metric in metrics:
        columns[f"last({metric})" if metric in columns else metric] = fields.reduced(metric, "last")
    return pandas.DataFrame(columns)


def check_target(target: Path) -> None:
    if target.suffix.lower() not in (".csv", ".parquet"):
        raise ConfigError(f"Cannot tell the format of {target.name!r}. End the name with .csv or .parquet.")
    if target.suffix.lower() == ".parquet":
        check_installed("pyarrow", "Parquet")


def rows_frame(runs: Sequence[StoredRun], metrics: Sequence[str]) -> pandas.DataFrame:
    """Every logged row, after its run's task, date, name, tags and the parameters that differ. No metrics means all."""
    fields = Fields(runs)
    for metric in metrics:
        fields.check_metric(metric)
    frames, owners = [], []
    for index, run in enumerate(with_progress(runs, "Reading rows")):
        # A live run's summary may lag behind its record.
        keys = [key for key in metrics if key in stored_summary(run) or run.status == "running"]
        try:
            if (keys or not metrics) and len(frame := run.metrics(keys or None)):
                frames.append(_without_secrets(frame, run))
                owners += [index] * len(frame)
        except OSError as error:
            warn(f"a run is left out. {error}")
    if not frames:
        raise ConfigError("These runs have logged nothing. Export their parameters with --table.")
    rows = pandas.concat(frames, ignore_index=True)
    about: dict[str, list[Any]] = {"task": [run.task for run in runs], "record_date": [run.record_date for run in runs]}
    for fact, values in _labels(runs).items():
        about[FACT_PREFIX + fact if fact in fields.param_names or fact in rows else fact] = values
    for key in differing_params(fields):
        name = PARAMETER_PREFIX + key if key in about or key in rows else key
        about[name] = fields.param_values(key)
    rows = rows.rename(columns={key: f"metrics.{key}" for key in about})
    return pandas.concat([pandas.DataFrame(about).take(owners).reset_index(drop=True), rows], axis=1)


def _labels(runs: Sequence[StoredRun]) -> dict[str, list[str | None]]:
    """Only if a run has a name, so that older runs keep their columns. Tags are spelt once per run."""
    notes = [read_notes(run.log_dir) for run in runs]
    labels: dict[str, list[str | None]] = {}
    if any(held.name for held in notes):
        labels[NAME] = [held.name for held in notes]
    if labels and any(held.tags for held in notes):
        labels["tags"] = [spell(held.tags) for held in notes]
    return labels


def table_frame(runs: Sequence[StoredRun]) -> pandas.DataFrame:
    """`runs_table` without secrets."""
    table = runs_table(runs)
    for row, run in enumerate(runs):
        texts = {key: facts["last"] for key, facts in stored_summary(run).items() if type(facts.get("last")) is str}
        passwords = known_passwords(run) if texts else set()
        for key, text in texts.items():
            if (masked := masked_logged(key, text, passwords)) != text:
                table.loc[row, f"last({key})" if f"last({key})" in table else key] = masked
    return table


def _without_secrets(frame: pandas.DataFrame, run: StoredRun) -> pandas.DataFrame:
    """RLAssistant and earlier versions logged text as it came."""
    texts = [name for name, kind in frame.dtypes.items() if not pandas.api.types.is_numeric_dtype(kind)]
    passwords = known_passwords(run) if texts else set()
    for name in texts:
        mask = functools.partial(masked_logged, name, passwords=passwords)
        frame[name] = pandas.Series(map(mask, frame[name]), frame.index, frame[name].dtype)
    return frame


def write_frame(frame: pandas.DataFrame, target: Path) -> None:
    """`target` has passed `check_target`."""
    frame = frame.rename(columns=clean_text)
    for name in frame.columns[frame.dtypes == "object"]:
        frame[name] = _of_one_type(frame[name])
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as file:
        if target.suffix.lower() == ".csv":
            _write_csv(frame, file)
        else:
            frame.to_parquet(file, engine="pyarrow", index=False)


def _of_one_type(column: pandas.Series) -> pandas.Series:
    """Parquet insists on it. Lists become JSON, and a mix of types becomes text."""
    kinds = set(map(type, column.dropna()))
    if kinds <= {bool} or (kinds <= {int, float} and (column.dropna().abs() < 2**63).all()):
        return column
    return column.map(lambda value: spell(list(value) if type(value) is tuple else value), na_action="ignore")


def _write_csv(frame: pandas.DataFrame, file: BinaryIO) -> None:
    """As `progress.csv` is written, so that no text becomes a formula."""
    file.write(csv_line(list(frame.columns)))
    for start in with_progress(range(0, len(frame), _CHUNK_ROWS), "Writing"):
        chunk = frame.iloc[start : start + _CHUNK_ROWS]
        file.writelines(map(csv_line, chunk.astype(object).where(chunk.notna(), None).to_numpy().tolist()))
