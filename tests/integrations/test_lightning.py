import os

import pytest

import rla
from tests.integrations.stopping import KILLED, TERMINATED, assert_as_uninterrupted, write
from tests.support import REPOSITORY, manifest, steps_in_every_view, warnings_in

STATE = ("state_dict", "optimizer_states", "global_step")
MODEL = """
    import torch, lightning.pytorch as pl
    from rla.integrations import lightning
    from rla.integrations.lightning import RlaLogger
    lightning._SECONDS_TO_WAIT = float(os.environ.get("WAIT", "inf"))

    class Net(pl.LightningModule):
        def __init__(self, lr=0.05):
            super().__init__()
            self.save_hyperparameters()
            self.layers = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))

        def loss(self, batch):
            return (self.layers(batch) - batch.sum(1, keepdim=True)).pow(2).mean()

        def training_step(self, batch):
            if self.global_rank == self.trainer.world_size - 1:
                reach(f"{os.environ.get('PHASE', '')}{self.global_step}")
            self.log("loss", loss := self.loss(batch), on_epoch=True)
            return loss

        def validation_step(self, batch):
            self.log("val_loss", self.loss(batch), sync_dist=True)

        def test_step(self, batch):
            reach("test")
            self.log("test_loss", self.loss(batch))

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), self.hparams.lr)
            plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0, factor=0.8)
            return [optimizer], [{"scheduler": plateau, "monitor": "val_loss"}]

    def trainer(logger, **options):
        quiet = {"enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}
        return pl.Trainer(logger=logger, **{"max_epochs": 5} | quiet | options)

    torch.manual_seed(0)
    data = torch.randn(24, 3)
    loaders = [torch.utils.data.DataLoader(data, 4, shuffle=shuffle) for shuffle in (True, False)]
    net = Net()
"""


def test_stopped_in_every_way_it_ends_like_an_uninterrupted_fit(project, launch):
    write(project, MODEL, """
        best = pl.callbacks.ModelCheckpoint(monitor="val_loss")
        fitter = trainer(RlaLogger("fit", root=ROOT, checkpoint_every=12), callbacks=[best])
        fitter.validate(net, loaders[1])
        fitter.fit(net, *loaders)
        fitter.test(net, loaders[1], ckpt_path="best")
    """)  # fmt: skip
    launch("train.py", ROOT="whole")
    assert "stopped by SIGTERM with 6 steps done" in launch("train.py", STOP="SIGTERM@2", status=TERMINATED)
    assert project.only_run().status == "interrupted"
    launch("train.py", STOP="SIGKILL@15", status=KILLED)
    assert "after step 11" in launch("train.py", STOP="error@26", status=1)
    assert "RuntimeError: broken" in manifest(project.only_run())["traceback"]
    launch("train.py", STOP="SIGKILL@test", status=KILLED)
    assert not warnings_in(launch("train.py"))
    run = assert_as_uninterrupted(project, *STATE)
    assert steps_in_every_view(run, "loss_step") == list(range(30))
    assert run.params == {"model": "Net", "max_epochs": 5, "lr": 0.05}
    assert len(list(run.results_dir.glob("checkpoints/*.ckpt"))) == 1
    assert sorted(path.name for path in project.folder.iterdir()) == ["runs", "train.py", "whole"]


@pytest.mark.parametrize(
    ("options", "stop", "steps"), [("val_check_interval=3", 3, 30), ("accumulate_grad_batches=2", 4, 15)]
)
def test_within_a_long_epoch_it_saves_at_once_and_the_history_is_continuous(project, launch, options, stop, steps):
    write(project, MODEL, f"trainer(RlaLogger('fit', checkpoint_every=1), {options}).fit(net, *loaders)")
    assert f"with {stop + 1} steps done" in launch("train.py", STOP=f"SIGTERM@{stop}", WAIT=0, status=TERMINATED)
    launch("train.py", STOP="SIGKILL@10", WAIT=0, status=KILLED)
    launch("train.py")
    run = project.only_run()
    assert steps_in_every_view(run, "loss_step") == list(range(steps))
    assert steps_in_every_view(run, "val_loss") == list(range(2, steps, 3))
    assert list(run.metrics(["loss_epoch", "epoch"]).dropna()["epoch"]) == [0, 1, 2, 3, 4]


