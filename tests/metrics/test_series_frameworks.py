"""Series and rows from the arrays of JAX and torch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import struct

import rla
from rla.errors import ConfigError, UsageError
from tests.metrics.test_series import Losses, log_row_by_row, stored_by
from tests.support import QUIET, json_rows, warnings_in

NUMBERS = np.array([0.1, -2, 3e-5, np.nan, np.inf, 5, 6, 7, 100])


@struct.dataclass
class Metrics:
    losses: Losses
    done: jax.Array
    name: str = struct.field(pytree_node=False, default="ppo")


def test_arrays_of_any_dtype_store_what_their_items_would():
    floats = [jnp.float32, jnp.float16, jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2]
    whole = [jnp.int32, jnp.uint8, jnp.int4, jnp.bool_]
    of_numpy = {dtype.__name__: NUMBERS.astype(dtype) for dtype in floats}
    of_numpy |= {dtype.__name__: (np.arange(9) % 5).astype(dtype) for dtype in whole}
    of_jax = {key: jax.device_put(array) for key, array in of_numpy.items()}
    of_torch = {str(dtype): torch.tensor(NUMBERS).to(dtype) for dtype in (torch.float32, torch.bfloat16, torch.bool)}
    of_torch["strided"] = torch.arange(18.0)[::2]
    of_torch["with a graph"] = torch.tensor(NUMBERS, requires_grad=True) * 2
    lists = {"jax": [jax.device_put(item) for item in of_numpy["bfloat16"]], "torch": list(of_torch["with a graph"])}
    steps = jax.device_put(np.arange(9))

    stored = stored_by(rla.Run.log_series, [(values, steps, None) for values in (of_numpy, of_jax, of_torch, lists)])
    # Indexing a JAX array would compile something for each dtype.
    scalars = {key: [jax.device_put(item) for item in array] for key, array in of_numpy.items()}
    assert stored == stored_by(
        log_row_by_row, [(each, range(9), None) for each in (of_numpy, scalars, of_torch, lists)]
    )
    assert (
        b'"bfloat16":0.10009765625,' in stored["metrics.jsonl"] and b'"int4":4,"bool":true' in stored["metrics.jsonl"]
    )


def test_what_scan_returns_is_logged_as_it_is_and_a_tracer_is_refused(capsys):
    def step(total, x):
        return total + x, Metrics(Losses(total, {"q": x * 2}), done=x > 1)

    def train(xs):
        _, metrics = jax.lax.scan(step, 0.0, xs)
        with pytest.raises(UsageError, match=r"'losses/actor' is a JAX tracer.*outside"):
            run.log_series(metrics, range(2))
        with pytest.raises(UsageError, match="steps is a JAX tracer"):
            run.log_series({"a": [1, 2]}, xs)
        return metrics

    with rla.start("task", config=QUIET) as run:
        metrics = jax.jit(train)(np.array([1.0, 2.0]))
        donated = jax.device_put(np.zeros(2))
        donated.delete()
        with pytest.raises(ConfigError, match=r"'a' cannot be read as an array.*deleted"):
            run.log_series({"a": donated}, range(2))
        run.log_series(metrics, [10, 20])
        run.log(jax.tree.map(lambda leaf: leaf[1], metrics), step=20)
        run.log({"all": metrics.losses.critic["q"], "narrow": jax.device_put(np.array([1, 3], jnp.float8_e5m2))})
        jax.eval_shape(lambda x: run.log({"traced": x}), 1.0)
    first, second, again, whole, _ = [dict(list(row.items())[2:]) for row in json_rows(run)]
    assert first == {"losses/actor": 0.0, "losses/critic/q": 2.0, "done": False}
    assert second == again == {"losses/actor": 1.0, "losses/critic/q": 4.0, "done": True}
    assert whole == {"all": "histogram(n=2 mean=3 min=2 max=4)", "narrow": "histogram(n=2 mean=2 min=1 max=3)"}
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "'traced' is a JAX tracer" in warning
