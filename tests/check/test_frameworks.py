import sys

from tests.check.checking import check


def test_stable_baselines3_is_checked_in_timesteps(project):
    project.script("""
    sys.modules["tensorflow"] = None  # or TensorBoard would load it, in each of the four starts
    from stable_baselines3 import A2C
    from rla.integrations.sb3 import RlaCallback
    A2C("MlpPolicy", "CartPole-v1", seed=0).learn(10**9, callback=RlaCallback("task"), log_interval=1)
    """)  # fmt: skip
    output = check(project, "--steps", 100, status=0)
    assert "resumed up to step 100" in output and "the model's weights" in output and "Caution" not in output


def test_a_warm_up_that_outlasts_the_check_is_called_one(project):
    project.script("""
    sys.modules["tensorflow"] = None
    from stable_baselines3 import DQN
    from rla.integrations.sb3 import RlaCallback
    model = DQN("MlpPolicy", "CartPole-v1", buffer_size=100, learning_starts=10**6, seed=0)
    model.learn(10**9, callback=RlaCallback("task"), log_interval=None)
    """)  # fmt: skip
    output = check(project, "--steps", 40, status=0)
    assert output.startswith("The resume is exact in the warm-up.") and "the weights had not changed" in output
    assert "No metric was compared" in output and "Equal at the end: the model's arrays and generators." in output


def test_weights_that_are_trained_but_not_tracked_count_though_no_metric_shows_them(project):
    project.script("""
    import torch
    torch.manual_seed(0)
    run = rla.start("task", resume="auto")
    actor, critic, snapshot = (torch.nn.Linear(1, 1) for _ in range(3))
    run.track(actor=actor)
    for step in run.steps(20):
        actor.bias.data += 1
        critic.bias.data += 1
        if step == 2:
            snapshot.load_state_dict(actor.state_dict())
        run.log({"bias": actor.bias.item()})
    """)  # fmt: skip
    assert "The final state differs in: critic.bias." in check(project, status=1)


def test_ranks_are_killed_and_resumed_together(project):
    project.script("""
    import numpy as np
    run = rla.start("task", resume="auto")
    rng = np.random.default_rng(run.rank)
    if not run.rank or sys.argv[1] == "all":
        run.track_per_rank(rng=rng)
    for step in run.steps(10**9):
        run.log_mean({"draw": rng.normal()})
        time.sleep(0.002)
    """)  # fmt: skip
    job = 'export WORLD_SIZE=2 MASTER_PORT=$((20000 + $$ % 40000)); RANK=1 "$0" train.py $1 & RANK=0 "$0" train.py $1'
    assert "17 values of draw" in check(
        project, "--steps", 40, command=["sh", "-c", job, sys.executable, "all"], status=0
    )
    assert "step 23, draw" in check(project, "--steps", 40, command=["sh", "-c", job, sys.executable, "one"], status=1)
