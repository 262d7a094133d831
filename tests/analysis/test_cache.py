import json
import os
import shutil
import threading
from pathlib import Path

import pytest

import rla
from rla.analysis.aggregating import series
from rla.analysis.catalog import Runs
from rla.store import reader
from rla.stored import cache
from rla.stored.legacy import parameters
from rla.text import redaction
from tests.analysis.building import OldRun, logged
from tests.support import PASSWORD, files_under

CACHE = Path("runs/.rla-cache")


@pytest.fixture(autouse=True)
def every_file_has_settled(monkeypatch):
    monkeypatch.setattr(cache, "SETTLE_SECONDS", -1)


def centers(root="runs"):
    return rla.runs(root).curves("y")["center"].tolist()


def rewrite(file, old, new):
    """With the same size and modification time."""
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_bytes(file.read_bytes().replace(old, new))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


class TestCurves:
    @pytest.fixture(autouse=True)
    def record(self, every_file_has_settled):
        record = logged({0: 1.0, 1: 2.0}).log_dir / "metrics.jsonl"
        assert centers() == [1, 2]
        return record

    def test_it_answers_the_second_time(self, monkeypatch):
        monkeypatch.delattr(series, "read_columns")
        assert centers() == [1, 2]

    def test_a_change_is_seen_even_with_the_same_size_and_time(self, record):
        rewrite(record, b'"y":2.0', b'"y":7.0')
        assert centers() == [1, 7]

    def test_a_row_that_a_killed_run_had_open_is_seen(self, record):
        row = {"time-step": 2, "timestamp": 1.0, "y": 3.0, "$rla": {"record_bytes": record.stat().st_size}}
        record.with_name("open_rows.jsonl").write_text(json.dumps(row) + "\n")
        assert centers() == [1, 2, 3]
        rewrite(record.with_name("open_rows.jsonl"), b"3.0", b"4.0")
        assert centers() == [1, 2, 4]

    def test_a_file_that_has_just_changed_is_not_kept(self, monkeypatch):
        monkeypatch.setattr(cache, "SETTLE_SECONDS", 3600)
        shutil.rmtree(CACHE)
        assert centers() == [1, 2] and not CACHE.exists()

    def test_it_may_be_damaged_or_impossible_to_write(self):
        (entry,) = CACHE.iterdir()
        whole = entry.read_bytes()
        for damaged in (whole[:-9] + b"\1" * 9, b"\1" + whole[1:], whole[:-8], b""):
            entry.write_bytes(damaged)
            assert centers() == [1, 2] and entry.read_bytes() == whole
        shutil.rmtree(CACHE)
        CACHE.write_text("in the way, even for the superuser")
        assert centers() == [1, 2]
        CACHE.unlink()
        CACHE.symlink_to("nowhere")
        assert centers() == [1, 2]

    def test_an_entry_under_the_name_of_another_is_not_used(self):
        (entry,) = CACHE.iterdir()
        rla.runs("runs").curves("time-step")
        (other,) = set(CACHE.iterdir()) - {entry}
        shutil.copyfile(other, entry)
        assert centers() == [1, 2]

    def test_it_moves_with_its_root(self, monkeypatch):
        os.rename("runs", "moved")
        monkeypatch.delattr(series, "read_columns")
        assert centers("moved") == [1, 2]

    def test_each_root_keeps_its_own_runs(self, record, monkeypatch):
        shutil.copytree("runs", "copy")
        rewrite(record, b'"y":2.0', b'"y":8.0')
        assert Runs([*rla.runs("runs"), *rla.runs("copy")]).curves("y")["center"].tolist() == [1, 5]
        monkeypatch.delattr(series, "read_columns")
        assert (centers("runs"), centers("copy")) == ([1, 8], [1, 2])


def old_runs(count):
    for index in range(count):
        OldRun(f"time-step,y\n0,{index}\n", f"_192.0.2.1_&seed={index}", f"2022/03/01/21-13-03-{index:06}")


