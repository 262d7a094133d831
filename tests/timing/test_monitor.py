import fcntl
import os
import pty
import re
import select
import signal
import struct
import termios
import threading

import numpy as np
import pyte
import pytest
import torch
import yaml

import rla
from rla import logger
from rla.errors import ConfigError, UsageError
from rla.monitor import screen
from tests.support import QUIET, board, wait_for_line, warnings_in

TIME = r"[\d.]+ [mun]?s"


class Terminal:
    """The project's script on a real pseudo-terminal, as a person would see it."""

    def __init__(self, project, columns=70, **env):
        self.screen, self.raw = pyte.Screen(columns, 40), b""
        self._stream = pyte.ByteStream(self.screen)
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))
        self.process = project.spawn(
            env={"TERM": "xterm"} | env,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=lambda: (fcntl.ioctl(0, termios.TIOCSCTTY, 0), signal.signal(signal.SIGINT, signal.SIG_DFL)),
        )
        os.close(slave)

    @property
    def lines(self):
        return [line.rstrip() for line in self.screen.display if line.strip()]

    def read(self):
        assert select.select([self.master], [], [], 60)[0], self.lines
        try:
            data = os.read(self.master, 4096)
        except OSError:
            return False
        self.raw += data
        self._stream.feed(data)
        return True

    def wait_for(self, pattern):
        while not (self.lines and re.fullmatch(pattern, self.lines[-1])):
            assert self.read(), self.lines

    def finish(self):
        while self.read():
            pass
        os.close(self.master)
        return self.process.wait()


def assert_lines(lines, *patterns):
    assert len(lines) == len(patterns) and all(map(re.fullmatch, patterns, lines)), lines


MONITORED = """
    def look():
        if sys.stdin.isatty():
            os.read(0, 1)

    if sys.stdin.isatty():
        import tty
        tty.setcbreak(0)
    stdout, sys.stdout = sys.stdout, None
    rla.start("task", config={"LOG_USED": "stdout"})
    sys.stdout = stdout
    with logger.section("Load", total_steps=4):
        logger.progress(1), look()
        print("printed"), logger.warn("warned")
        with logger.section("Check \\x1b[2J") as check:
            logger.set_successful(False)
    for step in logger.loop(range(3)):
        with logger.section("train"):
            logger.store(loss=step, **{"a very long name " * 3: 1} if step == 1 else {}), logger.write()
        if step == 0:
            logger.new_line()
        if step == 1:
            look()
    print("after", check.is_successful, sys.stdout is sys.__stdout__)
"""
KEPT = [
    rf"  Check \\x1b\[2J ... failed after {TIME}",
    rf"Load ... done in {TIME}",
    rf"1/3 \| train {TIME} \| loss 0",
    rf"3/3 \| 0:00:\d\d \| train {TIME} \| loss 2 \| a very.*",
]


def test_a_terminal_shows_one_live_line_below_the_output(project):
    terminal = Terminal(project.script(MONITORED))
    terminal.wait_for(r"Load \.\.\. 25%"), os.write(terminal.master, b" ")
    terminal.wait_for(rf"2/3 \| 0:00:\d\d \| ETA 0:00:\d\d \| train {TIME} \| loss 1 \| a very.*")
    assert_lines(terminal.lines[:-1], "printed", "warned", *KEPT[:3])
    os.write(terminal.master, b" ")
    assert terminal.finish() == 0
    assert_lines(terminal.lines, "printed", "warned", *KEPT, ".*name.*1", "after False True")
    assert_lines((project.only_run().log_dir / "log.txt").read_text().splitlines()[1:], "warned", *KEPT)


@pytest.mark.parametrize("target", ["pipe", "file", "dumb terminal"])
def test_elsewhere_there_are_plain_lines(project, target):
    project.script(MONITORED.replace("sys.stdin.isatty()", "False"))
    if target == "pipe":
        text = project.run().stdout
    elif target == "file":
        with open("out.txt", "w") as file:
            project.run(stdout=file)
        text = (project.folder / "out.txt").read_bytes().decode()
    else:
        (terminal := Terminal(project, TERM="dumb")).finish()
        text = terminal.raw.decode().replace("\r\n", "\n").replace("warned\n", "")
    assert "\x1b" not in text and "\r" not in text
    assert_lines(text.splitlines(), "printed", *KEPT, "after False True")