def test_a_slurm_job_is_still_requeued_by_lightning(project, launch):
    project.write("bin/scontrol", '#!/bin/sh\necho "$@" > requeued\nkill -TERM $PPID\n').chmod(0o755)
    write(project, MODEL, "trainer(RlaLogger('fit')).fit(net, *loaders)")
    slurm = {f"SLURM_{name}": 0 for name in ("PROCID", "LOCALID", "NODEID")} | {"SLURM_NTASKS": 1, "SLURM_JOB_ID": 7}
    slurm["PATH"] = f"{project.folder / 'bin'}:{os.environ['PATH']}"
    assert "with 12 steps done" in launch("train.py", STOP="SIGUSR1@8", status=TERMINATED, **slurm)
    assert (project.folder / "requeued").read_text() == "requeue 7\n"
    launch("train.py", **slurm)
    assert steps_in_every_view(project.only_run(), "loss_step") == list(range(30))


def test_two_fits_in_the_current_run_under_the_older_import_name(project, launch):
    write(project, MODEL.replace("lightning.pytorch as", "pytorch_lightning as"), """
        with rla.start("phases", {"lr": 1}, root=ROOT, resume="auto"):
            stop = pl.callbacks.EarlyStopping("val_loss", mode="max", patience=1)
            trainer(RlaLogger(), callbacks=[stop]).fit(net, *loaders)
            os.environ["PHASE"] = "second "
            trainer(RlaLogger(), max_epochs=3).fit(net, *loaders)
    """)  # fmt: skip
    launch("train.py", ROOT="whole")
    launch("train.py", STOP="SIGKILL@second 1", status=KILLED)
    launch("train.py", STOP="SIGTERM@second 7", status=TERMINATED)
    launch("train.py")
    assert assert_as_uninterrupted(project, *STATE).params["lr"] == 1


def test_two_ranks_share_the_run_and_resume_exactly(project, launch):
    write(project, MODEL, """
        if "STOP" in os.environ:
            os.killpg = lambda _, number: signal.raise_signal(number)  # only the last rank gets it
        trainer(RlaLogger("ddp", root=ROOT), strategy="ddp_fork", devices=2, max_epochs=3).fit(net, *loaders)
    """)  # fmt: skip
    launch("train.py", ROOT="whole")
    assert "with 6 steps done" in launch("train.py", STOP="SIGTERM@4", status=1)
    launch("train.py")
    assert manifest(assert_as_uninterrupted(project, *STATE))["ranks"] == 2


def test_the_tuner_a_dry_run_and_fabric(project, launch):
    write(project, MODEL, """
        import lightning as L
        fitter = trainer(RlaLogger("tuned"), max_epochs=1)
        L.pytorch.tuner.Tuner(fitter).lr_find(net, *loaders, num_training=4, update_attr=False)
        fitter.fit(net, *loaders)
        trainer(RlaLogger("dry"), fast_dev_run=True).fit(Net(), *loaders)
        logger = RlaLogger("fabric")
        logger.log_hyperparams({"width": 8})
        L.Fabric(loggers=logger).log_dict({"loss": 0.5}, step=3)
    """)  # fmt: skip
    assert not warnings_in(launch("train.py"))
    tuned, fabric = rla.runs(project.root)
    assert steps_in_every_view(tuned, "loss_step") == list(range(6)) and tuned.checkpoints() == [5]
    assert fabric.params == {"width": 8} and steps_in_every_view(fabric, "loss") == [3]


def test_the_example_learns(project, launch):
    assert not warnings_in(launch(REPOSITORY / "examples/lightning_fit.py", "--epochs", 4))
    losses = project.only_run().metrics("val_loss")["val_loss"]
    assert len(losses) == 4 and losses.iloc[-1] < losses.iloc[0]
