"""Simulators that expose no state. Each is named in a warning, and a resume keeps the one that the set-up made."""

from __future__ import annotations

from typing import Any

from rla.state.problems import report
from rla.state.registry import Handler, register

_USE_GYMNASIUM = 'For an exact resume use gymnasium.make_vec(..., vectorization_mode="async").'
_REGISTER = "For an exact resume give rla.register_state a way to save and load the environment."


def _handler(kind: str, remedy: str) -> Handler:
    def warn(*_: Any) -> None:
        report(f"is {kind}, whose state rla cannot save: a resume starts its episodes afresh", remedy)

    return Handler(save=warn, load=warn)


for _name, _kind, _remedy in (
    ("envpool.python.envpool.EnvPoolMixin", "an EnvPool", _USE_GYMNASIUM),
    ("ale_py.vector_env.AtariVectorEnv", "ALE's own vector environment", _USE_GYMNASIUM),
    ("Box2D.b2World", "a Box2D world outside gymnasium's own environments", _REGISTER),
    # It holds just the number of a connection, so it would pass for an ordinary object.
    ("pybullet_utils.bullet_client.BulletClient", "a PyBullet simulation", _REGISTER),
):
    register(_name, _handler(_kind, _remedy))
