"""`output.log` of real processes, and that they behave as they would without it."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap

import pexpect
import psutil
import pytest

import rla
from tests.analysis.building import cli
from tests.ranks.jobs import Job
from tests.support import files_under, wait_for_line, wait_until, warnings_in

KEY, LATE_KEY = "a1b2c3d4e5f6g7h8", "z9y8x7w6v5u4t3s2"
_PRELUDE = """
import ctypes, io, subprocess
libc = ctypes.PyDLL(None)  # holds the GIL
def start(task="task", params=None, capture=True, **options):
    config = {"LOG_USED": [], "SYSTEM_METRICS": False, "CAPTURE_OUTPUT": capture}
    return rla.start(task, params, config=config, **options)
"""


@pytest.fixture(autouse=True)
def buffered(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


def script(project, code):
    return project.script(_PRELUDE + textwrap.dedent(code))


def kept(task="task"):
    (run,) = rla.runs("runs", task)
    return (run.log_dir / "output.log").read_text()


def relay_of(process):
    """The other process that has the pipe in the script's descriptor 1."""
    pipe = os.readlink(f"/proc/{process.pid}/fd/1")

    def find():
        for other in psutil.process_iter(["cmdline"]):
            if "rla.runtime.output.relay" in str(other.info["cmdline"]):
                with contextlib.suppress(OSError):
                    if pipe in [os.readlink(entry) for entry in os.scandir(f"/proc/{other.pid}/fd")]:
                        return other
        return None

    return wait_until(find)


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_all_output_is_kept_masked_and_still_goes_where_it_went(project):
    script(
        project,
        """
        import multiprocessing, psutil
        print("before")
        with start(params={"api_key": os.environ["ONE"]}) as run:
            assert not psutil.Process().children(recursive=True) and not multiprocessing.active_children()
            print("python", os.environ["ONE"])
            libc.printf(b"native\\n")
            os.system("echo child; echo child, to stderr >&2")
            if not os.fork():
                print("forked")
                os._exit(0)
            os.wait()
            run.params["hf_token"] = late = os.environ["TWO"]
            run.log({"y": 1})
            os.write(1, late[:8].encode()), time.sleep(0.05), os.write(1, late[8:].encode() + b"\\n")
            libc.puts(b"x" * 500_000)
            print("unfinished", end="")
            raise ValueError(late)
        """,
    )
    result = project.run(status=1, env={"ONE": KEY, "TWO": LATE_KEY})
    flood = "x" * 500_000
    assert result.stdout == f"before\npython {KEY}\nnative\nchild\nforked\n{LATE_KEY}\n{flood}\nunfinished"
    assert result.stderr.startswith("child, to stderr\nTraceback") and result.stderr.count("Traceback") == 1
    printed, traceback = kept().replace("child, to stderr\n", "", 1).split("Traceback")
    assert printed == f"python ********\nnative\nchild\nforked\n********\n{flood}\nunfinished\n"
    assert traceback.endswith("ValueError: ********\n") and "to stderr" in kept()


def test_one_file_for_both_streams_keeps_their_order_and_is_whole_when_the_run_ends(project):
    script(
        project,
        """
        with start():
            for number in range(2000):
                print(number, file=sys.stderr if number % 3 else sys.stdout)
            sys.stdout.reconfigure(encoding="utf-8")
            sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8")
            print("rewrapped")
        assert open("out").read().endswith("1999\\nrewrapped\\n")
        assert os.path.samestat(os.fstat(1), os.stat("out")) and not sys.__stdout__.line_buffering
        import threading
        assert "rla-output" not in [thread.name for thread in threading.enumerate()]
        start("uncaught")
        1 / 0
        """,
    )
    with open("out", "w") as out:
        project.run(stdout=out, stderr=subprocess.STDOUT, status=1)
    assert kept() == "".join(f"{number}\n" for number in range(2000)) + "rewrapped\n"
    assert (project.folder / "out").read_text() == kept() + kept("uncaught")
    assert kept("uncaught").count("ZeroDivisionError") == 1


def test_last_words_outlive_a_kill_of_the_group_and_a_crash_and_a_resume_appends(project):
    script(
        project,
        """
        import faulthandler
        faulthandler.enable()
        with start(resume="always"):
            ending = open("ending").read()
            print(ending, "from python")
            libc.printf(b"from C\\n")
            if ending == "kill":
                os.write(1, b"no newline")
                os.killpg(0, signal.SIGKILL)
            elif ending == "crash":
                ctypes.string_at(0)
        """,
    )
    for ending, status in (("kill", -signal.SIGKILL), ("crash", -signal.SIGSEGV), ("finish", 0)):
        project.write("ending", ending)
        assert f"{ending} from python\nfrom C\n" in project.run(status=status, start_new_session=True).stdout
    assert kept().startswith("kill from python\nfrom C\nno newline\n") and "crash from python\n" in kept()
    assert "Fatal Python error: Segmentation fault" in kept() and kept().endswith("finish from python\nfrom C\n")
    before = files_under(project.root)
    assert "finish from python" in project.run().stdout and files_under(project.root) == before


