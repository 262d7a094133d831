import pickle

import pytest

import rla
from tests.integrations.stopping import KILLED, TERMINATED, assert_as_uninterrupted, write
from tests.support import REPOSITORY, board, manifest, steps_in_every_view, warnings_in

SET_UP = """
    import gymnasium, numpy as np, torch, types
    from stable_baselines3 import DQN, PPO, SAC
    from stable_baselines3.common import logger as sb3
    from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise as Noise
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize
    from rla.integrations.sb3 import RlaCallback, RlaOutput

    class Reach(BaseCallback):
        def _on_step(self):
            reach(self.num_timesteps)
            return True

    def make(name="CartPole-v1", count=2, **options):
        return VecNormalize(make_vec_env(name, count, seed=0, env_kwargs={"max_episode_steps": 20}, **options))

    small = {"policy": "MlpPolicy", "policy_kwargs": {"net_arch": [8]}, "seed": 0, "batch_size": 16}
    ppo = small | {"n_steps": 16, "n_epochs": 2}
"""
MODELS = {
    "PPO": "PPO(env=make(), learning_rate=lambda left: 1e-2 * left, **ppo)",
    "DQN": "DQN(env=make(), buffer_size=200, learning_starts=20, target_update_interval=24, **small)",
    "PPO in subprocesses with gSDE": """PPO(
        env=make("Pendulum-v1", vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}), use_sde=True, **ppo
    )""",
    "SAC with action noise": """SAC(
        env=make("Pendulum-v1"), action_noise=Noise(np.zeros(1), np.ones(1)), train_freq=8, **small
    )""",
}


@pytest.mark.parametrize("name", MODELS)
def test_stopped_by_sigterm_and_sigkill_it_ends_like_an_uninterrupted_training(project, launch, name):
    write(project, SET_UP, f"model = {MODELS[name]}", """
        evaluation = EvalCallback(make(model.env.get_attr("spec")[0].id, 1), n_eval_episodes=1, eval_freq=32, verbose=0)
        model.learn(320, [RlaCallback("task", root=ROOT, checkpoint_every=64), evaluation, Reach()], log_interval=2)
    """)  # fmt: skip
    launch("train.py", ROOT="whole")
    assert "stopped by SIGTERM with 96 steps done" in launch("train.py", STOP="SIGTERM@94", status=TERMINATED)
    assert project.only_run().status == "interrupted"
    launch("train.py", STOP="SIGKILL@250", status=KILLED)
    assert project.only_run().status == "crashed"
    assert "after step 192" in (output := launch("train.py")) and not warnings_in(output)

    run = assert_as_uninterrupted(project, "parameters", "replay_buffer")
    assert steps_in_every_view(run, "eval/mean_reward") == [64, 128, 192, 256, 320]
    # Off policy, two dumps of one step can both have the exploration rate or a loss.
    assert run.metrics()["time-step"].is_unique or name[:3] != "PPO"
    assert (run.params["algorithm"], run.params["n_envs"], run.params["batch_size"]) == (name[:3], 2, 16)
    saved, whole = (one.load_checkpoint()[1]["trained"] for one in (run, *rla.runs("whole")))
    assert bool(saved["replay_buffer"]) == (name[:3] != "PPO")
    means = [list(pickle.loads(state["vec_normalize"]).obs_rms.mean) for state in (saved, whole)]
    assert means[0] == means[1] and any(means[0])


def test_an_update_is_logged_at_its_own_step_and_other_outputs_go_on(project, launch):
    write(project, SET_UP, """
        model = PPO(env=make(), **ppo)
        model.set_logger(sb3.configure("own", ["csv"]))
        model.learn(96, RlaCallback(params={"note": "a"}))
        model.save("model.zip")
        PPO.load("model.zip")
    """)  # fmt: skip
    launch("train.py")
    run = project.only_run()
    assert run.task == "train" and run.params["note"] == "a" and run.params["learning_rate"] == 3e-4
    assert steps_in_every_view(run, "train/loss") == [32, 64, 96]
    assert list(run.metrics("train/n_updates")["train/n_updates"]) == [2, 4, 6]
    assert len((project.folder / "own/progress.csv").read_text().splitlines()) == 4


