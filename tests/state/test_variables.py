"""`run.track_variables`, in real processes that are killed. Needs no framework, so it runs on every Python."""

import hashlib
import re
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

import rla
from rla.errors import CheckpointError, ConfigError
from tests.support import history, warnings_in

START = """
import collections, dataclasses, random, threading
import numpy as np
root, kill_at = sys.argv[1], int(os.environ.get("KILL_AT", -1))
def finish(run, step, value):
    run.log({"value": float(value)})
    if step == kill_at:
        run.checkpoint(wait=True) if "ON_DEMAND" in os.environ else time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)
"""
FLAT = """
run = rla.start("flat", root=root, resume="auto", config={"LOG_USED": ["csv"]})
random.seed(0), np.random.seed(0)
obs, total, pair, recent = np.zeros(2), 0, (0, 1), collections.deque(maxlen=3)
same, lock, log = recent, threading.Lock(), open("log.txt", "a")
def score():
    return total + sum(same)
run.track_variables()
for step in run.steps(range(1, 13), checkpoint_every=3):
    obs = obs + np.random.normal(size=2)
    total += random.random()
    pair = (pair[1], sum(pair))
    recent.append(obs[0])
    if step == 2:
        late = [step]
    if step >= 2:
        late.append(step)
        total += sum(late)
    finish(run, step, score() + pair[0])
"""
WITH_GLOBALS = """
count, seen = 0, []
class Schedule:
    def rate(self):
        global count
        count += 1
        return 1 / count
def main():
    run = rla.start("flat", root=root, resume="auto")
    total, schedule = 0.0, Schedule()
    def add(value):
        nonlocal total
        total += value
    run.track_variables()
    for step in run.steps(range(1, 13), checkpoint_every=3):
        add(schedule.rate())
        seen.append(step)
        finish(run, step, total + sum(value * total for value in seen))
main()
"""
BY_NAME = """
@dataclasses.dataclass(frozen=True)
class State:
    weights: tuple
class Trainer:
    def fit(self):
        with rla.start("flat", root=root, resume="auto") as run:
            state, self.updates = State((0.0,)), 0
            run.track_variables("state", "self", "made_later")
            for step in run.steps(range(1, 13), checkpoint_every=3):
                made_later = step if step == 1 else made_later * 2
                state, self.updates = State((state.weights[0] + step,)), self.updates + 1
                finish(run, step, state.weights[0] + self.updates + made_later)
Trainer().fit()
"""
SET_UP_AFTER_TRACKING = """
run = rla.start("flat", root=root, resume="auto")
rng = np.random.default_rng(0)
run.track_variables()
total, weights = 0, rng.normal(size=2)
for step in run.steps(range(1, 13), checkpoint_every=3):
    total += weights.sum() + rng.normal()
    weights *= 0.5
    finish(run, step, total)
"""
TWO_LOOPS = """
run = rla.start("flat", root=root, resume="auto")
total, rate = 0, 1
run.track_variables()
for step in run.steps(range(1, 5), checkpoint_every=3):
    total += rate
    finish(run, step, total)
rate = 10
for step in run.steps(range(5, 13), checkpoint_every=3):
    total += rate
    rate += 1
    finish(run, step, total)
"""
OTHER_MODULES = """
import helpers
from helpers import Board
RNG = np.random.default_rng(0)
def draw():
    return RNG.normal()
SAMPLERS = {"normal": draw}
def main():
    run, board = rla.start("flat", root=root, resume="auto"), Board()
    run.track_variables()
    for step in run.steps(range(1, 13), checkpoint_every=3):
        helpers.epsilon *= 0.9
        finish(run, step, helpers.epsilon + board.move() + SAMPLERS["normal"]())
main()
"""
HELPERS = """
import random
BLACK, WHITE, epsilon, rng = [0], [1], 1.0, random.Random(0)
class Board:
    turn = None
    def move(self):
        self.turn = WHITE if self.turn is BLACK else BLACK
        return self.turn[0] + rng.random()
"""
LOOP_IN_A_CALLEE = """
class Agent:
    def __init__(self):
        self.weight, self.updates = 0.0, 0
    def state_dict(self):
        return {"weight": self.weight}
    def load_state_dict(self, state):
        self.weight = state["weight"]
def train(agent):
    total = 0
    def add(value):
        nonlocal total
        total += value
    for step in run.steps(range(1, 13), checkpoint_every=3):
        if step == 2:
            import json
        add(step)
        agent.weight, agent.updates = agent.weight + total, agent.updates + 1
        finish(run, step, agent.weight + agent.updates + (step > 2 and json.loads("1")))
run, agent = rla.start("flat", root=root, resume="auto"), Agent()
run.track_variables()
train(agent)
"""
BACK_AT_THE_FIRST_VALUE = """
def main():
    run, total, rate = rla.start("flat", root=root, resume="auto"), 0, 1
    run.track_variables()
    rate = 5
    def add():
        nonlocal total
        total += rate
    for step in run.steps(range(1, 13), checkpoint_every=3):
        add()
        rate = 1
        finish(run, step, total)
main()
"""


def in_main(code):
    return f"def main():\n{textwrap.indent(code, '    ')}\nmain()\n"


