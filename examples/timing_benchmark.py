"""A throughput benchmark. Run it once per device, then merge the reports:

python timing_benchmark.py --report reports/linear --jr_id 0
python timing_benchmark.py --report reports/linear --jr_id 1
rla report reports
"""

import argparse

import numpy

from rla.benchmark import Experiment


def main() -> None:
    experiment = Experiment(__file__, skip_obs=2)
    parser = argparse.ArgumentParser()
    parser.add_argument("--features", type=int, default=64)
    parser.set_defaults(batch_size=128, number=20, repeat=6)
    args = experiment.get_arguments(parser)

    rng = numpy.random.default_rng(0)
    truth, weights = rng.normal(size=args.features), numpy.zeros(args.features)
    for epoch in range(args.repeat):
        with experiment.chrono().time("train") as timer:
            for _ in range(args.number):
                inputs = rng.normal(size=(args.batch_size, args.features))
                errors = inputs @ (weights - truth)
                weights -= 0.05 * inputs.T @ errors / args.batch_size
        experiment.log_epoch_loss((errors**2).mean())
        experiment.show_eta(epoch, timer)
    experiment.report()


if __name__ == "__main__":
    main()
