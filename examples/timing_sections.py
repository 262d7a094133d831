"""Sections, a loop and indicators. With --continue, it goes on from the last run's checkpoint."""

import sys
import time

from rla import lab, logger


def main() -> None:
    state = {"loss": 1.0}
    experiment = lab.Experiment("sections", __file__, "a toy", check_repo_dirty=False)
    experiment.track(state=state)
    logger.add_indicator("loss", queue_limit=10)

    with experiment.start_train(is_init="--continue" not in sys.argv):
        with logger.section("Load data", total_steps=20):
            for shard in range(20):
                time.sleep(0.02)
                logger.progress(shard + 1)

        for step in logger.loop(range(experiment.step, experiment.step + 40)):
            with logger.section("sample"):
                time.sleep(0.01)
            # One epoch of training, spread over ten steps.
            with logger.section("train", total_steps=10, is_partial=True):
                time.sleep(0.01)
                state["loss"] *= 0.95
                logger.progress(step % 10 + 1)
            logger.store(loss=state["loss"])
            logger.write()
            if step % 20 == 9:
                logger.new_line()

        with logger.delayed_keyboard_interrupt():
            experiment.save_checkpoint()
            logger.save_progress()
        logger.info(steps=experiment.step + 1, loss=state["loss"])


if __name__ == "__main__":
    main()
