"""A snapshot as plain data, for the run's checkpoint to hold: a pickle, with the tensors and large arrays beside it.

They stay outside the pickle so that the readable weights can be the same tensors, and are stored once.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Mapping
from typing import Any

import numpy
import torch

from rla.checkpoints import pickles
from rla.state.snapshot import Snapshot

_LARGE_BYTES = 1 << 16


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 5)
        self.arrays: list[Any] = []
        self._positions: dict[int, int] = {}

    def persistent_id(self, obj: Any) -> int | None:
        is_large = type(obj) is numpy.ndarray and obj.nbytes >= _LARGE_BYTES and not obj.dtype.hasobject
        if not (is_large or type(obj) is torch.Tensor):
            return None
        if id(obj) not in self._positions:
            self._positions[id(obj)] = len(self.arrays)
            self.arrays.append(obj)
        return self._positions[id(obj)]


def pack(snapshot: Snapshot) -> dict[str, Any]:
    file = io.BytesIO()
    packer = _Packer(file)
    snapshot.dump(packer.dump)
    return {"pickle": file.getvalue(), "arrays": packer.arrays}


def unpack(packed: Mapping[str, Any]) -> Snapshot:
    class Unpacker(pickles.TO_RESTORE):  # type: ignore[misc,valid-type]
        def persistent_load(self, position: int) -> Any:
            return packed["arrays"][position]

    snapshot: Snapshot = Unpacker(io.BytesIO(packed["pickle"])).load()
    return snapshot
