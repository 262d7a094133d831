"""A terminal shows what a long save, restore or repair is doing. A pipe and a short wait show nothing."""

import contextlib
import os
import pty

import pytest

SCRIPT = """
    import numpy as np
    from rla.checkpoints import listing, store
    from rla.text import activity

    def slowed(work):
        return lambda *arguments: (work(*arguments), time.sleep(0.3))[0]

    if "slow" in sys.argv:
        activity.DELAY_SECONDS = 0.05
        activity.advance, store.sync_file = slowed(activity.advance), slowed(store.sync_file)
    else:
        activity.DELAY_SECONDS = 60

    if "repair" in sys.argv:
        from rla.cli import main
        main(["repair", "latest", "-y"])
    elif "tester" in sys.argv:
        tester.configure("t", data_root="runs")
        tester.log_files_gen()
        tester.save_checkpoint({"weight": 1}, checkpoint_name="actor")
    else:
        buffer = np.ones(1 << 20, np.uint8)
        run = rla.start("t", resume="auto", config={"LOG_USED": []})
        run.track_variables("buffer")
        if run.resumed_from is None:
            run.log({"loss": 1})
            run.checkpoint(wait=True)
        os._exit(0)  # unfinished, so that the next start resumes it
"""


def on_terminal(project, *arguments):
    controller, terminal = pty.openpty()
    process = project.spawn(*arguments, stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(controller, "rb", buffering=0) as screen:
        while data := screen.read(1 << 16):
            shown += data
    assert process.wait() == 0, shown
    return shown.decode()


def test_a_long_save_restore_and_repair_show_their_progress(project):
    project.script(SCRIPT)
    for arguments, lines in [
        ([], ["saving buffer  100% of 1", "waiting for a checkpoint to reach the disk"]),
        ([], ["checking checkpoint-0", "reading buffer from checkpoint-0  100% of 1"]),
        (["repair"], ["checking the chunks of"]),
        (["tester"], ["saving actor"]),
    ]:
        shown = on_terminal(project, "slow", *arguments)
        assert all(f"rla: {line}" in shown for line in lines), shown
        assert not shown.rpartition("\x1b[K")[2].startswith(("rla: saving", "rla: waiting", "rla: reading"))


@pytest.mark.parametrize("where", ["a pipe", "a short wait"])
def test_nothing_is_drawn_in(project, where):
    project.script(SCRIPT)
    shown = project.run("slow").stderr if where == "a pipe" else on_terminal(project)
    assert "\x1b[K" not in shown and "saving" not in shown
