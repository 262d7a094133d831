"""rla's own handlers. Each names its classes by text, so that no framework or simulator is imported."""

from rla.state.handlers import (  # noqa: F401
    atari,
    box2d,
    closed_simulators,
    composer,
    distributed,
    generators,
    jax,
    mujoco,
    standard,
    tensorflow,
    workers,
)
