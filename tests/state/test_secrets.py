"""Tracked state is saved without the process's secrets, and a resume fills in its own."""

import collections
import functools
import pickle
import signal
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.state import secrets
from tests.state.playing import restore, saved, track
from tests.support import QUIET, files_under, warnings_in

OLD, NEW = "Zq81old4Kx77mPa2", "Zq81new4Kx77mPa2"
Login = collections.namedtuple("Login", "user password")


@pytest.fixture(autouse=True)
def no_parameters(monkeypatch):
    monkeypatch.setattr(secrets, "_parameters", [])


def give(**texts):
    """As they come from a command line: equal to no literal by identity."""
    texts = {name: text.encode().decode() for name, text in texts.items()}
    secrets.note_parameters(texts.items())
    return SimpleNamespace(**texts)


def holders_of(text, *folders):
    return [name for folder in folders for name, data in files_under(folder).items() if text.encode() in data]


SCRIPT = """
    import argparse
    {imports}
    parser = argparse.ArgumentParser()
    parser.add_argument("--hf-token"), parser.add_argument("--db"), parser.add_argument("--lr", default=1.0)
    args = parser.parse_args()

    class Agent({base}):
        def __init__(self, args):
            super().__init__()
            self.args, self.steps, self.headers = args, 0, {{"Authorization": f"Bearer {{args.hf_token}}"}}
            self.key = os.environ["WANDB_API_KEY"]

    config = {{"SEND_LOG_FILE": True, "REMOTE_SETTING": {{"remote_data_root": os.path.abspath("remote")}}}}
    run = rla.start("task", args, resume="auto", config=config)
    agent, made, url = Agent(args), [], None
    run.track_variables()
    for step in run.steps(6):
        if step == 4 and os.environ.get("KILL"):
            os.kill(os.getpid(), signal.SIGKILL)
        args.lr *= 0.5
        agent.steps += 1
        if step == 1:
            made.append(Agent(args))
            url = f"{{args.db}}?shard={{step}}"
        run.checkpoint(wait=True)
    print("state:", args.lr, agent.steps, args.hf_token, args.db, url, made[0].args is args)
    print("held:", *[(held.headers["Authorization"], held.key) for held in (agent, made[0])])
    run.finish()
"""


@pytest.mark.parametrize(("imports", "base"), [("", "object"), ("import torch", "torch.nn.Module")])
def test_no_file_holds_a_secret_and_a_killed_run_goes_on_with_the_new_ones(project, imports, base):
    project.script(SCRIPT.format(imports=imports, base=base))

    def run(token, password, kill="", status=0):
        arguments = ["--hf-token", token, "--db", f"postgres://ada:{password}@host/db"]
        return project.run(*arguments, env={"KILL": kill, "WANDB_API_KEY": token[::-1]}, status=status)

    first = run(OLD, "swordfish", kill="1", status=-signal.SIGKILL)
    assert project.only_run().checkpoints()[-1] == 3
    assert not [name for text in (OLD, OLD[::-1], "swordfish") for name in holders_of(text, "runs")]
    second = run(NEW, "marlin")
    url, held = "postgres://ada:marlin@host/db", (f"Bearer {NEW}", NEW[::-1])
    assert f"state: 0.015625 6 {NEW} {url} {url}?shard=1 True\nheld: {held} {held}\n" in second.stdout
    assert not warnings_in(first.stderr + second.stderr)
    assert files_under("remote/checkpoint")
    assert not [name for text in (OLD, NEW, NEW[::-1], "marlin") for name in holders_of(text, "runs", "remote")]


class Client:
    def __init__(self, key):
        self.key = key

    def state_dict(self):
        return {"key": self.key}

    def load_state_dict(self, state):
        self.key = state["key"]


SHAPES = {
    "text": (lambda key: key, lambda held: held),
    "list": (lambda key: [1, key], lambda held: held[1]),
    "tuple": (lambda key: ("ada", key), lambda held: held[1]),
    "named tuple": (lambda key: Login("ada", key), lambda held: held.password),
    "deque": (lambda key: collections.deque([key], 3), lambda held: held[0]),
    "object": (lambda key: SimpleNamespace(k=key), lambda held: held.k),
    "state dict": (Client, lambda held: held.key),
    "partial": (lambda key: functools.partial(dict, k=key), lambda held: held()["k"]),
    "closure": (lambda key: lambda: key, lambda held: held()),
    "query": (lambda key: f"https://host/?x={key}", lambda held: held.partition("=")[2]),
}


