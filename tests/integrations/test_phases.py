"""Several calls of `learn` or `fit` in one run, of which a resume skips some."""

import pytest

from tests.integrations.stopping import KILLED, assert_as_uninterrupted, write
from tests.support import files_under, warnings_in

SB3 = """
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from rla.integrations.sb3 import RlaCallback
    class Reach(BaseCallback):
        def _on_step(self):
            reach(self.num_timesteps)
            return True
    run = rla.start("task", root=ROOT, resume="always")
    model = PPO("MlpPolicy", "CartPole-v1", seed=0, n_steps=16, batch_size=16, policy_kwargs={"net_arch": [8]})
"""
ROUNDS = {
    "sb3": SB3
    + """
    for i in range(3):
        model.learn(32, [RlaCallback(), Reach()], reset_num_timesteps=False)
        model.save(f"models/m{i}")
        model.policy.save(path=f"models/p{i}")
    """,
    "keras": """
    import keras, numpy as np
    from rla.integrations.keras import RlaCallback
    run = rla.start("task", root=ROOT, resume="always")
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=True)
    stop = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: reach(85 + epoch - 5))
    for i in range(3):
        model.fit(np.ones((4, 2)), np.ones(4), initial_epoch=2 * i, epochs=2 * i + 2, verbose=0,
                  callbacks=[RlaCallback(checkpoint_every=1), stop])
        model.save(f"models/m{i}.keras")
        model.save_weights(f"models/p{i}.weights.h5")
    """,
    "lightning": """
    import lightning, torch
    from rla.integrations.lightning import RlaLogger
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(2, 1)
        def training_step(self, batch):
            reach(85 if (i, self.current_epoch) == (2, 1) else None)
            return self.net(batch).sum()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)
    run, model = rla.start("task", root=ROOT, resume="always"), Module()
    for i in range(3):
        trainer = lightning.Trainer(logger=RlaLogger(checkpoint_every=1), max_epochs=2, enable_checkpointing=False,
                                    enable_progress_bar=False, enable_model_summary=False)
        trainer.fit(model, torch.utils.data.DataLoader(torch.ones(2, 2)))
        trainer.save_checkpoint(f"models/m{i}.ckpt")
        trainer.save_checkpoint(filepath=f"models/p{i}.ckpt")
    """,
}


@pytest.mark.parametrize("framework", ROUNDS)
def test_files_of_earlier_rounds_stay_as_they_were(project, launch, framework):
    write(project, ROUNDS[framework].replace("RlaCallback(), ", "RlaCallback(checkpoint_every=16), "))
    (project.folder / "models").mkdir()
    launch("train.py", STOP="SIGKILL@85", status=KILLED)
    earlier = files_under("models")
    assert len(earlier) == 4

    assert not warnings_in(launch("train.py"))
    assert files_under("models").items() > earlier.items() and len(files_under("models")) == 6

    stored = files_under("runs")
    next((project.folder / "models").glob("m0*")).unlink()
    (warning,) = warnings_in(launch("train.py"))
    assert "models/m0" in warning and "run.is_replaying" in warning
    assert files_under("runs") == stored and project.only_run().status == "finished"


def test_other_code_between_rounds_gets_one_warning(project, launch):
    write(project, SB3, """
        import torch
        for i in range(3):
            model.learn(32, [RlaCallback(checkpoint_every=16), Reach()], reset_num_timesteps=False)
            torch.save(model.policy.state_dict(), f"{i}.pt")
    """)  # fmt: skip
    launch("train.py", STOP="SIGKILL@85", status=KILLED)
    (warning,) = warnings_in(launch("train.py"))
    assert "run.is_replaying" in warning and "train.py" in warning


@pytest.mark.parametrize("hook", ["_on_training_start", "_on_step"])
def test_a_retried_learn_is_resumed_and_not_skipped(project, launch, hook):
    write(project, SB3, f"""
        failures = [ZeroDivisionError] if "FAILS" in os.environ else []
        class Flaky(BaseCallback):
            def _on_step(self):
                return True
            def {hook}(self):
                if failures:
                    raise failures.pop()
                return True
            def _on_rollout_end(self):
                self.logger.record("calls", self.n_calls)
        while True:
            try:
                model.learn(96, [RlaCallback(checkpoint_every=16), Reach(), Flaky()])
                break
            except ZeroDivisionError:
                pass
    """)  # fmt: skip
    launch("train.py", ROOT="whole", FAILS=1)
    launch("train.py", STOP="SIGKILL@40", FAILS=1, status=KILLED)
    assert "after step 32" in (output := launch("train.py")) and not warnings_in(output)
    assert list(assert_as_uninterrupted(project, "parameters").metrics("calls")["calls"]) == list(range(16, 97, 16))


def test_a_retry_that_moves_the_end_of_learn_is_pointed_out(project, launch):
    write(project, SB3, """
        class Flaky(BaseCallback):
            def _on_step(self):
                return 1 / (self.num_timesteps - 20) < 9
        while True:
            try:
                model.learn(32, [RlaCallback(), Flaky()], reset_num_timesteps=False)
                break
            except ZeroDivisionError:
                pass
    """)  # fmt: skip
    (warning,) = warnings_in(launch("train.py"))
    assert "ends at 52 timesteps" in warning and "first call's 32" in warning
