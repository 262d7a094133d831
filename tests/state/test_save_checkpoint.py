"""The singleton's `save_checkpoint`, given the objects themselves."""

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import torch

gym.register_envs(ale_py)


def play(env, steps):
    return np.array([env.step(env.action_space.sample())[0] for _ in range(steps)])


def started(make, seed):
    env = make()
    env.reset(seed=seed)
    env.action_space.seed(seed)
    play(env, 3)
    return env


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("Ant-v5"),
        lambda: gym.make_vec("Hopper-v5", 2, "sync"),
        lambda: gym.make("Pendulum-v1"),
    ],
    ids=["Ant", "two Hoppers", "Pendulum"],
)
def test_a_simulator_comes_back_as_it_was_saved(make, tester, capsys):
    env, net = started(make, 0), torch.nn.Linear(1, 1)
    tester.save_checkpoint({"env": env, "net": net, "epoch": 3, "state": net.state_dict()})
    expected = play(env, 30)
    _, loaded = tester.load_checkpoint()
    assert np.array_equal(play(loaded["env"], 30), expected)
    assert loaded["epoch"] == 3 and torch.equal(loaded["net"].weight, net.weight)
    other, nets = started(make, 1), [torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)]
    tester.load_checkpoint(into={"env": other, "net": nets[0], "state": nets[1]})
    assert np.array_equal(play(other, 30), expected)
    assert all(torch.equal(restored.weight, net.weight) for restored in nets)
    assert capsys.readouterr().err == ""
    assert torch.load(f"{tester.checkpoint_dir}checkpoint-0.pt", weights_only=False)["epoch"] == 3


@pytest.mark.parametrize("name", ["ALE/Pong-v5", "LunarLander-v3"])
def test_a_simulator_that_was_not_followed_from_its_reset_is_named(name, project):
    # In a new process, because rla follows every such simulator once it has met one.
    project.script(f"""
    import ale_py, gymnasium as gym, numpy as np
    def play(env, steps):
        return np.array([env.step(env.action_space.sample())[0] for _ in range(steps)])
    rla.tester.configure("task", data_root="runs")
    rla.tester.log_files_gen()
    for step in range(2):
        rla.tester.time_step_holder.set_time(step)
        env = gym.make("{name}")
        env.reset(seed=0)
        env.action_space.seed(0)
        play(env, 3)
        rla.tester.save_checkpoint({{"env": env}})
        _, loaded = rla.tester.load_checkpoint()
        print("loaded", file=sys.stderr)
    assert np.array_equal(play(loaded["env"], 30), play(env, 30))
    """)  # fmt: skip
    met_late, followed, _ = project.run().stderr.split("loaded\n")
    assert "warning: 'env.env.env" in met_late and "warning" not in followed


@pytest.mark.parametrize("has_into", [False, True])
def test_a_simulator_that_was_only_pickled_is_pointed_out(has_into, tester, capsys):
    env = gym.make("Hopper-v5")
    torch.save({"env": env}, f"{tester.checkpoint_dir}checkpoint-0.pt")
    tester.load_checkpoint(into={"env": env} if has_into else None)
    assert "a simulator without its state" in capsys.readouterr().err