SCRIPTS = {
    "module": FLAT,
    "main": in_main(FLAT),
    "globals": WITH_GLOBALS,
    "by name": BY_NAME,
    "set-up after tracking": in_main(SET_UP_AFTER_TRACKING),
    "two loops": TWO_LOOPS,
    "other modules": OTHER_MODULES,
    "loop in a callee": LOOP_IN_A_CALLEE,
    "back at the first value": BACK_AT_THE_FIRST_VALUE,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_flat_script_resumes_exactly_and_without_a_warning(name, project):
    project.script(START + SCRIPTS[name]).write("helpers.py", HELPERS)
    starts = [project.run("straight")]
    starts.append(project.run("killed", env={"KILL_AT": "4"}, status=-9))
    starts.append(project.run("killed", env={"KILL_AT": "8", "ON_DEMAND": "1"}, status=-9))
    starts.append(project.run("killed"))
    (straight,), (killed,) = rla.runs("straight"), rla.runs("killed")
    assert history(killed).equals(history(straight)) and len(history(killed)) == 12
    assert killed.resumes[-1] == {"step": 8, "problems": []}
    assert [line for start in starts for line in warnings_in(start.stderr)] == []


class Stop(Exception):
    pass


def start():
    return rla.start("variables", resume="auto", config={"LOG_USED": ["csv"]})


def test_what_the_loop_never_changed_keeps_the_new_value():
    def train(folder, settings, stop_at):
        with start() as run:
            total = 0
            run.track_variables()
            for step in run.steps(6, checkpoint_every=2):
                total += settings["rate"]
                if step == stop_at:
                    raise Stop
            return folder, settings, total

    with pytest.raises(Stop):
        train("old", {"rate": 1}, 2)
    assert train("new", {"rate": 10}, None) == ("new", {"rate": 10}, 2 + 40)


def test_a_checkpoint_has_the_variables_by_name_without_the_excluded():
    with start() as run:
        total, scratch = 0, []
        run.track_variables(exclude=["scratch"])
        for step in run.steps(3, checkpoint_every=1):
            total += 2
            scratch.append(step)
    assert rla.runs("runs")[-1].load_checkpoint() == (2, {"total": 6, "step": 2})


def test_an_objects_paths_stay_those_of_the_new_process():
    def train(folder, stop_at):
        with start() as run:
            agent = SimpleNamespace(scratch=folder, updates=0)
            run.track_variables()
            for step in run.steps(6, checkpoint_every=2):
                agent.updates += 1
                if step == stop_at:
                    raise Stop
            return vars(agent)

    with pytest.raises(Stop):
        train("/scratch/1", 2)
    assert train("/scratch/2", None) == {"scratch": "/scratch/2", "updates": 6}


def test_into_gets_what_a_variable_held_at_the_checkpoint():
    with start() as run:
        weights, first, second, best = np.zeros(1), [1], [2], None
        run.track_variables()
        for step in run.steps(3, checkpoint_every=1):
            weights, first, second, best = weights + 1, second, first, SimpleNamespace(step=step, of=second)
    into = {"weights": np.zeros(1), "first": [], "best": SimpleNamespace()}
    rla.runs("runs")[-1].load_checkpoint(into=into)
    assert (into["weights"][0], into["first"], into["best"]) == (3, first, best)


def test_leftovers_of_the_set_up_get_no_warning(capsys):
    with start() as run:
        settings, digest, match = {"rate": 1}.items(), hashlib.md5(b"name"), re.match("a", "a")
        run.track_variables()
        for _ in run.steps(2, checkpoint_every=1):
            used_up = (n for n in range(2))
            assert settings and digest and match and list(used_up)
    assert warnings_in(capsys.readouterr().err) == []


def test_unnamed_variables_that_cannot_be_saved_are_listed_in_one_warning(capsys):
    def train(stop_at):
        with start() as run:
            batches, tasks = (n for n in range(9)), (n for n in range(9))
            run.track_variables()
            for step in run.steps(6, checkpoint_every=2):
                next(batches), next(tasks)
                if step == stop_at:
                    raise Stop

    with pytest.raises(Stop):
        train(2)
    (warning,) = warnings_in(capsys.readouterr().err)
    assert all(word in warning for word in ("'batches'", "'tasks'", "exclude="))
    train(None)
    assert "'batches'" in rla.runs("runs")[-1].resumes[0]["problems"][0]


def test_a_named_variable_that_cannot_be_saved_raises_before_training():
    with pytest.raises(CheckpointError, match="'batches' cannot be saved"), start() as run:
        batches = (n for n in range(9))
        run.track_variables("batches")
        for _ in run.steps(6, checkpoint_every=2):
            pytest.fail(f"trained on {next(batches)}")


def test_a_misspelt_name_and_an_object_for_a_name_are_refused():
    with start() as run:
        global_step = [0]
        with pytest.raises(ConfigError, match=r"no variable 'global_stp'.*global_step"):
            run.track_variables("global_stp")
        with pytest.raises(ConfigError, match="takes the names of variables"):
            run.track_variables(global_step)


def test_tracking_in_a_function_that_returns_before_the_loop_is_pointed_out(capsys):
    def set_up(run):
        run.track_variables()

    with start() as run:
        set_up(run)
        list(run.steps(2, checkpoint_every=1))
    assert "set_up(), which has returned" in capsys.readouterr().err
