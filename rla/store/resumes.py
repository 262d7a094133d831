"""`resumes.jsonl`: each resume of a run, and what rla knew that it could not restore.

Each rank appends to a file of its own, so a kill loses no line and no reader needs a pickle.
"""

from __future__ import annotations

import dataclasses
import json

RESUMES_FILE = "resumes.jsonl"


@dataclasses.dataclass
class Line:
    attempt: int
    #: The attempt goes on from the checkpoint of this step, which was saved with these problems.
    resumed_from: int | None = None
    saved_with: list[str] | None = None
    #: A problem found while the attempt was restoring that checkpoint.
    on_restore: str | None = None
    #: A problem of the attempt's own checkpoints.
    on_save: str | None = None

    def to_bytes(self) -> bytes:
        fields = {name: value for name, value in vars(self).items() if value is not None}
        return json.dumps(fields).encode() + b"\n"
