"""Notices a key whose curve mixes two counts of steps: that of `run.log`, and that of a writer or wandb."""

from __future__ import annotations

from collections.abc import Collection

from rla.text.notices import WarnOnce


class MixedCurves:
    """They may share a key if they count alike. A curve that goes back as they take turns shows that they do not."""

    def __init__(self, warn_once: WarnOnce) -> None:
        self._warn_once = warn_once
        #: By key, the latest step from each side.
        self._logged: dict[str, int] = {}
        self._joined: dict[str, int] = {}

    def note(self, keys: Collection[str], step: int, is_joined: bool) -> None:
        own, other = (self._joined, self._logged) if is_joined else (self._logged, self._joined)
        for key in keys:
            # Two that have kept pace may start again together.
            if key in other and step < other[key] != own.get(key):
                self._warn(key, step, other[key], is_joined)
            own[key] = step

    def _warn(self, key: str, step: int, other_step: int, is_joined: bool) -> None:
        logged, joined = (other_step, step) if is_joined else (step, other_step)
        self._warn_once(
            "mixed curves",
            f"the curve of {key!r} mixes two counts of steps. run.log or the logger gave it step {logged}, "
            f"and a TensorBoard writer or wandb step {joined}. Let the two use different keys.",
        )