def test_sections_leave_the_progress_bar_of_a_run_intact(project):
    project.script("""
        with rla.start("task") as run, logger.section("all"):
            for step in run.steps(2):
                with logger.section("step"):
                    time.sleep(0.25)
    """)
    terminal = Terminal(project, columns=250)
    assert terminal.finish() == 0
    assert_lines(
        terminal.lines[1:], *[rf"  step ... done in {TIME}"] * 2, r"task .* 2/2 .*", rf"all ... done in {TIME}"
    )


HELD = """
    with rla.start("task"), logger.section("save"):
        with logger.delayed_keyboard_interrupt():
            with logger.delayed_keyboard_interrupt():
                print("ready", flush=True), input()
            print("completed")
        print("went on")
"""


def test_ctrl_c_on_a_terminal_waits_for_the_block(project):
    terminal = Terminal(project.script(HELD))
    while "ready" not in terminal.lines:
        terminal.read()
    os.write(terminal.master, b"\x03")
    while not any("takes effect" in line for line in terminal.lines):
        assert terminal.read()
    os.write(terminal.master, b"\n")
    assert terminal.finish() == -signal.SIGINT and project.only_run().status == "interrupted"
    assert "completed" in terminal.lines and "went on" not in terminal.lines
    assert any(line.startswith("save ... failed after") for line in terminal.lines)


