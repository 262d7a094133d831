"""How a pass reports what it does."""

from __future__ import annotations

from rla.text.notices import Warn


class SyncProgress:
    """Passes warnings on and ignores the rest. `advanced` is called from several threads."""

    def __init__(self, warn: Warn) -> None:
        self.warn = warn

    def planned(self, copies: list[tuple[str, int]], deletions: list[str]) -> None:
        """Each path to copy with the bytes it needs, and each checkpoint to prune."""

    def missed(self, text: str) -> None:
        """Something that should have been copied was not. The pass goes on."""
        self.warn(text)

    def note(self, text: str) -> None:
        """Something was left alone on purpose. Worth a line at a prompt, but not in a training's log."""

    def advanced(self, size: int) -> None:
        """So many more bytes have been copied."""
