"""A project written for RLAssistant. To go on from a run, pass its --loaded_task_name and --loaded_date."""

import argparse

import numpy as np
from RLA.rla_argparser import arg_parser_postprocess, boolean_flag

from RLA import ExperimentLoader, MatplotlibRecorder, exp_manager, logger, plot_func, time_step_holder, time_tracker

TASK = "sine"
X = np.linspace(-3, 3, 200)
FEATURES = np.exp(-((X[:, None] - np.linspace(-3, 3, 12)) ** 2))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="runs")
    parser.add_argument("--learning_rate", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=100)
    boolean_flag(parser, "plot", default=True, help="compare all runs of the task at the end")
    return arg_parser_postprocess(parser).parse_args()


def save_fit(weights: np.ndarray) -> None:
    from matplotlib import pyplot

    def draw() -> None:
        pyplot.plot(X, np.sin(X), label="target")
        pyplot.plot(X, FEATURES @ weights, label="fit")

    MatplotlibRecorder.pretty_plot_wrapper("fit", draw, xlabel="x", ylabel="y")


def main() -> None:
    args = parse_arguments()
    exp_manager.set_hyper_param(**vars(args))
    exp_manager.configure(TASK, rla_config={"LOG_USED": ["log", "csv", "tensorboard"]}, data_root=args.root)

    # Without --loaded_date, the loader's calls change nothing.
    loader = ExperimentLoader()
    args = loader.import_hyper_parameters(hp_to_overwrite=["root", "epochs", "plot"])
    exp_manager.set_hyper_param(**vars(args))
    exp_manager.add_record_param(["learning_rate", "seed"])
    exp_manager.log_files_gen()
    exp_manager.new_saver(max_to_keep=2)
    loader.fork_log_files()
    last, checkpoint, variables = loader.load_from_record_date(variable_list=["rng"])

    weights = checkpoint.get("weights", np.zeros(FEATURES.shape[1]))
    rng = variables.get("rng") or np.random.default_rng(args.seed)
    for epoch in range(last + 1, args.epochs + 1):
        time_step_holder.set_time(epoch)
        with time_tracker("update"):
            batch = rng.integers(len(X), size=16)
            error = FEATURES[batch] @ weights - np.sin(X[batch])
            weights -= args.learning_rate * FEATURES[batch].T @ error / len(batch)
        logger.record_tabular("perf/mse", np.mean((FEATURES @ weights - np.sin(X)) ** 2))
        time_tracker.log()
        logger.dump_tabular()
        if epoch % 50 == 0:
            save_fit(weights)
            exp_manager.save_checkpoint({"weights": weights}, related_variable={"rng": rng})

    print(f"To go on: --loaded_task_name {TASK} --loaded_date {exp_manager.record_date:%Y/%m/%d/%H-%M-%S-%f}")
    if args.plot:
        plot_func(args.root, TASK, ["*"], ["learning_rate"], ["perf/mse"], vary_len_plot=True, save_name="mse.png")


if __name__ == "__main__":
    main()
