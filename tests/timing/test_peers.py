"""Generated programs, run by rla and by the packages whose APIs it has. docs/timing.md lists where they differ."""

import atexit
import contextlib
import itertools
import pickle
import sys

import gtimer
import pytest
import region_profiler
from hypothesis import given, settings
from hypothesis import strategies as st
from region_profiler import global_instance, reporter_columns, reporters, utils

import rla.gtimer as gt
from rla import profiler

# Regions

COLUMNS = "node_id indented_name parent_id parent_name count total_us total_inner_us min_us average_us max_us"
NAMES = st.sampled_from("abc")
region_programs = st.recursive(
    st.just([]),
    lambda body: st.lists(
        st.tuples(st.sampled_from(["region", "func", "iter", "generator"]), NAMES, st.booleans(), body), max_size=3
    ),
    max_leaves=14,
)


def run_regions(api, program, depth=0):
    for kind, name, asglobal, body in program:
        if kind == "region":
            with api.region(name, asglobal):
                run_regions(api, body, depth + 1)
        elif kind == "func":
            api.func(name, asglobal)(run_regions)(api, body, depth + 1)
        elif kind == "iter":
            for _ in api.iter_proxy(range(len(body) % 3), name, asglobal):
                run_regions(api, body, depth + 1)
        else:
            # Named by depth: fetching inside a fetch of the same node is a case that the peer gets wrong.
            items = (run_regions(api, body, depth + 1) for _ in range(2))
            list(api.iter_proxy(items, f"fetch {depth}", asglobal))


def table_of(program, monkeypatch, is_peer):
    names, tick = [*COLUMNS.split(), "percents_of_total", "total_inner"], itertools.count().__next__
    if is_peer:
        monkeypatch.setattr(global_instance, "_profiler", None)
        monkeypatch.setattr(atexit, "register", lambda function: None)
        api, timer = region_profiler, utils.Timer
        reporter = reporters.SilentReporter([getattr(reporter_columns, name) for name in names[:-1]])
    else:
        api, timer, reporter = profiler, profiler.Timer, profiler.SilentReporter(names[:-1])
    installed = api.install(reporter, timer_cls=lambda: timer(tick))
    program(api)
    installed.finalize()
    reporter.dump_profiler(installed)
    profiler.uninstall()
    return reporter.rows


@settings(max_examples=300)
@given(region_programs)
def test_regions_give_the_table_of_region_profiler(monkeypatch, program):
    ours, theirs = (table_of(lambda api: run_regions(api, program), monkeypatch, is_peer) for is_peer in (False, True))
    assert ours == theirs


def test_unnamed_regions_get_the_same_names(monkeypatch):
    def program(api):
        with api.region():
            list(api.iter_proxy([1]))

    ours = table_of(program, monkeypatch, False)
    assert ours[2][1] == f". program() <test_peers.py:{program.__code__.co_firstlineno + 1}>"
    assert ours[3][1] == f". . program() <test_peers.py:{program.__code__.co_firstlineno + 2}>"
    assert ours[:3] == table_of(program, monkeypatch, True)[:3]


def test_region_profiler_stays_inside_a_region_that_raised(monkeypatch):
    def program(api):
        with contextlib.suppress(KeyError), api.region("raises"):
            raise KeyError
        with api.region("later"):
            pass

    assert [row[1] for row in table_of(program, monkeypatch, True)[2:]] == [". raises", ". . later"]
    assert [row[1] for row in table_of(program, monkeypatch, False)[2:]] == [". raises", ". later"]


# Stamps


