"""What a stored JSON file may hold, besides its size. An empty list takes 2 bytes on disk and 64 in memory."""

from __future__ import annotations

MAX_COLLECTIONS = 2_500_000


def check_collections(data: bytes) -> None:
    """Raises ValueError, as the parser would. Brackets within text count too, which is far quicker."""
    if len(data) > MAX_COLLECTIONS and data.count(b"[") + data.count(b"{") > MAX_COLLECTIONS:
        raise ValueError(f"it holds over {MAX_COLLECTIONS:,} lists and objects")
