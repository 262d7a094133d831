"""Times as pickles. They hold a versioned dict, so that they do not depend on the classes' insides."""

from __future__ import annotations

import copyreg
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rla.errors import StorageError
from rla.gtimer.stack import get_times
from rla.gtimer.times import Interval, Times, add_below, checked, checked_list, subdivisions
from rla.store.atomic import write_atomically
from rla.store.manifest import FORMAT_VERSION, check_version
from rla.store.paths import PathLike, absolute
from rla.text.redaction import redact


def save_pkl(filename: PathLike | None = None, times: Times | Sequence[Times] | None = None) -> bytes | None:
    """Writes `times`, by default the current ones, to a file. Without `filename`, returns the bytes."""
    if times is not None:
        (checked_list if isinstance(times, list | tuple) else checked)(times, "save_pkl()")
    data = pickle.dumps(get_times() if times is None else times, protocol=4)
    if filename is None:
        return data
    try:
        write_atomically(absolute(filename), data)
    except OSError as error:
        raise StorageError(f"Cannot write {filename} ({error.strerror}). Choose a writable file.") from None
    return None


def load_pkl(filenames: PathLike | Sequence[PathLike]) -> Any:
    """The Times in the files, gtimer's own too: a list unless there is just one. It runs no code from them."""
    files: Sequence[Any] = filenames if isinstance(filenames, list | tuple) else [filenames]
    found = [times for file in files for times in _load(absolute(file))]
    return found[0] if len(found) == 1 else found


def to_plain(times: Times) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "name": redact(times.name),
        "save_itrs": times.save_itrs,
        "total": times.total,
        "self_agg": times.self_agg,
        "runs": times._runs,
        "stamps": [
            (redact(name), each.count, each.total, each.min, each.max, each.is_listed, each.values)
            for name, each in times._intervals.items()
        ],
        "subdivisions": [
            (redact(position), group and redact(group), [to_plain(member) for member in members])
            for position, group, members in subdivisions(times)
        ],
    }


def from_plain(plain: dict[str, Any]) -> Times:
    """Pickles name this function, so it must stay where it is."""
    check_version(plain.get("format_version"), Path("A pickle of times"))
    times = Times(plain["name"], plain["save_itrs"])
    times.total, times.self_agg, times._runs = plain["total"], plain["self_agg"], plain["runs"]
    for name, *fields in plain["stamps"]:
        each = times._intervals[name] = Interval()
        each.count, each.total, each.min, each.max, each.is_listed, each.values = fields
    for position, group, members in plain["subdivisions"]:
        add_below(times, position, {group: [from_plain(member) for member in members]})
    return times


copyreg.pickle(Times, lambda times: (from_plain, (to_plain(times),)))


class _Foreign:
    """Takes the attributes of an object that the gtimer package pickled."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, from_plain.__name__):
            # A fresh function: a pickle can set attributes on what it is given.
            return lambda plain: from_plain(plain)
        if module == "gtimer.local.times" and name in ("Times", "Stamps"):
            return type(name, (_Foreign,), {})
        raise pickle.UnpicklingError(f"it holds a {module}.{name}")


def _load(path: Path) -> list[Times]:
    try:
        with path.open("rb") as file:
            loaded = _Unpickler(file).load()
        items = loaded if isinstance(loaded, list | tuple) else [loaded]
        return [checked(from_plain(_translated(i)) if isinstance(i, _Foreign) else i, "load_pkl()") for i in items]
    except (FileNotFoundError, StorageError):
        raise
    except Exception as error:
        raise StorageError(f"Cannot load times from {path} ({error}). Pass a file that save_pkl() wrote.") from None


def _translated(old: Any) -> dict[str, Any]:
    stamps = old.stamps
    groups = [(position, None, members) for position, members in old.subdvsn.items()]
    groups += [(position, *group) for position, named in old.par_subdvsn.items() for group in named.items()]
    counted = [
        (name, stamps.itr_num[name], total, min(stamps.itr_min[name], total), stamps.itr_max[name])
        for name, total in stamps.cum.items()
    ]
    return {key: getattr(old, key) for key in ("name", "save_itrs", "total", "self_agg")} | {
        "format_version": FORMAT_VERSION,
        "runs": 1,
        "stamps": [(*row, row[0] in stamps.itrs, stamps.itrs.get(row[0], [row[2]] * (row[1] == 1))) for row in counted],
        "subdivisions": [(position, group, [*map(_translated, members)]) for position, group, members in groups],
    }
