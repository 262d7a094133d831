import json
import signal
import types

import pandas as pd
import pynvml
import pytest
from click.testing import CliRunner

import rla
import rla.gtimer as gt
from rla import logger, profiler
from rla.benchmark import MultiStageChrono, make_report
from rla.cli import main
from rla.run import current, measuring
from rla.timing import profile
from tests.support import PASSWORD, files_under, json_rows, strict_json, wait_until, warnings_in


def command(*arguments, status=0):
    result = CliRunner().invoke(main, ["profile", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def blocks(*arguments):
    found = strict_json(command(*arguments, "--json"))["blocks"]
    return {"/".join([b["api"], *b["path"]]): (b["count"], round(b["total"], 6), round(b["self"], 6)) for b in found}


def timed_run(clock, **seconds):
    with rla.start("task") as run, profiler.region("epoch"):
        for name, each in seconds.items():
            with profiler.region(name):
                clock.wait(each)
    return run


def beat():
    current.run.observers.on_heartbeat()


def test_every_api_is_kept_and_can_be_logged(clock, tester, project):
    with profiler.region("outer"), rla.time_tracker("tracked"), logger.section("section"):
        clock.wait(1)
        with profiler.region("inner"), MultiStageChrono().time("stage"):
            rla.time_used_wrap("wrapped", clock.wait, 2)
    for _ in gt.timed_for([1, 2], "loop"):
        gt.wrap(name="f")(clock.wait)(1), gt.stamp("stamp")
    logger.log_timing(), tester.finish()
    assert blocks() == {
        "profiler/outer": (1, 3, 1),
        "profiler/outer/inner": (1, 2, 2),
        "time_tracker/tracked": (1, 3, 3),
        "sections/section": (1, 3, 3),
        "benchmark/stage": (1, 2, 2),
        "time_used/wrapped": (1, 2, 2),
        "gtimer/loop": (2, 2, 0),
        "gtimer/loop/stamp": (2, 2, 0),
        "gtimer/loop/stamp/f": (2, 2, 2),
    }
    row = project.only_run().metrics().iloc[-1]
    assert {key: row[f"time_used/{key}"] for key in blocks()} == pytest.approx({k: v[1] for k, v in blocks().items()})


def test_a_run_gets_its_own_times_whatever_is_reset(clock):
    timed_run(clock, earlier=1), gt.stamp("before")
    with rla.start("task"):
        for reset in (gt.reset, gt.reset_root, gt.reset):
            with profiler.region("epoch"):
                clock.wait(1), gt.stamp("step")
            reset(), profiler.install(profiler.SilentReporter()), profiler.uninstall()
    assert blocks() == {"profiler/epoch": (3, 3, 3), "gtimer/step": (3, 3, 3)}


def test_a_killed_run_has_its_open_blocks_and_a_resume_adds_to_them(project):
    project.script("""
        rla.store.liveness.HEARTBEAT_SECONDS = 0.05
        with rla.start("task", resume="auto"), rla.profiler.region("train"):
            if os.fork() == 0:
                with rla.profiler.region("child"):
                    sys.exit()
            os.wait()
            with rla.profiler.region("step"):
                time.sleep(0.1)
            time.sleep(int(sys.argv[1]))
    """)
    process = project.spawn(60)
    path = wait_until(lambda: next(project.root.rglob("timing.json"), None))
    wait_until(lambda: blocks().get("profiler/train/step", [0])[0] and list(project.root.rglob("system.jsonl")))
    process.send_signal(signal.SIGKILL), process.wait()
    killed = blocks()
    assert killed["profiler/train"][0] == 0 and killed["profiler/train"][1] >= killed["profiler/train/step"][1] >= 0.1
    project.run(0)
    assert {key: value[0] for key, value in blocks().items()} == {"profiler/train": 1, "profiler/train/step": 2}
    assert (
        strict_json(path.read_bytes())["seconds"] >= blocks()["profiler/train"][1] >= killed["profiler/train"][1] + 0.1
    )


def test_the_table_has_total_self_count_and_share(clock):
    run = timed_run(clock, quick=1, **{"slow\x1b[2J": 3})
    path = run.log_dir / "timing.json"
    stored = json.loads(path.read_text()) | {"seconds": 8}
    path.write_bytes(b"\xef\xbb\xbf" + json.dumps(stored, indent=1).replace("\n", "\r\n").encode())
    assert command(run.record_date).splitlines() == [
        f"task {run.record_date}, 8.000 s",
        "",
        "profiler         total     self  count  share",
        "-------------  -------  -------  -----  -----",
        "epoch          4.000 s      0 s      1  50.0%",
        ". slow\\x1b[2J  3.000 s  3.000 s      1  37.5%",
        ". quick        1.000 s  1.000 s      1  12.5%",
    ]


def test_a_stamp_that_began_before_the_run_has_at_most_the_whole_share(clock):
    clock.wait(3000)
    with rla.start("task"):
        gt.stamp("set up"), clock.wait(1000), gt.stamp("train")
    assert [block["share"] for block in strict_json(command("--json"))["blocks"]] == [0.75, 0.25]


def test_two_runs_show_what_got_slower(clock):
    first = timed_run(clock, sample=2, train=1, log=1, old=0.5).record_date
    second = timed_run(clock, sample=1, train=9, log=1, added=0.25).record_date
    lines = [" ".join(line.split()) for line in command(first, second).splitlines()[5:]]
    assert lines == [
        "profiler: epoch > train 1 -> 1 1.000 s 9.000 s +800% +8.000 s slower",
        "profiler: epoch 1 -> 1 4.500 s 11.25 s +150% +6.750 s slower",
        "profiler: epoch > added - -> 1 - 250.0 ms +250.0 ms new",
        "profiler: epoch > log 1 -> 1 1.000 s 1.000 s +0% +0 s same",
        "profiler: epoch > old 1 -> - 500 ms - -500 ms gone",
        "profiler: epoch > sample 1 -> 1 2.000 s 1.000 s -50% -1.000 s faster",
    ]
    worst = strict_json(command(first, second, "--json"))["blocks"][0]
    assert (worst["path"], worst["ratio"], worst["lost"], worst["before"]["total"]) == (["epoch", "train"], 9, 8, 1)


def test_the_command_names_what_is_wrong(clock, capsys):
    assert "does not exist" in command(status=1)
    (untimed := rla.start("task")).finish()
    assert "has no timing" in command(untimed.record_date, status=1)
    # While it is the only run: which of two dates is nearer depends on the time of day.
    refusal = command("2001/01/01/00-00-00-000000", status=1)
    assert "No selected run is called" in refusal and untimed.record_date in refusal
    run = timed_run(clock, a=1)
    assert f"Choose from: {run.record_date}, {untimed.record_date}." in command("yesterday", status=1)
    assert "fits 2 runs" in command(run.record_date[:4], status=1)
    for text, message in [
        ("{", "Cannot read"),
        ('{"format_version": 2}', "Upgrade rla"),
        ('{"format_version": 1, "seconds": 1, "trees": {"a": [{"path": []}]}}', "not a timing profile"),
    ]:
        (run.log_dir / "timing.json").write_text(text)
        assert message in command(status=1)
    with rla.start("task", resume=run.record_date), profiler.region("again"):
        pass
    assert list(blocks()) == ["profiler/again"] and "timing starts afresh" in capsys.readouterr().err


def test_the_profile_is_bounded_and_has_no_password(clock, project, monkeypatch, capsys):
    monkeypatch.setattr(profile, "MAX_PLACES", 3)
    with rla.start("task", config={"REMOTE_SETTING": {"password": PASSWORD}}):
        for seconds in range(5):
            with profiler.region(f"{PASSWORD} {seconds}"), rla.time_tracker(PASSWORD):
                clock.wait(seconds)
        beat(), logger.log_timing(), logger.log_time_tracker()
    assert [key for key in blocks() if "profiler" in key] == [f"profiler/******** {n}" for n in (4, 3, 2)]
    assert len(warnings_in(capsys.readouterr().err)) == 1
    assert not any(PASSWORD.encode() in data for data in files_under(project.root).values())


def test_a_profile_that_cannot_be_written_costs_one_warning(capsys):
    with rla.start("task", config={"SYSTEM_METRICS": False}) as run, profiler.region("a"):
        (run.log_dir / "timing.json").mkdir(), beat(), beat(), (run.log_dir / "timing.json").rmdir()
    assert len(warnings_in(capsys.readouterr().err)) == 1 and list(blocks()) == ["profiler/a"]
    assert not (run.log_dir / "system.jsonl").exists()


@pytest.fixture
def driver(monkeypatch):
    """Stands in for libnvidia-ml, below the real bindings. The second card is denied, the third has no power sensor."""

    def fill(target, **fields):
        for name, value in fields.items():
            setattr(target._obj, name, value)
        return 0

    library = types.SimpleNamespace(
        power=iter([lambda out: fill(out, value=250_500), lambda out: pynvml.NVML_ERROR_NOT_SUPPORTED] * 9),
        nvmlInitWithFlags=lambda flags: 0,
        nvmlShutdown=lambda: 0,
        nvmlDeviceGetCount_v2=lambda out: fill(out, value=3),
        nvmlDeviceGetHandleByIndex_v2=lambda index, card: pynvml.NVML_ERROR_NO_PERMISSION * (index.value == 1),
        nvmlDeviceGetUtilizationRates=lambda card, out: fill(out, gpu=87),
        nvmlDeviceGetMemoryInfo=lambda card, out: fill(out, used=3 << 30, total=80 << 30),
        nvmlDeviceGetTemperature=lambda card, sensor, out: fill(out, value=61),
        nvmlDeviceGetPowerUsage=lambda card, out: next(library.power)(out),
        nvmlDeviceGetName=lambda card, out, size: setattr(out, "value", b"Fake GPU") or 0,
    )
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})


