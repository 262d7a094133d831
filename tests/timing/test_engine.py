import asyncio
import contextlib
import statistics
import sys
import threading
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rla
import rla.gtimer as gt
from rla import logger, profiler, timing
from rla.benchmark import MultiStageChrono
from rla.errors import ConfigError
from rla.timing import totals
from rla.timing.totals import Spread

#: A block in each API.
BLOCKS = {
    "profiler": lambda name, body: profiler.func(name)(body)(),
    "gtimer": lambda name, body: gt.wrap(name=f"{name}()")(body)(),
    "time_used": lambda name, body: rla.time_used_wrap(f"{name}()", body),
    "time_tracker": lambda name, body: within(rla.time_tracker(f"{name}()"), body),
    "sections": lambda name, body: within(logger.section(f"{name}()"), body),
    "benchmark": lambda name, body: within(MultiStageChrono().time(f"{name}()"), body),
}
every_api = pytest.mark.parametrize("api", BLOCKS)


def within(context, body):
    with context:
        return body()


@pytest.fixture
def measured(clock):
    """`(count, seconds)` by path, since the test began."""
    before = totals.of_every_api()

    def read(api):
        found = totals.since(before.get(api, {}), totals.of_every_api()[api])
        return {
            "/".join(place).replace("()", ""): (total.calls, round(total.seconds, 6)) for place, total in found.items()
        }

    return read


@given(st.lists(st.floats(0, 1), min_size=1), st.sampled_from([0, 1e6]))
def test_streaming_statistics_are_those_of_the_whole_list(values, offset):
    values, spread = [value + offset for value in values], Spread()
    for value in values:
        spread.add(value)
    assert (spread.count, spread.min, spread.max) == (len(values), min(values), max(values))
    assert spread.avg == pytest.approx(statistics.fmean(values))
    assert spread.sd == pytest.approx(statistics.pstdev(values), abs=1e-7)


@every_api
def test_an_exception_unwinds_the_stack(api, clock, measured):
    block = BLOCKS[api]
    with pytest.raises(ZeroDivisionError):
        block("outer", lambda: block("inner", lambda: (clock.wait(1), 1 / 0)))
    block("later", lambda: block("inner", lambda: clock.wait(2)))
    assert measured(api) == {"outer": (1, 1), "outer/inner": (1, 1), "later": (1, 2), "later/inner": (1, 2)}


@every_api
def test_recursion_counts_each_second_once_at_the_top(api, clock, measured):
    def descend(depth):
        BLOCKS[api]("f", lambda: (clock.wait(1), depth and descend(depth - 1)))

    descend(2)
    assert measured(api) == {"f": (1, 3), "f/f": (1, 2), "f/f/f": (1, 1)}


@every_api
def test_one_name_from_two_threads(api, clock, measured):
    entered, may_leave = threading.Event(), threading.Event()
    thread = threading.Thread(target=BLOCKS[api], args=("work", lambda: (entered.set(), may_leave.wait())))
    BLOCKS[api]("work", lambda: (clock.wait(1), thread.start(), entered.wait(), clock.wait(2)))
    clock.wait(4), may_leave.set(), thread.join()
    assert measured(api) == {"work": (2, 3 + 6)}


@every_api
def test_queued_device_work_is_charged_to_the_block_that_queued_it(api, clock, measured):
    queue = [100]
    timing.set_sync(lambda: (clock.wait(sum(queue)), queue.clear()))
    BLOCKS[api]("launch", lambda: queue.append(5))
    BLOCKS[api]("next", lambda: clock.wait(1))
    assert measured(api) == {"launch": (1, 5), "next": (1, 1)}


@every_api
def test_switched_off_the_code_runs_and_the_clock_is_not_read(api, measured):
    timing.set_sync(lambda: 1 / 0), timing.set_enabled(False)
    assert BLOCKS[api]("a", lambda: "result") == "result"
    assert measured(api) == {} and not timing.is_enabled()


def test_the_environment_switches_everything_off(project):
    result = project.script("""
        import rla.gtimer as gt
        with rla.start("task"):
            rla.profiler.install(chrome_trace_file="trace.json")
            for item in gt.timed_for(rla.profiler.iter_proxy(logger.loop("ab")), "loop"):
                gt.stamp("a"), gt.stamp("a"), gt.subdivide("b"), gt.pause(), gt.resume(), gt.end_subdivision()
                rla.time_record("t"), rla.time_record_end("t"), print(item)
            gt.stop(), rla.time_tracker.log(), logger.log_timing(), print(gt.get_times().stamps.cum, logger.getkvs())
    """).run(env={"RLA_TIMING": "0"})
    assert "a\nb\n2/2\n{} {}\n" in result.stdout and result.stderr == ""
    assert not [*project.folder.rglob("timing.json"), *project.folder.rglob("trace.json")]


