import csv

import pytest

from tests.integrations.stopping import KILLED, assert_as_uninterrupted, write
from tests.integrations.test_sb3 import SET_UP
from tests.support import steps_in_every_view, warnings_in

# No pole falls within five steps, so all four episodes end at once.
FOUR_AT_ONCE = """
    envs = make_vec_env("CartPole-v1", 4, seed=0, env_kwargs={"max_episode_steps": 5})
    model = DQN(env=envs, buffer_size=200, learning_starts=20, **small)

    class Returns(BaseCallback):
        def _on_step(self):
            if self.num_timesteps % 40 == 8:
                for value in (500, 500, 20):
                    self.logger.record("train/return", -1)
                    self.logger.record("train/return", value)
                    self.logger.record("view", sb3.Image(np.zeros((4, 4)), "HW"), exclude="csv")
                    self.logger.dump(self.num_timesteps)
            return True
"""


def assert_all_kept(run):
    assert steps_in_every_view(run, "rollout/ep_rew_mean") == sorted([*range(20, 161, 20)] * 4)
    assert list(run.metrics("time/episodes")["time/episodes"]) == list(range(1, 33))
    assert steps_in_every_view(run, "train/return") == sorted([8, 48, 88, 128] * 3)
    assert list(run.metrics("train/return")["train/return"]) == [500, 500, 20] * 4
    assert len(list(run.results_dir.glob("*-view.png"))) == 12


@pytest.mark.parametrize("logger", ["sb3.Logger(None, [RlaOutput()])", "rla.logger"])
def test_every_dump_of_sb3_is_kept(project, launch, logger):
    write(project, SET_UP, FOUR_AT_ONCE, f"""
        with rla.start("task"):
            model.set_logger({logger})
            model.learn(160, Returns(), log_interval=1)
    """)  # fmt: skip
    assert not warnings_in(launch("train.py"))
    assert_all_kept(project.only_run())


def test_the_callback_keeps_every_dump_once_across_a_kill(project, launch):
    write(project, SET_UP, FOUR_AT_ONCE, """
        model.set_logger(sb3.configure(f"{ROOT}-own", ["csv"]))
        model.learn(160, [RlaCallback("task", root=ROOT, checkpoint_every=80), Returns(), Reach()], log_interval=1)
    """)  # fmt: skip
    launch("train.py", ROOT="whole")
    launch("train.py", STOP="SIGKILL@132", status=KILLED)
    assert not warnings_in(launch("train.py"))
    assert_all_kept(run := assert_as_uninterrupted(project, "parameters"))
    with (project.folder / "whole-own/progress.csv").open() as file:
        losses = [float(row["train/loss"]) for row in csv.DictReader(file) if row["train/loss"]]
    # The one more is the last update's, which SB3 never dumps.
    assert list(run.metrics("train/loss")["train/loss"])[:-1] == losses


def test_an_on_policy_update_does_not_take_the_place_of_a_dump(project, launch):
    write(project, SET_UP, """
        class Both(BaseCallback):
            def _on_step(self):
                return True

            def _on_rollout_end(self):
                for _ in range(2):
                    self.logger.record("train/n_updates", 7)
                    self.logger.dump(self.num_timesteps)

        PPO(env=make(), **ppo).learn(64, [RlaCallback("task"), Both()])
    """)  # fmt: skip
    launch("train.py")
    values = project.only_run().metrics("train/n_updates").to_numpy().tolist()
    assert values == [[32, 7], [32, 7], [32, 2], [64, 7], [64, 7], [64, 4]]


def test_lightning_and_keras_keep_what_shares_a_step(project, launch):
    write(project, """
        import keras, numpy as np
        from rla.integrations.keras import RlaCallback
        from rla.integrations.lightning import RlaLogger

        with rla.start("task"):
            logger = RlaLogger()
            model = keras.Sequential([keras.Input((1,)), keras.layers.Identity()])
            model.compile(loss="mae")
            for value in (500, 500, 20):
                logger.log_metrics({"return": value}, step=3)
                model.evaluate(np.zeros((1, 1)), np.full((1, 1), value), callbacks=[RlaCallback()], verbose=0)
    """)  # fmt: skip
    launch("train.py")
    for key in ("return", "test_loss"):
        assert len(set(steps_in_every_view(project.only_run(), key))) == 1
        assert list(project.only_run().metrics(key)[key]) == [500, 500, 20]
