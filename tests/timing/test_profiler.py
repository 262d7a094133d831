import asyncio
import csv
import io
import itertools
import signal
import threading
from pathlib import Path

import pytest

from rla import profiler
from rla.errors import ConfigError, StorageError, UsageError
from rla.profiler import columns, trace
from rla.text import redaction
from tests.support import PASSWORD, strict_json, wait_for_line, warnings_in


def events(path="trace.json"):
    return [event for event in strict_json(Path(path).read_bytes()) if event["ph"] != "M"]


def report_of(reporter, *names):
    profiler.install(reporter, timer_cls=lambda: profiler.Timer(itertools.count().__next__))
    for name in names:
        with profiler.region(name):
            pass
    profiler.uninstall()


def test_the_reference_table_is_printed_at_exit(project):
    result = project.script("""
        import itertools
        from rla.profiler import ConsoleReporter, Timer, columns, func, install, iter_proxy, region
        tick = itertools.count().__next__
        shown = [columns.name, columns.total, columns.total_inner, columns.count]
        install(ConsoleReporter(shown), timer_cls=lambda: Timer(tick))

        @func()
        def foo():
            with region("a"):
                for _ in iter_proxy([1, 2, 3], "iter"):
                    with region("b"):
                        pass
                    with region("b"):
                        pass

        rla.start("task")
        foo()
        with region("x"):
            pass
        foo()
    """).run()
    assert result.stderr.splitlines() == [
        "name      total  total inner  count",
        "------  -------  -----------  -----",
        "<main>  54.00 s      5.000 s      1",
        "foo()   48.00 s      4.000 s      2",
        "a       44.00 s      26.00 s      2",
        "b       12.00 s      12.00 s     12",
        "iter    6.000 s      6.000 s      6",
        "x       1.000 s      1.000 s      1",
    ]


def test_global_recursion_counts_once_and_inner_time_is_never_negative(clock):
    @profiler.func(asglobal=True)
    def descend(depth):
        with profiler.region("step"):
            clock.wait(1), depth and descend(depth - 1)

    profiler.install(reporter := profiler.SilentReporter("indented_name count total_us total_inner_us"))
    with profiler.region("caller"):
        descend(2)
    profiler.uninstall()
    assert reporter.rows[1:] == [
        ["<main>", "1", "3000000", "0"],
        [". caller", "1", "3000000", "3000000"],
        [". descend()", "1", "3000000", "0"],
        [". . step", "1", "3000000", "3000000"],
    ]


def test_functions_and_iterators_behave_as_before(clock):
    def items():
        clock.wait(1)
        yield "first"
        raise KeyError

    root = profiler.install(profiler.SilentReporter()).root
    assert profiler.func(len)("ab") == 2 and profiler.func("size")(len).__doc__ == len.__doc__
    with pytest.raises(KeyError):
        for _ in profiler.iter_proxy(items(), "items"):
            clock.wait(10)
    assert {name: node.stats.total for name, node in root.children.items()} == {"len()": 0, "items": 1}


def test_a_tree_as_deep_as_recursion_allows_is_reported(project):
    result = project.script("""
        rla.start("task"), rla.profiler.install(rla.profiler.CsvReporter("name"))
        def descend():
            with rla.profiler.region("a"):
                descend()
        try:
            descend()
        except RecursionError:
            pass
    """).run()
    assert set(result.stderr.split()) == {"name", "<main>", "a"} and len(result.stderr.split()) > 900


def test_names_stay_text_in_every_report():
    redaction.keep_secret(PASSWORD)
    names = ['a, "b"\nc', "=1+1", "\x1b[2J", "数据", PASSWORD]
    report_of(profiler.CsvReporter(stream=(table := io.StringIO())), *names)
    rows = list(csv.DictReader(io.StringIO(table.getvalue())))
    assert [row["name"] for row in rows[1:]] == [names[0], "'=1+1", "\x1b[2J", "数据", "********"]
    assert rows[1]["total_us"] == "1000000" and rows[1]["parent_name"] == "<main>"
    report_of(profiler.ConsoleReporter(stream=(console := io.StringIO())), *names)
    assert len(console.getvalue().splitlines()) == 8 and "\\x1b[2J" in console.getvalue()
    assert PASSWORD not in console.getvalue()