def test_a_held_signal_reaches_the_training_loop_but_no_forked_worker_holds_it(project):
    process = project.script("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with logger.delayed_keyboard_interrupt():
            if os.fork() == 0:
                try:
                    signal.raise_signal(signal.SIGINT)
                except KeyboardInterrupt:
                    os._exit(7)
                os._exit(0)
            print("child", os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        for step in rla.start("task").steps(9):
            with logger.delayed_keyboard_interrupt():
                os.kill(os.getpid(), signal.SIGINT)
    """).spawn()
    assert wait_for_line(process, "child") == "child 7" and process.wait() == 130
    assert project.only_run().checkpoints() == [0]


def test_holding_ctrl_c_in_a_thread_does_no_harm():
    results, earlier = [], signal.getsignal(signal.SIGINT)
    thread = threading.Thread(target=logger.delayed_keyboard_interrupt()(results.append), args=[1])
    thread.start(), thread.join()
    assert results == [1] and signal.getsignal(signal.SIGINT) is earlier


def test_a_partial_section_is_one_unit_over_several_entries(clock, capsys):
    for done in (1, 2, 3):
        with logger.section("epoch", total_steps=3, is_partial=True) as section:
            clock.wait(2), section.progress(done)
        clock.wait(100)
    for step in logger.loop(range(4)):
        with logger.section("epoch", total_steps=4, is_partial=True):
            clock.wait(15), logger.progress(step + 1)
        if step == 1:
            logger.new_line()
    assert capsys.readouterr().out.splitlines() == [
        "epoch ... done in 6.000 s",
        "2/4 | 0:00:15 | ETA 0:00:45 | epoch 50% 60.00 s",
        "4/4 | 0:01:00 | epoch 60.00 s",
    ]


def test_times_are_smoothed_and_a_long_wait_in_a_pipe_shows_progress(clock, capsys, monkeypatch):
    for step in (loop := logger.loop(iter(range(99)))):
        with logger.section("work"):
            clock.wait(11 if step == 20 else 1)
        if step == 20:
            break
    logger.finish_loop(), loop.close()
    (
        monkeypatch.setattr(screen, "SECONDS_BETWEEN_PLAIN_LINES", 0),
        monkeypatch.setattr(screen, "SECONDS_BETWEEN_REDRAWS", 0),
    )
    with pytest.raises(KeyError), logger.section("load", total_steps=8):
        logger.progress(np.int64(2)), {}[0]
    expected = ["21 | 0:00:20 | work 2.000 s", "load ...", "load ... 25%", "load ... failed after 0 s"]
    assert capsys.readouterr().out.splitlines() == expected


def test_a_failure_inside_a_loop_stays_on_its_line(clock, capsys):
    for step in logger.loop(range(3)):
        with logger.section("eval") as section:
            clock.wait(1), section.set_successful(step != 1)
    assert capsys.readouterr().out == "3/3 | 0:00:03 | eval 1.000 s (1 failed)\n"


def test_indicators_become_rows_and_histograms(project, capsys):
    with rla.start("task") as run:
        logger.add_indicator("reward", queue_limit=3), logger.add_indicator("quiet", is_histogram=False, is_print=False)
        logger.set_global_step(10), logger.store(reward=1, quiet=1.0), logger.store("reward", np.array([[2, 3]]))
        logger.store({"loss": torch.tensor([1.0, 2.0], requires_grad=True)}), logger.store(loss="text")
        assert logger.write()["reward"] == 2
        logger.set_global_step(20), logger.store(reward=np.float32(7)), logger.write(), logger.info(one=1, two=2.5)
    rows = project.only_run().metrics().drop(columns="timestamp").fillna(-1).to_dict("list")
    assert rows == {"time-step": [10, 20], "reward": [2, 4], "quiet": [1, -1], "loss": [1.5, -1]}
    assert board(run).Tags()["histograms"] == ["reward/histogram"]
    assert [event.histogram_value.max for event in board(run).Histograms("reward/histogram")] == [3, 7]
    out, err = capsys.readouterr()
    assert "| reward    | 2 " in out and "quiet" not in out and "| one | 1          |\n| two | 2.5 " in out
    assert len(warnings_in(err)) == 1


def test_a_loop_counts_the_steps_unless_something_else_does(project):
    with rla.start("task", config=QUIET):
        for _ in logger.loop(range(5, 7)):
            for _ in logger.loop("ab"):
                logger.store(a=1)
            logger.write()
        for _ in logger.loop(range(2)):
            logger.store(a=1), logger.write(), logger.set_global_step(100)
    assert list(project.only_run().metrics()["time-step"]) == [5, 6, 0, 100]


def test_a_queue_comes_back_with_a_checkpoint(project):
    logger.add_indicator("reward", queue_limit=2)
    with rla.start("task", config=QUIET) as run:
        logger.store(reward=1), run.checkpoint(), logger.store(reward=100)
    with rla.start("task", config=QUIET, resume=run.record_date):
        logger.store(reward=3)
        assert logger.write()["reward"] == 2


@pytest.mark.parametrize(
    "top", [b"", b"\xef\xbb\xbf", b"#!/usr/bin/python\r\n# coding: latin-1\r\n"], ids=["plain", "bom", "shebang"]
)
def test_progress_goes_to_the_trial_file_and_on_request_the_script(project, top):
    body = b'"""Doc."""\r\nx = 1 # \xe9' if b"latin" in top else b'"""Doc."""\nx = 1\n'
    (script := project.write("script.py", top + body)).chmod(0o750)
    with rla.start("task", config=QUIET) as run:
        run.log({"loss": 1.0}), logger.save_progress()
        assert script.read_bytes() == top + body
        for loss in (0.5, 0.25):
            run.log({"loss": loss, "coding: x\nraise": "数据\nraise"}), logger.save_progress(script)
    trial = yaml.safe_load((run.log_dir / "trial.yaml").read_bytes())
    assert (trial["step"], trial["progress"]) == (2, {"loss": 0.25, "coding: x\nraise": "数据\nraise"})
    text, names = script.read_bytes(), {}
    exec(compile(text, "script.py", "exec"), names)
    assert text.startswith(top + b"# rla| run: ") and text.count(b"# rla| loss: ") == text.count(b"loss: 0.25") == 1
    assert re.sub(rb"# rla\| .*\n", b"", text) == top + body and (b"\r" in top) == (b"0.25\r\n" in text)
    assert (names["x"], names["__doc__"], script.stat().st_mode & 0o777) == (1, "Doc.", 0o750)


def test_misuse_is_named():
    for error, call, message in [
        (UsageError, lambda: logger.progress(1), "needs a section"),
        (UsageError, logger.save_progress, "no run"),
        (ConfigError, lambda: logger.section("a", total_steps="many"), "number of steps"),
        (ConfigError, lambda: logger.store("loss"), "a name and a value"),
        (ConfigError, lambda: logger.add_indicator("a", queue_limit=-1), "queue_limit"),
    ]:
        with pytest.raises(error, match=message):
            call()