def test_each_open_run_gets_the_output_whatever_the_script_does_with_its_streams(project):
    script(
        project,
        """
        class Tee:
            write, flush = sys.stdout.write, sys.stdout.flush

        with start("outer"):
            print("one")
            with start("inner"):
                sys.stdout = Tee()
                print("two")
            print("three")
            lingering = subprocess.Popen("read line; echo late", shell=True, stdin=subprocess.PIPE)
        with start("off", capture=False):
            print("four", flush=True)
        with rla.start_many("batch", over={"seed": [1, 2]}, config={"LOG_USED": []}):
            print("five")
        with start("diverted"):
            print("six")
            os.dup2(os.open("own", os.O_WRONLY | os.O_CREAT), 1)
        print("seven", flush=True)
        os.close(2)
        file = open("took number 2", "w")
        tester.configure("singleton", {"LOG_USED": []}, data_root="runs")
        tester.log_files_gen()
        print("eight")
        file.write("data"), file.close()
        lingering.communicate(b"\\n")
        os.execv("/bin/echo", ["echo", "nine"])
        """,
    )
    assert project.run().stdout.split() == ["one", "two", "three", "four", "five", "six", "late"]
    wait_until(lambda: (project.folder / "own").read_text() == "seven\neight\nnine\n")
    assert [kept(task) for task in ("outer", "inner", "diverted")] == ["one\ntwo\nthree\n", "two\n", "six\n"]
    wait_until(lambda: "eight\n" in kept("singleton"))
    assert (project.folder / "took number 2").read_text() == "data"
    assert not (rla.runs("runs", "off")[0].log_dir / "output.log").exists()
    assert [cli("tail", run.record_date).stdout for run in rla.runs("runs", "batch")] == ["five\n"] * 2


def test_each_rank_keeps_its_own(project):
    script(
        project,
        """
        with start(params={"api_key": sys.argv[1]}) as run:
            print("rank", run.rank, sys.argv[1])
        """,
    )
    Job(project, KEY).end()
    assert kept() == "rank 0 ********\n"
    assert (project.only_run().log_dir / "ranks/1/output.log").read_text() == "rank 1 ********\n"


def test_start_early_keeps_what_precedes_and_follows_the_runs(project):
    script(
        project,
        """
        import threading
        from rla.run.output import start_early

        start_early()
        print("early", os.environ["ONE"])
        thread = threading.Thread(target=lambda: start("first", {"api_key": os.environ["ONE"]}).finish())
        thread.start(), thread.join()
        print("between")
        with start("second"):
            print("during")
            1 / 0
        """,
    )
    with open("out", "w") as out:
        project.run(stdout=out, stderr=out, status=1, env={"ONE": KEY})
    assert kept("first") == "early ********\nbetween\n"
    assert kept("second").startswith("during\nTraceback") and kept("second").count("Traceback") == 1
    assert (project.folder / "out").read_text() == f"early {KEY}\nbetween\n" + kept("second")


def test_a_reader_that_leaves_stops_the_script_and_its_children_as_ever(project):
    script(
        project,
        """
        with start():
            assert subprocess.run(["yes", "child"]).returncode == -signal.SIGPIPE
            while True:
                print("parent")
        """,
    )
    process = project.spawn()
    wait_for_line(process, "child")
    process.stdout.close()
    assert "BrokenPipeError" in process.stderr.read() and process.wait() in (1, 120)
    assert kept().startswith("child\n") and "BrokenPipeError" in kept()


def test_the_relay_ignores_stop_signals_ends_by_itself_and_its_death_costs_one_warning(project):
    script(
        project,
        """
        with start():
            child = subprocess.Popen("read line; echo child", shell=True, stdin=subprocess.PIPE)
            print("ready"), sys.stdin.readline()
            print("still there"), sys.stdin.readline()
            for _ in range(20_000):
                print("without a relay")
            child.communicate(b"\\n")
        with start("next"):
            print("anew"), sys.stdin.readline()
        """,
    )
    process = project.spawn(stdin=subprocess.PIPE)
    wait_for_line(process, "ready")
    relay = relay_of(process)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        relay.send_signal(number)
    print(file=process.stdin, flush=True)
    wait_until(lambda: "still there" in kept())
    relay.kill()
    print(file=process.stdin, flush=True)
    lines = list(iter(process.stdout.readline, "anew\n"))
    relay = relay_of(process)
    process.stdin.close()
    assert "".join(lines).count("without a relay") == 20_000 and "child" in "".join(lines) + process.stdout.read()
    (warning,) = warnings_in(process.stderr.read())
    assert "output.log has died" in warning and process.wait() == 0 and "anew\n" in kept("next")
    wait_until(lambda: has_ended(relay))


