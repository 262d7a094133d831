import json
import re

from PIL import Image

import rla
from tests.support import REPOSITORY, history, steps_in_every_view, warnings_in

TINY = ["--seeds", 2, "--chunks", 6, "--updates", 2, "--envs", 2, "--horizon", 8]


def test_the_jax_example_ends_the_same_after_a_kill(project):
    project.write("jax_ppo.py", (REPOSITORY / "examples/jax_ppo.py").read_bytes())
    # One process for two starts, since importing and compiling take most of the time.
    project.script("""
        import functools, json, runpy
        import jax

        class Kill(rla.Observer):
            def on_row(self, row):
                if row["time-step"] == 10 * 16:  # in the fifth chunk, which the other runs have yet to log
                    os.kill(os.getpid(), signal.SIGKILL)

        def run_example(root):
            sys.argv = ["jax_ppo.py", *arguments, "--root", root]
            state = runpy.run_path("jax_ppo.py", run_name="__main__")["state"]
            state = state._replace(key=jax.random.key_data(state.key))
            with open(f"{root}.json", "w") as file:
                file.write(json.dumps([leaf.tolist() for leaf in jax.tree.leaves(state)]))

        mode, *arguments = sys.argv[1:]
        if mode == "kill":
            run_example("whole")
            rla.start_many = functools.partial(rla.start_many, observers=[Kill()])
        run_example("runs")
    """)
    env = {
        "JAX_COMPILATION_CACHE_DIR": str(project.folder.parent / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    }
    killed = project.run("kill", *TINY, status=-9, env=env)
    resumed = project.run("resume", *TINY, env=env)
    assert not warnings_in(killed.stderr + resumed.stderr)

    whole, runs = rla.runs("whole"), rla.runs("runs")
    assert [(run.params["lr"], run.params["seed"]) for run in runs] == [(3e-4, 0), (3e-4, 1), (3e-3, 0), (3e-3, 1)]
    for run, expected in zip(runs, whole, strict=True):
        assert run.status == "finished" and [resume["problems"] for resume in run.resumes] == [[]]
        assert history(run).equals(history(expected))
        assert steps_in_every_view(run, "episode/return") == list(range(16, 13 * 16, 16))
    assert len({history(run)["loss/value"].iloc[-1] for run in runs}) == 4
    state, expected = (json.loads((project.folder / f"{root}.json").read_text()) for root in ("runs", "whole"))
    assert state == expected
    assert Image.open(re.search("The figure is (.*)", resumed.stdout)[1]).width > 1000
