"""A terminal shows how far a long rebuild of views, a repair or a fork is."""

from tests.checkpoints.test_progress import on_terminal

SCRIPT = """
    from rla.analysis import progress
    from rla.cli import main
    from rla.text import activity

    def advance(size, advance=activity.advance):
        advance(size)
        time.sleep(0.1)

    activity.DELAY_SECONDS = progress.DELAY_SECONDS = 0
    activity._SECONDS_BETWEEN_REDRAWS = 0.01
    activity.advance = advance

    def train(**options):
        with rla.start("task", config={"LOG_USED": ["csv", "tensorboard"]}, **options) as run:
            run.track()
            for step in run.steps(3):
                run.log({"loss": step})
        return run

    if "first" in sys.argv:
        train()
    elif "fork" in sys.argv:
        train(fork=rla.runs("runs")[0])
    else:
        main(["repair", "--root", "runs", "-y"])
"""


def test_a_fork_and_a_repair_show_their_progress(project):
    assert "\x1b[K" not in project.script(SCRIPT).run("first").stderr
    rebuilding = ["rebuilding progress.csv  50% of", "rebuilding the event file  100% of"]
    for command, lines in [
        ("fork", ["copying the parent's rows  100% of", *rebuilding]),
        ("repair", ["rebuilding the summary in run.json  100% of", *rebuilding]),
    ]:
        shown = on_terminal(project, command)
        assert all(f"rla: {line}" in shown for line in lines), shown
        assert not shown.rpartition("\x1b[K")[2].startswith(("rla: rebuilding", "rla: copying"))