@pytest.fixture
def both(clock, monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("gtimer.") and callable(getattr(module, "timer", None)):
            monkeypatch.setattr(module, "timer", clock)

    def run(program):
        results = []
        for api in (gt, gtimer):
            api.reset_root()
            try:
                results.append(program(api))
            except Exception as error:
                results.append(type(error).__name__)
        return results

    return run


simple_steps = st.sampled_from(["stamp", "stamp", "twice", "sometimes", "drop", "blank", "keep", "pause", "backdate"])
stamp_programs = st.recursive(
    st.lists(st.tuples(simple_steps), max_size=3),
    lambda body: st.lists(
        st.tuples(simple_steps)
        | st.tuples(st.sampled_from(["wrap", "subdivide", "for", "while", "attach"]), NAMES, st.integers(1, 3), body),
        max_size=4,
    ),
    max_leaves=12,
)


class Stamper:
    def __init__(self, api, clock, workers, saves):
        self.api, self.clock, self.workers, self.saves = api, clock, workers, saves
        self.steps = itertools.count()

    def wait(self):
        self.clock.wait(1 + next(self.steps) % 7)

    def run(self, program, in_loop=False, prefix=""):
        for index, (kind, *arguments) in enumerate(program):
            self.wait()
            if arguments:
                self.compound(kind, f"{prefix}{index}", in_loop, *arguments)
            else:
                self.simple(kind, f"{prefix}{kind}{index}")
        self.wait()

    def simple(self, kind, name):
        api = self.api
        if kind == "twice":
            api.stamp(name, unique=False), self.wait(), api.stamp(name, un=False)
        elif kind in ("blank", "keep"):
            api.blank_stamp(ks=kind == "keep")
        elif kind == "pause":
            api.pause(), self.wait(), api.resume()
        elif kind == "backdate":
            api.stamp(name, backdate=api.current_time() - 0.5)
        elif kind != "sometimes" or next(self.steps) % 2:
            api.stamp(name, keep_subdivisions=kind != "drop")

    def compound(self, kind, place, in_loop, name, count, body):
        api, options = self.api, {"save_itrs": self.saves}
        if kind in ("for", "while"):
            options["name"] = f"loop{place}" if in_loop or name == "a" else None
            options["loop_end_stamp"] = f"end{place}" if name == "b" else None
            options["rgstr_stamps"] = [f"{place}.never"] if count == 3 else None
        if kind == "for":
            for _ in api.timed_for(range(count), **options):
                self.run(body, True, f"{place}.")
        elif kind == "while":
            with api.timed_loop(**options) as loop:
                for _ in range(count):
                    next(loop), self.run(body, True, f"{place}.")
        elif kind == "attach":
            api.attach_par_subdivision(name, self.workers()[:count])
            api.attach_subdivision(self.workers()[0])
        for _ in range(count if kind == "wrap" else 0):
            api.wrap(name=name, rgstr_stamps=["never"], **options)(self.run)(body)
        if kind == "subdivide":
            api.subdivide(name, **options), self.run(body), api.stop("last"), self.wait(), api.end_subdivision()


def described(times):
    stamps = times.stamps
    return {
        "timer": (times.name, times.total, times.stamps_sum, stamps.order),
        "stamps": [(stamps.cum[n], stamps.itr_num[n], stamps.itr_max[n]) for n in stamps.order],
        # gtimer leaves the minimum of no iterations at infinity.
        "least": [stamps.itr_min[name] for name in stamps.order if stamps.itr_num[name]],
        "subdivisions": {at: [*map(described, subs)] for at, subs in times.subdvsn.items()},
        "parallel": {
            at: {n: [*map(described, g)] for n, g in groups.items()} for at, groups in times.par_subdvsn.items()
        },
    }


@pytest.fixture
def named_loops_mended(monkeypatch):
    """gtimer crashes on leaving a named loop for the second time. Past that line it can be compared."""
    times, focus = sys.modules["gtimer.private.times"], sys.modules["gtimer.private.focus"]
    dump_times = times.dump_times

    def with_parent():
        focus.r.parent = focus.r.parent or focus.rm1
        dump_times()

    monkeypatch.setattr(times, "dump_times", with_parent)


def check_iterations(ours, theirs):
    for name, values in ours.stamps.itrs.items():
        assert sum(values) == ours.stamps.cum[name]
    for name, values in theirs.stamps.itrs.items():
        # Otherwise gtimer lost or doubled one while merging, or made one up for a loop that saves none.
        if sum(values) == theirs.stamps.cum[name] and ours.save_itrs:
            assert ours.stamps.itrs[name] == values
    for position, subs in theirs.subdvsn.items():
        for pair in zip(ours.subdvsn[position], subs, strict=True):
            check_iterations(*pair)


@settings(max_examples=300)
@given(stamp_programs, st.booleans())
def test_stamps_give_the_times_of_gtimer(both, named_loops_mended, clock, program, saves):
    def run(api):
        pickles = []
        for index in range(3):
            api.reset_root(), api.rename_root(f"worker{index}"), clock.wait(index + 1), api.stop("work")
            pickles.append(api.save_pkl())
        api.reset_root()
        Stamper(api, clock, lambda: [*map(pickle.loads, pickles)], saves).run(program)
        api.stop()
        return api.get_times()

    ours, theirs = both(run)
    assert described(ours) == described(theirs)
    check_iterations(ours, theirs)


def test_times_read_inside_a_loop_and_the_header_are_those_of_gtimer(both, clock):
    def run(api):
        seen, loop = [], api.timed_loop(save_itrs=True)
        for epoch in range(1, 4):
            next(loop), clock.wait(epoch / 128), api.stamp("sample"), clock.wait(1 / 128), api.stamp("train")
            times = api.get_times()
            seen.append((times.total, times.stamps.cum, times.stamps.itrs))
        loop.exit()
        options = {"itr_name_width": 30, "itr_num_width": 10}
        text = api.report(include_itrs=False, include_stats=True, format_options=options)
        return seen, text[: text.index("Loop Iterations")], text[91:97]

    ours, theirs = both(run)
    assert ours == theirs and ours[2] == "0.0703"


@pytest.mark.parametrize(
    ("calls", "error"),
    [
        ("api.stamp('a'); api.stamp('a')", "UniqueNameError"),
        ("api.stamp('a'); [api.stamp('a') for _ in api.timed_for([1])]", "UniqueNameError"),
        ("[(api.stamp('a'), api.stamp('a')) for _ in api.timed_for([1])]", "UniqueNameError"),
        ("api.stop(); api.stamp('a')", "StoppedError"),
        ("api.stop(); api.stop()", "StoppedError"),
        ("api.pause(); api.stamp('a')", "PausedError"),
        ("api.pause(); api.pause()", "PausedError"),
        ("api.resume()", "PausedError"),
        ("api.stamp('a'); api.start()", "StartError"),
        ("api.start(backdate=0.0)", "BackdateError"),
        ("api.stop(backdate=0.0)", "BackdateError"),
        ("api.stamp('a', backdate=1e9)", "BackdateError"),
        ("api.end_subdivision()", "GTimerError"),
        ("[api.reset() for _ in api.timed_for([1])]", "LoopError"),
        ("[list(api.timed_for([1])) for _ in api.timed_for([1])]", "LoopError"),
        ("[api.subdivide('a') for _ in api.timed_for([1, 2])]", "LoopError"),
        ("loop = api.timed_loop(); next(loop); loop.exit(); next(loop)", "LoopError"),
    ],
)
def test_misuse_raises_what_gtimer_raises(both, calls, error):
    assert both(lambda api: exec(calls, {"api": api})) == [error, error]


def test_the_cases_that_gtimer_gets_wrong(both, clock):
    def stamp(api, name="a", **options):
        clock.wait(1), api.stamp(name, **options)

    def exception(api):
        with contextlib.suppress(ZeroDivisionError):
            api.wrap(lambda: 1 / 0)()
        stamp(api), api.stop()
        return api.get_times().stamps.cum

    def leaving_by_break(api):
        for _ in api.timed_for(range(3)):
            break
        return len(list(api.timed_for(range(3))))

    def read_in_subdivision(api):
        api.subdivide("inner"), stamp(api)
        return api.get_times().total

    def empty_named_loop(api):
        list(api.timed_for([], "loop")), api.stop()
        return api.get_times().stamps.cum

    def nested_loops(api):
        [stamp(api) for _ in api.timed_for([1, 2]) for _ in api.timed_for([1, 2], "inner")]
        return api.get_times().stamps.cum

    def name_in_two_loops(api):
        for _ in range(2):
            [stamp(api, unique=False) for _ in api.timed_for([1])]
        return api.get_times().stamps.cum

    def merged_single_iterations(api):
        for _ in range(2):
            api.wrap(lambda: [stamp(api) for _ in api.timed_for([1])])()
        stamp(api)
        return api.get_times().subdvsn["a"][0].stamps.itrs

    def instant_iterations(api):
        [api.stamp("a") for _ in api.timed_for([1, 2])]
        return api.get_times().stamps.itr_num

    def workers_of_one_name(api):
        stamp(api)
        worker = api.get_times()
        api.attach_par_subdivision("pool", [worker] * 2), api.attach_par_subdivision("pool", [worker] * 2)
        stamp(api, "b")
        return [times.total for times in api.get_times().par_subdvsn["b"]["pool"]]

    def default_for_loops(api):
        api.set_def_save_itrs(False)
        [stamp(api) for _ in api.timed_for([1])]
        api.set_def_save_itrs(True)
        return api.get_times().stamps.itrs

    assert both(exception) == [{"a": 1}, "AttributeError"]
    assert both(leaving_by_break) == [3, "LoopError"]
    assert both(read_in_subdivision) == [1, "AttributeError"]
    assert both(empty_named_loop) == [{"loop": 0}, "ValueError"]
    assert both(nested_loops) == [{"inner": 4}, "AttributeError"]
    assert both(name_in_two_loops) == [{"a": 2}, {"a": 1}]
    assert both(merged_single_iterations) == [{"a": [1, 1]}, {"a": [1, 1, 1]}]
    assert both(instant_iterations) == [{"a": 2}, {"a": 0}]
    assert both(workers_of_one_name) == [[2, 2], [3, 1]]
    assert both(default_for_loops) == [{}, {"a": [1]}]


def test_a_file_that_gtimer_saved_loads(both, clock):
    def run(api):
        Stamper(api, clock, None, True).run([("wrap", "a", 2, [("for", "a", 3, [("stamp",)])]), ("stamp",)])
        api.attach_par_subdivision("pool", [api.get_times()]), api.stop("end")
        api.save_pkl(f"{api.__name__}.pkl")
        return described(api.get_times())

    assert both(run) == [described(gt.load_pkl("rla.gtimer.pkl")), described(gt.load_pkl("gtimer.pkl"))]