def test_a_full_disk_holds_up_neither_the_script_nor_its_output(project, on_small_disk):
    script(
        project,
        """
        with start(root="disk/runs") as run:
            filler = os.open("disk/filler", os.O_WRONLY | os.O_CREAT)
            os.write(filler, bytes(3 << 20))
            for number in range(20_000):
                print("line", number)
            os.ftruncate(filler, 0)
        """,
    )
    result = on_small_disk()
    assert result.stdout == kept() == "".join(f"line {number}\n" for number in range(20_000))


def test_a_terminal_stays_a_terminal(project):
    script(
        project,
        """
        import curses, pdb, readline, rich.console, tqdm
        with start():
            print("terminal:", sys.stdout.isatty(), sys.stderr.isatty(), *os.get_terminal_size(1))
            rich.console.Console().print("[red]red[/red]")
            for _ in tqdm.trange(300, mininterval=0, miniters=1):
                pass
            print("hello", input("name? "))
            while os.get_terminal_size(1).columns != 50:
                time.sleep(0.01)
            pdb.Pdb(nosigint=True).set_trace()
            print("pressed", curses.wrapper(lambda window: (window.addstr("press"), window.getkey())[1]))
            os.system("seq 7000 8000 | more; seq 7000 8000 | less")
            print("waiting")
            time.sleep(60)
        """,
    )
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    with pexpect.spawn(sys.executable, ["train.py"], env=env, dimensions=(30, 100), timeout=120) as terminal:
        for shown in ("terminal: True True 100 30\r\n", "\x1b[31mred", "300/300", "name? "):
            terminal.expect_exact(shown)
        terminal.sendline("ada"), terminal.expect_exact("hello ada\r\n")
        terminal.setwinsize(20, 50)
        terminal.expect_exact("(Pdb) "), terminal.sendline("p 6 * 7"), terminal.expect_exact("42\r\n")
        terminal.sendline("c"), terminal.expect_exact("press")
        assert terminal.waitnoecho()
        terminal.send("q"), terminal.expect_exact("pressed q\r\n")
        for _ in range(1 + bool(shutil.which("less"))):
            terminal.expect_exact("7010\r"), terminal.waitnoecho(), terminal.send("q")
        terminal.expect_exact("waiting\r\n")
        assert terminal.getecho()
        terminal.sendintr(), terminal.expect_exact("KeyboardInterrupt"), terminal.expect(pexpect.EOF)
    assert kept().startswith("terminal: True True 100 30\nred\n100%") and kept().count("/300") == 1
    assert "hello ada\n" in kept() and "\x1b" not in kept() and kept().endswith("KeyboardInterrupt\n")


def test_under_pytest_the_streams_are_copied_and_stay_pytests(capfd):
    stream = sys.stdout
    with rla.start("task", {"api_key": KEY}, config={"LOG_USED": []}):
        print("out", KEY), print("err", file=sys.stderr), os.write(1, b"native\n")
        assert capfd.readouterr() == (f"out {KEY}\nnative\n", "err\n")
    assert kept() == "out ********\nerr\n" and sys.stdout is stream and "write" not in vars(stream)


def test_a_run_goes_on_over_the_cells_of_a_notebook(project):
    script(
        project,
        """
        import json
        from IPython.core.interactiveshell import InteractiveShell

        class OutStream(io.StringIO):
            __module__ = "ipykernel.iostream"

        sys.stdout = shown = OutStream()
        shell = InteractiveShell.instance(user_ns={"start": start})
        for cell in ("run = start(); print(1)", "print(2)", "print(3); run.finish()", "print(4)"):
            shell.run_cell(cell).raise_error()
        json.dump(shown.getvalue().split(), sys.__stdout__)
        """,
    )
    assert json.loads(project.run(env={"IPYTHONDIR": str(project.folder.parent)}).stdout) == list("1234")
    assert kept() == "1\n2\n3\n"


def test_a_script_can_still_sync_the_file_that_it_prints_to(project):
    script(
        project,
        """
        import multiprocessing
        sync = os.fsync
        with start():
            print("synced")
            os.fsync(sys.stdout)
            assert open("job.out").read() == "synced\\n"
            os.fdatasync(1)
            child = multiprocessing.get_context("fork").Process(target=os.fsync, args=[1])
            child.start()
            child.join()
            assert child.exitcode == 0
            try:
                os.fsync(2)
            except OSError:
                print("a pipe refuses")
        assert os.fsync is sync
        """,
    )
    with open("job.out", "w") as out:
        result = subprocess.run([sys.executable, "train.py"], stdout=out, stderr=subprocess.PIPE, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    assert kept() == "synced\na pipe refuses\n"


def test_tail_prefers_what_was_printed():
    with rla.start("task", config={"LOG_USED": []}) as run:
        rla.logger.info("logged")
        assert cli("tail", "-n", 1).stdout == "logged\n"
        print("printed")
    assert cli("tail").stdout == "printed\n" and cli("tail", "--log", "-n", 1).stdout == "logged\n"
    os.utime(run.log_dir / "output.log", (0, 0))
    assert "log.txt has newer lines" in cli("tail").stderr
    assert "Give one of them" in cli("tail", "--log", "--metrics", status=2).stderr
