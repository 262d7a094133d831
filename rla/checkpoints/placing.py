"""`map_location`, as in `torch.load`, for all the tensors of a checkpoint and for none of its numpy arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rla.errors import ConfigError
from rla.runtime.extras import require


class Placing:
    """To be given to `torch.load` as its `map_location`."""

    def __init__(self, map_location: Any) -> None:
        self._torch = require("torch")
        self._map_location = map_location
        self._last_on_host: Any = None
        if not (isinstance(map_location, Mapping) or callable(map_location)):
            self._check(map_location)

    def __call__(self, storage: Any, location: str) -> Any:
        self._last_on_host = storage
        chosen = self._map_location
        if isinstance(chosen, Mapping):
            chosen = chosen.get(location, location)
            self._check(chosen)
        elif callable(chosen):
            if (moved := chosen(storage, location)) is not None:
                return moved
            chosen = location
        return self._torch.serialization.default_restore_location(storage, str(chosen))

    def move(self, tensor: Any) -> Any:
        """For one that `torch.load` does not read. It is on the host."""
        return self._over(self(tensor.untyped_storage(), "cpu"), tensor)

    def as_array(self, tensor: Any) -> Any:
        """A large numpy array is stored as a tensor, whose storage has just been moved like any other."""
        on_host = tensor if tensor.device.type == "cpu" else self._over(self._last_on_host, tensor)
        return require("numpy").asarray(on_host)

    def _over(self, storage: Any, like: Any) -> Any:
        made = self._torch.empty(0, dtype=like.dtype, device=storage.device)
        return made.set_(storage, like.storage_offset(), like.shape, like.stride())

    def _check(self, device: Any) -> None:
        try:
            if not isinstance(device, str | self._torch.device):
                raise TypeError(f"it is a {type(device).__name__}")
            self._torch.empty(0, device=device)
        except (AssertionError, ImportError, RuntimeError, TypeError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise ConfigError(
                f"map_location cannot be {device!r} here ({cause}). "
                'Give a device such as "cpu", a dict of devices or a function, as to torch.load.'
            ) from None
