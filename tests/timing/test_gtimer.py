"""What the comparison with the gtimer package does not cover."""

import csv
import io
import pickle
import threading
from pathlib import Path

import pytest

import rla.gtimer as gt
from rla.errors import ConfigError, StorageError
from rla.text import redaction
from tests.support import PASSWORD


def worker(clock, name, seconds):
    gt.reset_root(), gt.rename_root(name), clock.wait(seconds), gt.stop("work")
    return gt.get_times()


@pytest.fixture
def times(clock):
    workers = [worker(clock, "fast", 1), worker(clock, "slow", 3)]
    gt.reset_root(), gt.attach_par_subdivision("pool", workers), clock.wait(4), gt.stamp("sample")
    for epoch in gt.timed_for([1, 2], "epochs"):
        clock.wait(epoch), gt.stamp("=train, hard")
    gt.stop()
    return gt.get_times()


def test_it_has_every_name_of_gtimer():
    import gtimer

    assert {name for name, value in vars(gtimer).items() if callable(value)} <= set(gt.__all__)


def test_the_report(times):
    lines = [" ".join(line.split()) for line in gt.report().splitlines() if line.strip("- ")]
    assert lines[:14] == [
        "---Begin Timer Report (root)---",
        "Timer Name: root",
        "Total Time (s): 7",
        "Stamps Sum: 7",
        "Self Time (Agg.): 0",
        "Intervals",
        "sample ............. 4",
        "pool(par) (slow)",
        "work ............... 3",
        "epochs ............. 3",
        "(epochs)",
        "=train, hard ....... 3",
        "Loop Iterations",
        "Timer: root",
    ]
    assert lines[14:19] == ["Total Mean Max Min Num", "epochs 3 1.5 2 1 2", "Iter. epochs", "0 1", "1 2"]
    assert "Iter." not in gt.report(times, include_itrs=False) and "Mean" not in gt.report(times, include_stats=False)
    assert f"\n{'epochs':<30}  {3:>10}" in gt.report(format_options={"itr_name_width": 30, "itr_num_width": 10})
    assert gt.write_structure().splitlines()[3:] == ["root", "    slow (sample)", "    epochs (epochs)"]


def test_a_short_total_can_be_sliced_out_too(clock):
    clock.wait(2.5)
    assert float(gt.report()[91:97]) == 2.5


def test_a_delimited_report_is_safe_in_a_spreadsheet(times):
    rows = list(csv.reader(io.StringIO(gt.report(delim_mode=True, format_options={"delimiter": ","}))))
    assert ["'+=train, hard", "3.0"] in rows and ["'=train, hard", "3.0", "1.5", "2.0", "1.0", "2"] in rows


def test_compare(times):
    lines = [" ".join(line.split()) for line in gt.compare().splitlines()]
    assert {"fast slow", "work 1 3", "work 3 1 2 1 2"} <= set(lines) and "(pool)" in lines[2]
    text = gt.compare([times, times.par_subdvsn["sample"]["pool"][0]], include_stats=False, delim_mode=True)
    assert "\nsample\t4.0\t\n" in text and "\nwork\t\t1.0\n" in text and "StDev" not in text


def test_saved_times_come_back(times):
    gt.save_pkl("one.pkl"), gt.save_pkl(Path("two.pkl"), [times, times])
    loaded = [gt.load_pkl("one.pkl"), *gt.load_pkl(["one.pkl", "two.pkl"]), pickle.loads(gt.save_pkl())]
    assert [gt.report(each) for each in loaded] == [gt.report(times)] * 5
    inner = loaded[0].subdvsn["epochs"][0]
    assert inner.parent is loaded[0] and inner.pos_in_parent == "epochs"


def test_loading_runs_no_code_and_saving_keeps_no_password(project):
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    for data in (pickle.dumps(Trap()), pickle.dumps({"a": 1}), gt.save_pkl()[:-9], b""):
        with pytest.raises(StorageError, match=r"Pass a file that save_pkl\(\) wrote"):
            gt.load_pkl(project.write("times.pkl", data))
    redaction.keep_secret(PASSWORD), gt.stamp(PASSWORD)
    assert not Path("ran").exists() and PASSWORD.encode() not in gt.save_pkl() and PASSWORD not in gt.report()


def test_a_copy_is_not_changed_by_later_stamps(clock):
    seen = [(clock.wait(1), gt.stamp("a"), gt.get_times())[2] for _ in gt.timed_for(range(3))]
    assert [each.stamps.itrs["a"] for each in seen] == [[1], [1, 1], [1, 1, 1]]


def test_an_exception_ends_loops_and_subdivisions(clock):
    @gt.wrap
    def fails():
        for _ in gt.timed_for(range(3), "loop"):
            clock.wait(1), gt.stamp("a"), gt.subdivide("left open"), gt.pause(), 1 / 0

    with pytest.raises(ZeroDivisionError):
        fails()
    gt.stamp("after")
    (function,) = gt.get_times().subdvsn["after"]
    assert function.stamps.itrs == {"loop": [1]} and function.subdvsn["loop"][0].stamps.cum == {"a": 1}


def test_break_ends_the_iteration_with_its_end_stamp(clock):
    for _ in gt.timed_for(range(3), loop_end_stamp="rest"):
        clock.wait(2)
        break
    assert gt.get_times().stamps.itrs == {"rest": [2]}
    for _ in gt.timed_for(range(2)):
        gt.reset_root()
    assert gt.get_times().stamps.order == []


def test_start_reset_and_the_root_settings(clock, capsys):
    clock.wait(5), gt.start(), gt.rgstr_stamps_root(["never"]), gt.set_def_quick_print(True), gt.set_def_unique(False)
    clock.wait(1), gt.stamp("a"), gt.subdivide("inner"), gt.set_def_quick_print(False), clock.wait(2)
    gt.start(backdate=clock() - 1), gt.end_subdivision(), gt.stamp("a")
    times = gt.get_times()
    assert times.stamps.cum == {"a": 3, "never": 0} and times.subdvsn["a"][0].total == 1
    assert capsys.readouterr().out == "(root) a: 1.0000\n"
    gt.stop(), gt.reset(), gt.set_save_itrs_root(False), gt.set_def_keep_subdivisions(False)
    gt.wrap(int)(), clock.wait(1), gt.stamp("b")
    assert (gt.get_times().total, gt.get_times().subdvsn, gt.get_times().save_itrs) == (1, {}, False)


def test_each_thread_has_its_own_root(clock):
    results = []
    clock.wait(1), gt.stamp("work")
    (thread := threading.Thread(target=lambda: results.append(worker(clock, "thread", 2)))).start(), thread.join()
    assert results[0].stamps.cum == {"work": 2} and gt.get_times().stamps.cum == {"work": 1}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gt.report("times"), "needs the result of get_times"),
        (lambda: gt.attach_par_subdivision("pool", []), "at least one"),
        (lambda: gt.subdivide("a", "name"), r"such as \['name'\]"),
        (lambda: gt.stamp("a", "soon"), "from current_time"),
        (lambda: gt.report(format_options={"itr_nam_width": 3}), "Did you mean 'itr_name_width'"),
        (lambda: gt.report(format_options={"itr_name_width": 0}), "from 1 to 1000"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ConfigError, match=message):
        call()
