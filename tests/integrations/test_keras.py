from tests.integrations.stopping import KILLED, TERMINATED, assert_as_uninterrupted, write
from tests.support import REPOSITORY, steps_in_every_view, warnings_in

MODEL = """
    import keras, numpy as np
    from rla.integrations.keras import RlaCallback

    keras.utils.set_random_seed(0)
    x = np.random.normal(size=(24, 3))
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dropout(0.2), keras.layers.Dense(1)])

    def fit(callbacks, phase="", **options):
        stop = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: reach(f"{phase}{epoch}"))
        return model.fit(x, x.sum(1), batch_size=8, verbose=0, callbacks=[*callbacks, stop], **options)
"""


def test_stopped_by_sigterm_and_sigkill_it_ends_like_an_uninterrupted_fit(project, launch):
    write(project, MODEL, """
        model.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mae"])
        plateau = keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=2, min_delta=100)
        callback = RlaCallback("fit", root=ROOT, checkpoint_every=2)
        assert fit([callback, plateau], epochs=7, validation_split=0.25).epoch == list(range(7))
        model.evaluate(x, x.sum(1), callbacks=[callback], verbose=0)
    """)  # fmt: skip
    launch("train.py", ROOT="whole")
    assert "stopped by SIGTERM with 1 step" in launch("train.py", STOP="SIGTERM@0", status=TERMINATED)
    assert project.only_run().status == "interrupted"
    launch("train.py", STOP="SIGKILL@5", status=KILLED)
    assert "after step 3" in (output := launch("train.py")) and not warnings_in(output)
    run = assert_as_uninterrupted(project, "model")
    assert steps_in_every_view(run, "val_mae") == list(range(7)) and steps_in_every_view(run, "test_loss") == [6]
    assert run.metrics("learning_rate")["learning_rate"].nunique() == 3
    assert run.params["optimizer"]["name"] == "Adam" and run.params["batch_size"] == 8


def test_a_fit_that_stopped_early_is_not_done_again_before_the_next(project, launch):
    write(project, MODEL, """
        with rla.start("phases", root=ROOT, resume="auto"):
            model.compile("adam", "mse", run_eagerly=True)
            fit([RlaCallback(), keras.callbacks.EarlyStopping("loss", min_delta=100, patience=1)], epochs=9)
            model.compile(keras.optimizers.SGD(momentum=0.9), "mse", run_eagerly=True)
            fit([RlaCallback()], "second ", initial_epoch=2, epochs=5)
    """)  # fmt: skip
    launch("train.py", ROOT="whole")
    launch("train.py", STOP="SIGTERM@second 2", status=TERMINATED)
    launch("train.py")
    assert steps_in_every_view(assert_as_uninterrupted(project, "model"), "loss") == list(range(5))


def test_the_example_learns(project, launch):
    assert not warnings_in(launch(REPOSITORY / "examples/keras_fit.py", "--epochs", 4))
    losses = project.only_run().metrics("val_loss")["val_loss"]
    assert len(losses) == 4 and losses.iloc[-1] < losses.iloc[0]