def test_entries_that_wait_for_their_batch_are_all_written(monkeypatch):
    old_runs(41)
    assert centers() == [20]
    monkeypatch.delattr(series, "read_columns")
    assert centers() == [20]


def test_readers_agree_while_it_is_filled_and_deleted():
    old_runs(41)
    found = []
    readers = [threading.Thread(target=lambda: found.extend(centers() for _ in range(5))) for _ in range(3)]
    for thread in readers:
        thread.start()
    while any(thread.is_alive() for thread in readers):
        cache.clear(Path("runs"))
        readers[0].join(0.01)
    assert found == [[20]] * 15


@pytest.mark.parametrize("source", ["parameter.json", "parameter.yaml", "pickle"])
class TestOldParameters:
    def store(self, source, params, run=None):
        run = run or OldRun("time-step,y\n0,1\n")
        if source == "pickle":
            return run.pickled(params)
        (run.log / source).write_text(json.dumps(params))
        return run

    def test_they_are_parsed_once_and_again_after_a_change(self, source, monkeypatch):
        run = self.store(source, {"lr": 0.25, "net": {"sizes": [8, 8]}})
        assert run.stored.params == {"lr": 0.25, "net": {"sizes": [8, 8]}}
        with monkeypatch.context() as patch:
            patch.delattr(parameters, "read_text")
            patch.delattr(parameters, "read_bounded")
            assert run.stored.params == {"lr": 0.25, "net": {"sizes": [8, 8]}}
        assert self.store(source, {"lr": 0.125}, run).stored.params == {"lr": 0.125}

    def test_odd_values_come_back_as_they_were(self, source):
        params = {"big": 10**40, "whole": 1.0, "tiny": 1.5e-300, "text": "é\n", "none": None}
        if source != "parameter.yaml":
            params |= {"file": "a\udcff", "limit": float("inf")}
        run = self.store(source, params)
        assert [repr(run.stored.params) for _ in range(2)] == [repr(params)] * 2

    def test_no_secret_is_kept(self, source):
        params = {"api_key": "a1B2c3D4e5F6g7H8", "note": f"me and {PASSWORD}"}
        run = self.store(source, params).pickled(params)
        for _ in range(2):
            assert run.stored.params == {"api_key": "********", "note": "me and ********"}
        kept = b"".join(files_under(CACHE).values())
        assert b"me and" in kept and b"a1B2" not in kept and json.dumps(PASSWORD)[1:-1].encode() not in kept

    def test_a_password_that_is_configured_later_is_masked(self, source):
        run = self.store(source, {"note": "me and tr0ub4dor"})
        assert run.stored.params == {"note": "me and tr0ub4dor"}
        redaction.keep_secret("tr0ub4dor")
        assert run.stored.params == {"note": "me and ********"}


class TestPasswordInThePickle:
    @pytest.fixture
    def run(self):
        run = OldRun("time-step,y\n0,1\n")
        (run.log / "parameter.json").write_text('{"note": "me and tr0ub4dor"}')
        return run

    def test_it_is_masked_once_the_pickle_arrives(self, run):
        assert run.stored.params == {"note": "me and tr0ub4dor"}
        assert run.pickled({}, "tr0ub4dor").stored.params == {"note": "me and ********"}
        assert b"tr0ub4dor" not in b"".join(files_under(CACHE).values())

    def test_nothing_is_kept_while_the_pickle_cannot_be_read(self, run, monkeypatch):
        def failing(path, *arguments, real=os.open):
            if str(path).endswith(".pkl"):
                raise OSError(5, "Input/output error")
            return real(path, *arguments)

        run.pickled({}, "tr0ub4dor")
        with monkeypatch.context() as patch:
            patch.setattr(reader, "RETRY_WAITS", ())
            patch.setattr(os, "open", failing)
            assert list(run.stored.params) == ["note"]
        assert not CACHE.exists()
        assert run.stored.params == {"note": "me and ********"}