def test_two_calls_of_learn_in_the_current_run(project, launch):
    write(project, SET_UP, """
        with rla.start("phases", root=ROOT, resume="auto"):
            model = PPO(env=make(), **ppo)
            for _ in range(2):
                model.learn(96, [RlaCallback(), Reach()], reset_num_timesteps=False)
            reach("end")
    """)  # fmt: skip
    launch("train.py", ROOT="whole")
    launch("train.py", STOP="error@100", status=1)
    assert "RuntimeError: broken" in manifest(project.only_run())["traceback"]
    launch("train.py", STOP="SIGTERM@130", status=TERMINATED)
    launch("train.py", STOP="SIGKILL@end", status=KILLED)
    launch("train.py")
    assert steps_in_every_view(assert_as_uninterrupted(project, "parameters"), "train/loss") == list(range(32, 193, 32))


def test_a_simulator_that_cannot_be_saved_costs_a_warning_and_new_episodes(project, launch):
    write(project, SET_UP, """
        import ctypes
        from gymnasium.envs.classic_control import CartPoleEnv

        class Simulator(CartPoleEnv, gymnasium.utils.EzPickle):
            def __init__(self):
                super().__init__()
                gymnasium.utils.EzPickle.__init__(self)
                self.engine = ctypes.pointer(ctypes.c_int())

        from stable_baselines3.common import on_policy_algorithm
        model = PPO(env=Simulator(), **ppo)
        on_policy_algorithm.time = types.SimpleNamespace(time_ns=lambda: model.start_time + 10**9)
        model.learn(64, [RlaCallback("task"), Reach()])
    """)  # fmt: skip
    (warning,) = warnings_in(launch("train.py", STOP="SIGTERM@20", status=TERMINATED))
    assert "the state of Simulator cannot be saved" in warning and "'model.env.envs[0].env.engine'" in warning
    launch("train.py")
    (resume,) = project.only_run().resumes
    assert resume["step"] == 32 and [problem in warning for problem in resume["problems"]] == [True]
    assert steps_in_every_view(project.only_run(), "train/loss") == [16, 32, 48, 64]
    # One second has passed at every dump, so these are the steps of that start alone.
    assert list(project.only_run().metrics("time/fps")["time/fps"]) == [16, 32, 16, 32]


@pytest.mark.parametrize(
    "line",
    [
        "model.set_logger(sb3.Logger(None, [RlaOutput()]))",
        "model.set_logger(rla.logger)",
        "model._logger, model._custom_logger = rla.logger, True",
    ],
)
def test_stock_sb3_logs_to_the_run_without_the_callback(project, launch, line):
    write(project, SET_UP, f"""
        import matplotlib.pyplot as plt

        class Extras(BaseCallback):
            def _on_step(self):
                if self.num_timesteps == 32:
                    self.logger.record_mean("mean", 1), self.logger.record_mean("mean", 3)
                    assert (self.logger.name_to_value["mean"], self.logger.name_to_count["mean"]) == (2, 2)
                    self.logger.record("picture", sb3.Image(np.zeros((3, 4, 5)), "CHW"), exclude=("stdout", "csv"))
                    self.logger.record("figure", sb3.Figure(plt.figure(figsize=(1, 1)), close=True))
                    self.logger.record("film", sb3.Video(torch.zeros(1, 2, 3, 16, 16), fps=5))
                    self.logger.record("hparams", sb3.HParam({{"colour": "red"}}, {{"mean": 0}}))
                    self.logger.info("hello", 1)
                return True

        rla.tester.configure("task", data_root="runs")
        rla.tester.log_files_gen()
        model = PPO(env=make(), **ppo)
        {line}
        model.learn(96, Extras())
    """)  # fmt: skip
    assert not warnings_in(launch("train.py"))
    run = project.only_run()
    assert steps_in_every_view(run, "time/fps") == [32, 64, 96]
    assert list(run.metrics("train/n_updates")["train/n_updates"]) == [2, 4, 6]
    assert list(run.metrics("mean")["mean"]) == [2] and run.params == {"colour": "red"}
    assert {path.name for path in run.results_dir.iterdir()} == {"32-picture.png", "32-figure.png", "32-film.mp4"}
    assert board(run).Images("picture")[0].width == 5
    assert "hello 1\n" in (run.log_dir / "log.txt").read_text()


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_the_example(project, launch, algorithm):
    assert not warnings_in(
        launch(REPOSITORY / "examples/sb3_cartpole.py", "--algorithm", algorithm, "--timesteps", 512)
    )
    run = project.only_run()
    assert run.log_dir.name.endswith(f"&algorithm={algorithm}&seed=0") and run.checkpoints() == [512]
    assert run.metrics("rollout/ep_rew_mean")["rollout/ep_rew_mean"].iloc[-1] > 8
