"""What `rla pull` is told of runs that have left."""

import shutil
from pathlib import Path

from rla.store import departures
from rla.store.departures import DEPARTURES_FOLDER, Departure
from tests.analysis.building import cli, logged

ROOT = Path("runs")
DATE = "2026/01/02/03-04-05-000006"


def test_merged_roots_keep_the_departures_of_both_but_not_of_a_run_that_one_holds():
    held = logged().record_date
    departures.record(ROOT, ("atari/pong", DATE), Departure("moved", "old"))
    for key in [("task", DATE), ("task", held)]:
        departures.record(Path("other"), key, Departure("removed", "the trash"))
    shutil.copytree("other", ROOT, dirs_exist_ok=True)
    assert departures.departures(ROOT) == {
        ("atari/pong", DATE): ("moved", "old"),
        ("task", DATE): ("removed", "the trash"),
    }
    departures.forget(ROOT, "task", DATE), departures.forget(ROOT, "never", DATE)
    (ROOT / DEPARTURES_FOLDER / "atari/pong" / f"{DATE}.json").write_text("{")
    assert list(departures.departures(ROOT)) == [("atari/pong", DATE)]


def test_the_trash_and_the_archive_tell_what_an_earlier_version_did():
    dates = [logged().record_date for _ in range(4)]
    cli("rm", dates[0], "-y"), cli("mv", dates[1], "--to", "a/b", "-y"), cli("archive", dates[2], "-y")
    cli("archive", dates[3], "--copy", "-y")
    shutil.rmtree(ROOT / DEPARTURES_FOLDER, ignore_errors=True)
    assert departures.departures(ROOT) == {
        ("task", dates[0]): ("removed", "the trash"),
        ("task", dates[1]): ("moved", "a/b"),
        ("task", dates[2]): ("archived", "arc"),
    }