@pytest.mark.parametrize("is_made_by_training", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_secret_is_replaced_wherever_it_is_held(shape, is_made_by_training):
    make, read = SHAPES[shape]

    def set_up(key):
        give(api_key=key)
        state = {} if is_made_by_training else {"held": make(key)}
        return state, track(state=state)

    state, tracker = set_up(OLD)
    state.setdefault("held", make(OLD))
    data = saved(tracker)
    assert OLD.encode() not in data and read(state["held"]) == OLD
    state, tracker = set_up(NEW)
    assert not restore(tracker, data)
    assert read(state["held"]) == NEW


@pytest.mark.parametrize("weak", ["x", "dragon", "hunter2", "password1234", "reinforcement", "minigrid-8x8"])
def test_data_that_equals_a_weak_password_is_left_alone(weak):
    def data():
        words = ["a", weak, f"{weak}-v0"]
        return {"words": words, "ids": {weak: 1}, "by_id": {1: weak}, "last": weak, "pair": (weak, 2), "set": {weak}}

    args = give(password=weak)
    state = {"args": args, "copy": {"db_password": weak}, "data": data()}
    stored = saved(track(state=state))
    shown = pickle.loads(stored)["state"]
    assert shown["data"] == data() and shown["args"].password == shown["copy"]["db_password"] == "********"
    state = {"args": give(password="other")}
    assert not restore(track(state=state), stored)
    assert state == {"args": SimpleNamespace(password="other"), "copy": {"db_password": "other"}, "data": data()}


def test_a_weak_password_is_known_under_any_name_if_it_is_the_parameters_own_text():
    state = {"login": ("ada", give(password="pw-" + "1").password)}
    data = saved(track(state=state))
    assert b"pw-1" not in data
    give(password="pw-2")
    restore(track(state=state), data)
    assert state == {"login": ("ada", "pw-2")}


def test_the_key_that_training_has_turned_to_stays_the_one_in_use():
    keys = give(first_api_key=OLD, second_api_key=OLD[::-1])
    state = {"key": keys.first_api_key}
    tracker = track(state=state)
    state["key"] = keys.second_api_key
    data = saved(tracker)
    state = {"key": give(first_api_key=NEW, second_api_key=NEW[::-1]).first_api_key}
    restore(track(state=state), data)
    assert state == {"key": NEW[::-1]}


def test_two_secrets_that_were_equal_may_part():
    data = saved(track(args=give(db_password=OLD, smtp_password=OLD)))
    args = give(db_password=NEW, smtp_password=OLD)
    restore(track(args=args), data)
    assert vars(args) == {"db_password": NEW, "smtp_password": OLD}


def test_a_start_that_lacks_the_secret_keeps_what_it_has_and_is_told_where_it_has_nothing():
    give(api_key=OLD)
    state = {"client": SimpleNamespace(key=OLD), "made": []}
    tracker = track(state=state)
    before = saved(tracker)
    state["made"].append(OLD)
    after = saved(tracker)
    give()
    for data, paths in [(before, []), (after, ["state.made"])]:
        state = {"client": SimpleNamespace(key="from a file"), "made": []}
        problems = restore(track(state=state), data)
        assert state["client"].key == "from a file" and [problem.path for problem in problems] == paths
    assert "the parameter api_key" in str(problems[0]) and state["made"] == [None]


PASSWORDS = st.text("abcXYZ019@/:%+ é", min_size=1, max_size=20).map("p{}w".format)


@given(PASSWORDS, PASSWORDS)
def test_a_password_in_a_url_is_quoted_as_the_script_quotes_it(old, new):
    def set_up(password):
        give(password=password)
        state = {"url": f"ftp://ada:{quote(password, safe='')}@host/"}
        return state, track(state=state)

    data = saved(set_up(old)[1])
    assert pickle.loads(data)["state"] == {"url": "ftp://ada:********@host/"}
    state, tracker = set_up(new)
    assert not restore(tracker, data)
    assert state == {"url": f"ftp://ada:{quote(new, safe='')}@host/"}


def test_the_search_covers_what_the_items_of_a_buffer_share_and_goes_on_after_it():
    args = give(api_key=OLD)
    state = {"buffer": [(step, args) for step in range(2000)], "after": [OLD]}
    assert OLD.encode() not in saved(track(state=state))


def test_a_secret_that_is_stored_among_much_data_costs_one_warning(capsys):
    lines = ["line"] * 2000 + [OLD]
    with rla.start("task", {"hf": {"api_key": OLD}}, config=QUIET) as run:
        run.track(lines=lines)
        for _ in run.steps(3, checkpoint_every=1):
            pass
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "checkpoint-0 holds the parameter hf.api_key" in warning
    assert rla.runs("runs")[0].load_checkpoint()[1]["lines"] == lines


@pytest.mark.parametrize(("password", "count"), [(OLD, 2), ("hunter2", 0)])
def test_what_a_program_saves_itself_comes_back_as_given_with_one_warning(capsys, password, count):
    tester = rla.tester
    tester.set_hyper_param(password=password)
    tester.configure("task", data_root="runs")
    tester.log_files_gen()
    tester.new_saver(2)
    tester.add_custom_data("words", [password])
    for step in range(3):
        tester.time_step_holder.set_time(step)
        tester.save_checkpoint({"args": SimpleNamespace(word=password)})
    warnings = warnings_in(capsys.readouterr().err)
    assert len(warnings) == count and all("stored in the clear" in text for text in warnings)
    assert tester.load_checkpoint()[1]["args"].word == password