def test_system_metrics_are_sampled_rarely_and_kept_apart(driver, project):
    with rla.start("task") as run:
        run.log({"reward": 1.0}, step=7), beat()
        wait_until(lambda: (run.log_dir / measuring.SYSTEM_FILE).exists() and json_rows(run, measuring.SYSTEM_FILE))
        beat(), sum(range(3_000_000))
    first, last = json_rows(run, measuring.SYSTEM_FILE)
    card = {"percent": 87, "memory_used_bytes": 3 << 30, "memory_total_bytes": 80 << 30, "celsius": 61}
    assert {key: value for key, value in first.items() if key.startswith("gpu/")} == {
        "gpu/0/watts": 250.5,
        **{f"gpu/{index}/{key}": value for index in (0, 2) for key, value in card.items()},
    }
    assert last["time-step"] == 7 and last["cpu/process_percent"] > 0 and 0 < last["cpu/machine_percent"] <= 100
    assert last["memory/process_bytes"] > 1e7 and last["disk/free_bytes"] > 0
    assert len(pd.read_json(run.log_dir / measuring.SYSTEM_FILE, lines=True)) == 2
    assert list(project.only_run().metrics()) == ["time-step", "timestamp", "reward"]


def test_a_peak_of_memory_between_two_samples_is_recorded(project):
    project.script("""
        with rla.start("task"):
            print(len(b"x" * 200_000_000))
    """).run()
    last = json_rows(project.only_run(), measuring.SYSTEM_FILE)[-1]
    assert last["memory/process_bytes"] < 2e8 < last["memory/peak_bytes"] < 4e8


def test_a_report_names_the_gpu(driver, monkeypatch):
    assert make_report(MultiStageChrono())["gpu"] is None
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    assert make_report(MultiStageChrono())["gpu"] == "Fake GPU"


def test_timing_and_starting_load_nothing_heavy(project):
    result = project.script("""
        import random, rla.benchmark, rla.gtimer, rla.lab, rla.profiler
        state = random.getstate()
        with rla.start("task"), logger.section("a"), rla.profiler.region("b"):
            logger.store(a=1.0), rla.gtimer.stamp("c")
            print({"numpy", "psutil", "pynvml", "rich"} & set(sys.modules))
        print(random.getstate() == state)
    """).run()
    assert "\nset()\n" in result.stdout and result.stdout.endswith("True\n") and result.stderr == ""
