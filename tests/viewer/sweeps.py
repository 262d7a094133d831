"""A small sweep over algorithms, environments and seeds, with time-stamped names."""

import itertools

from tests.analysis.building import logged

ENVIRONMENTS = ("Ant-v4", "Hopper-v4", "Walker2d-v4")
ALGORITHMS = ("ppo", "sac")


def log_sweep(seeds=3, missing=()):
    """At steps 1, 2 and 3, y is the step times 100 * (the environment's place + 1), + 10 for sac, + 2 * seed."""
    for index, (algo, env, seed) in enumerate(itertools.product(ALGORITHMS, ENVIRONMENTS, range(seeds))):
        if (algo, env) not in missing:
            level = 100 * (ENVIRONMENTS.index(env) + 1) + 10 * ALGORITHMS.index(algo) + 2 * seed
            name = f"{env}__{algo}__{seed}__{1767000000 + 61 * index}"
            logged({step: level * step for step in (1, 2, 3)}, views=(), algo=algo, env=env, seed=seed, run_name=name)