def test_columns_are_chosen_and_mistakes_are_named(capsys):
    doubled = columns.as_column(name="twice")(lambda this, every: 2 * this.count)
    report_of(reporter := profiler.SilentReporter([columns.name, "percents_of_total", doubled]), "a")
    assert reporter.rows == [["name", "percents_of_total", "twice"], ["<main>", "100.00%", "2"], ["a", "25.00%", "2"]]
    with pytest.raises(ConfigError, match="Did you mean 'total'"):
        profiler.ConsoleReporter(["totl"])
    with pytest.raises(ConfigError, match=r"such as ConsoleReporter\(\)"):
        profiler.install(profiler.ConsoleReporter)
    with pytest.raises(ConfigError, match="must return a Timer"):
        profiler.install(timer_cls=float)
    with pytest.raises(StorageError, match="Choose a writable file"):
        profiler.install(chrome_trace_file=".")
    assert profiler.install(reporter) is profiler.install() and "already installed" in capsys.readouterr().err


def test_a_timer_subclass_is_asked_for_each_reading(clock):
    class Waiting(profiler.Timer):
        def start(self):
            clock.wait(1), super().start()

    root = profiler.install(profiler.SilentReporter(), timer_cls=Waiting).root
    with profiler.region("a"):
        (timer := profiler.Timer()).start(), clock.wait(2)
        assert (timer.is_running(), timer.elapsed(), timer.current_elapsed()) == (True, 0, 2)
        timer.stop()
    assert root.children["a"].stats.total == 3 and timer.end_ts() - timer.begin_ts() == timer.elapsed() == 2


def test_the_trace_is_valid_after_every_event_and_nests_in_each_lane(clock):
    @profiler.func()
    async def task():
        await asyncio.sleep(0)

    async def main():
        await asyncio.gather(task(), task())

    redaction.keep_secret(PASSWORD)
    profiler.install(profiler.SilentReporter(), "trace.json")
    with profiler.region(f'"{PASSWORD}"\n'):
        for _ in profiler.iter_proxy("ab", "fetch"):
            clock.wait(1)
        assert events()[-1]["ph"] == "E"
    (thread := threading.Thread(target=profiler.func("thread")(int))).start(), thread.join(), asyncio.run(main())
    profiler.uninstall()
    lanes = {}
    for event in events():
        lanes.setdefault(event["tid"], []).append((event["ph"], event["name"], event["ts"] / 1e6))
    name, fetches = '"********"\n', [(phase, "fetch", moment) for moment in (0, 1) for phase in "BE"]
    assert list(lanes.values()) == [
        [("B", "<main>", 0), ("B", name, 0), *fetches, ("E", name, 2), ("E", "<main>", 2)],
        *([("B", each, 2), ("E", each, 2)] for each in ("thread()", "task()", "task()")),
    ]


def test_the_trace_outlasts_a_kill_and_a_fork(project):
    process = project.script("""
        rla.profiler.install(chrome_trace_file="trace.json")
        if os.fork() == 0:
            with rla.profiler.region("child"):
                sys.exit()
        os.wait()
        for _ in range(500):
            with rla.profiler.region("step"):
                pass
        with rla.profiler.region("hangs"):
            print("ready", flush=True), time.sleep(60)
    """).spawn()
    wait_for_line(process, "ready"), process.send_signal(signal.SIGKILL), process.wait()
    assert [event["name"] for event in events()] == ["<main>", *["step"] * 1000, "hangs"]
    assert process.stderr.read() == ""
    # A kill can cut a write only between two pages, and no event lies across two.
    data = Path("trace.json").read_bytes()
    assert all(strict_json(data[:end].rstrip().removesuffix(b"]") + b"]") for end in range(4096, len(data), 4096))


def test_a_full_disk_ends_the_trace_and_not_the_program(on_small_disk, project):
    project.script("""
        os.mkdir("disk/runs")
        installed = rla.profiler.install(rla.profiler.SilentReporter(), "disk/runs/trace.json")
        for _ in range(3000):
            with rla.profiler.region("x" * 400):
                pass
        assert installed.root.children["x" * 400].stats.count == 3000
    """)
    assert len(warnings_in(on_small_disk().stderr)) == 1 and 3000 < len(events("runs/trace.json")) < 6000


def test_the_trace_has_a_size_limit(monkeypatch, capsys):
    monkeypatch.setattr(trace, "MAX_TRACE_BYTES", 1000)
    profiler.install(profiler.SilentReporter(), "trace.json"), list(profiler.iter_proxy(range(100)))
    assert 3 < len(events()) < 15 and len(warnings_in(capsys.readouterr().err)) == 1


def test_a_region_decorates_and_cannot_be_open_twice():
    profiler.install(reporter := profiler.SilentReporter(["name", "count"]))
    assert [profiler.region("decorated")(abs)(-1), profiler.region("decorated")(abs)(-2)] == [1, 2]
    block = profiler.region("block")
    with block, pytest.raises(UsageError, match="already open"), block:
        pass
    profiler.uninstall()
    assert ["decorated", "2"] in [list(map(str, row)) for row in reporter.rows]
