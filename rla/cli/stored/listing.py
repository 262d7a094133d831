"""`rla ls` and `rla du`, and `rla name`, `rla tag` and `rla note`, which label runs for a listing."""

from __future__ import annotations

from collections import Counter
from typing import Any

import click

from rla.analysis.housekeeping.parts import PartFinder, size_on_disk
from rla.analysis.progress import with_progress
from rla.analysis.selecting.fields import FACTS, NAME, Fields
from rla.analysis.selecting.groups import differing_params, sort_key
from rla.analysis.selecting.references import LATEST
from rla.cli.output import cell, counted, say, say_json, say_table
from rla.cli.selection import Selection, json_option, runs_argument, selecting, split_names
from rla.cli.stored.confirmation import asking, chosen_runs, may_proceed
from rla.config import KINDS
from rla.store.batches import is_batch
from rla.store.departures import ARCHIVE_FOLDER, TRASH_FOLDER
from rla.store.paths import RunPaths
from rla.stored.cache import CACHE_FOLDER
from rla.stored.reading import notes
from rla.stored.run import StoredRun, batch_of, paths_of
from rla.text.notices import warn
from rla.text.tables import format_bytes

MAX_PARAMETER_COLUMNS = 8


@click.command()
@runs_argument
@selecting
@click.option("--sort", metavar="NAME", help="Least first, by a parameter or metric: reward, 'max(reward)', lr.")
@click.option("--reverse", "-r", is_flag=True, help="Greatest, or newest, first.")
@click.option("--show", "-s", multiple=True, metavar="NAME", help="One more column. May be repeated.")
@click.option("--limit", "-n", type=click.IntRange(min=1), metavar="N", help="Only the first N.")
@json_option
def ls(
    selection: Selection,
    names: list[str],
    sort: str | None,
    reverse: bool,
    show: list[str],
    limit: int | None,
    as_json: bool,
) -> None:
    """List runs, oldest first, with the parameters that differ."""
    runs = selection.find(names)
    fields = Fields(runs)
    asked = {name: fields.values(name) for name in [*split_names(show), *([sort] if sort else [])]}
    order = list(range(len(runs)))[:: -1 if reverse else 1]
    if sort:
        keys = asked[sort]
        order.sort(key=lambda index: sort_key(keys[index]), reverse=reverse)
        order.sort(key=lambda index: keys[index] is None or keys[index] != keys[index])
    order = order[:limit]
    if as_json:
        say_json([_describe(runs[index]) for index in order])
        return
    if not runs:
        say(selection.nothing_found, err=True)
        return
    differing = differing_params(fields)
    labels = [notes.read_notes(run.log_dir) for run in runs]
    columns = {"record_date": fields.values("run.record_date")}
    if any(held.name for held in labels):
        columns[fields.of_run(NAME)] = [held.name for held in labels]
    columns |= {name: fields.values(f"run.{name}") for name in ("task", "status", "step")}
    for key in differing[:MAX_PARAMETER_COLUMNS]:
        columns[fields.unambiguous(key)] = fields.param_values(key)
    columns |= asked
    if any(tags := [",".join(held.tags) for held in labels]):
        columns["tags"] = tags
    numeric = [n for n, values in enumerate(columns.values()) if set(map(type, values)) <= {int, float, type(None)}]
    say_table(list(columns), [[cell(values[index]) for values in columns.values()] for index in order], numeric)
    if hidden := [key for key in differing[MAX_PARAMETER_COLUMNS:] if key not in asked]:
        say(f"These differ too, and --show adds them: {', '.join(hidden)}", err=True)


def _describe(run: StoredRun) -> dict[str, Any]:
    facts = {name: fact(run) for name, fact in FACTS.items()}
    return facts | {"params": run.params, "summary": run.summary, "log_dir": run.log_dir, "batch": run.batch}


