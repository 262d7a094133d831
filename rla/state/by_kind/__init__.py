"""How each kind of object is saved and restored. Importing a module registers its functions."""

from rla.state.by_kind import containers, functions, jax_values, networks, objects, own_state, tensors

__all__ = ["containers", "functions", "jax_values", "networks", "objects", "own_state", "tensors"]