def test_no_count_is_lost_between_threads(measured):
    def work():
        for _ in range(5000):
            with profiler.region("outer"), profiler.region("inner"):
                pass

    threads, interval = [threading.Thread(target=work) for _ in range(4)], sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    assert measured("profiler") == {"outer": (20_000, 0), "outer/inner": (20_000, 0)}


@pytest.mark.parametrize("api", ["profiler", "gtimer"])
def test_asyncio_tasks_are_kept_apart(api, clock, measured):
    def timed(name):
        return profiler.func(name) if api == "profiler" else gt.wrap(name=name)

    async def step():
        await asyncio.sleep(0)
        clock.wait(1)

    async def main():
        await asyncio.gather(*(timed(name)(timed("step")(step))() for name in "ab"))

    asyncio.run(timed("main")(main)())
    expected = {"main": (1, 2), "main/a": (1, 1), "main/a/step": (1, 1), "main/b": (1, 2), "main/b/step": (1, 2)}
    assert measured(api) == expected


def test_a_suspended_generator_does_not_capture_later_regions(clock, measured):
    def produce():
        with profiler.region("held"):
            yield

    with profiler.region("first"):
        next(generator := produce())
    with profiler.region("second"):
        clock.wait(1), generator.close()
        within(profiler.region("inner"), lambda: clock.wait(1))
    assert measured("profiler") == {"first": (1, 0), "first/held": (1, 1), "second": (1, 2), "second/inner": (1, 1)}


def test_a_sync_that_raises_leaves_the_stack_sound(measured):
    with pytest.raises(ZeroDivisionError), profiler.region("broken"):
        timing.set_sync(lambda: 1 / 0)
    timing.set_sync(None)
    within(profiler.region("later"), int)
    assert measured("profiler") == {"later": (1, 0)}
    with pytest.raises(ConfigError, match="without calling it"):
        timing.set_clock(3.0)


def test_memory_does_not_grow_with_the_count():
    chrono = MultiStageChrono()

    def work():
        for _ in gt.timed_for(range(2000), save_itrs=False):
            with profiler.region("a"), chrono.time("b"), rla.time_tracker("c"):
                rla.time_record("d"), rla.time_record_end("d"), gt.stamp("e", unique=False)

    work(), tracemalloc.start(), work()
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 15_000


def test_resetting_one_api_leaves_the_others_alone(clock):
    installed = profiler.install(profiler.SilentReporter())
    with profiler.region("a"), rla.time_tracker("a"):
        clock.wait(1), gt.stamp("a"), gt.reset_root()
    rla.time_tracker.log()
    assert installed.root.children["a"].stats.total == logger.getkvs()["time_used/total time cost/a"] == 1
    gt.stamp("b"), rla.time_tracker.clear(), profiler.uninstall()
    assert gt.get_times().stamps.order == ["b"]


def test_records_may_overlap_recurse_and_be_abandoned(clock, measured):
    rla.time_record("a"), clock.wait(1), rla.time_record("b"), rla.time_record("a"), clock.wait(2)
    rla.time_record_end("a")
    assert logger.getkvs() == {"time_used/a": 2}
    rla.time_record_end("a"), clock.wait(4), rla.time_record_end("b")
    assert logger.getkvs() == {"time_used/a": 3, "time_used/b": 6}
    rla.time_record("c"), clock.wait(8), rla.time_record("c"), clock.wait(1), rla.time_record_end("c")
    assert measured("time_used") == {"a": (2, 3), "b": (1, 6), "c": (1, 1)}


def test_the_time_tracker_logs_each_name(clock, project):
    with rla.start("task"):
        for _ in range(2):
            with rla.time_tracker("epoch"), logger.open_time_tracker("step"), rla.time_tracker("step"):
                clock.wait(2)
        with contextlib.suppress(KeyError), rla.time_tracker("step"):
            clock.wait(2), {}[0]
        clock.wait(2), logger.log_time_tracker()
    row = project.only_run().metrics().iloc[0]
    labels = ("total calls", "total time cost", "time cost per call", "time cost percentage")
    assert [row[f"time_used/{label}/step"] for label in labels] == [3, 6, 2, 75]
    assert [row[f"time_used/{label}/epoch"] for label in labels] == [2, 4, 2, 50]