@click.command()
@runs_argument
@selecting
@click.option("--each", is_flag=True, help="A row per run instead of per task.")
@json_option
def du(selection: Selection, names: list[str], each: bool, as_json: bool) -> None:
    """Show the disk space that runs take, largest first."""
    finder = PartFinder()
    usage: dict[str, Counter[str]] = {}
    measured: set[RunPaths] = set()
    for run in with_progress(selection.with_remains().find(names), "Measuring"):
        for paths in {paths_of(run), batch_of(run) or paths_of(run)} - measured:
            measured.add(paths)
            name = f"{run.task}/{paths.record_date}" + (" (shared by a batch)" if is_batch(paths) else "")
            sizes = usage.setdefault(name if each else run.task, Counter())
            sizes["runs"] += not is_batch(paths)
            for kind, part in finder.parts(paths):
                sizes.update(dict.fromkeys((kind, "total"), size_on_disk(part)))
    ranked = sorted(usage.items(), key=lambda item: -item[1]["total"])
    besides = {folder: size_on_disk(selection.root / folder) for folder in (TRASH_FOLDER, CACHE_FOLDER, ARCHIVE_FOLDER)}
    if as_json:
        say_json([{"name": name, **{key: sizes[key] for key in ("runs", *KINDS, "total")}} for name, sizes in ranked])
        return
    total = sum(usage.values(), Counter[str]())
    kinds = [*(kind for kind in KINDS if total[kind]), "total"]
    rows = [
        [name, f"{sizes['runs']:,}", *(format_bytes(sizes[kind]) for kind in kinds)]
        for name, sizes in [*ranked, ("all", total)]
    ]
    say_table(["run" if each else "task", "runs", *kinds], rows, range(1, len(kinds) + 2))
    if any(besides.values()):
        say("Besides: " + ", ".join(f"{format_bytes(size)} in {folder}" for folder, size in besides.items() if size))


@click.command("name")
@click.argument("text", metavar="NAME")
@runs_argument
@selecting
@asking
def rename(selection: Selection, text: str, names: list[str], yes: bool, dry_run: bool) -> None:
    """Name or rename runs, live ones too. With '' this takes the name off."""
    new = notes.as_name(text)
    runs = chosen_runs(selection, names)
    old = [notes.read_notes(run.log_dir, strict=True).name for run in runs]
    # The trash does not keep names, so this list is the way back.
    replaced = [(run, name) for run, name in zip(runs, old, strict=True) if name not in (None, new)]
    for run, name in replaced:
        say(f"{run.task}/{run.record_date} was called {name!r}.")
    lost = {name for _, name in replaced}
    if not may_proceed(f"Replace these {len(lost):,} names?", yes or len(lost) < 2, dry_run):
        return
    for run in runs:
        notes.rename(run.log_dir, new)
    say(f"Named {counted(len(runs))}: {new}" if new else f"Took the name off {counted(len(runs))}.")
    if new == LATEST:
        warn(f"as RUN, '{LATEST}' still means the newest run. Find this one with --where \"run.name == '{LATEST}'\".")


@click.command()
@click.argument("tags", metavar="TAG[,TAG...]")
@runs_argument
@selecting
@click.option("--remove", is_flag=True, help="Take the tags off instead.")
def tag(selection: Selection, tags: str, names: list[str], remove: bool) -> None:
    """Tag runs, live ones too. Find them again with --where "'TAG' in tags"."""
    if not (given := split_names([tags])):
        raise click.UsageError("The tag is empty. Give a word such as 'baseline'.")
    runs = chosen_runs(selection, names)
    for run in runs:
        notes.change_tags(run.log_dir, add=() if remove else given, remove=given if remove else ())
    say(f"{'Untagged' if remove else 'Tagged'} {counted(len(runs))}: {', '.join(given)}")


@click.command()
@click.argument("text")
@runs_argument
@selecting
@click.option("--replace", is_flag=True, help="Replace the note instead of adding a line. With '' this clears it.")
def note(selection: Selection, text: str, names: list[str], replace: bool) -> None:
    """Add a line to the note of runs, live ones too. `rla show` prints it."""
    runs = chosen_runs(selection, names)
    for run in runs:
        notes.set_note(run.log_dir, text if replace else f"{run.note}\n{text}".strip("\n"))
    say(f"Wrote the note of {counted(len(runs))}.")
