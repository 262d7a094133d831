"""What needs JAX in the process but no second start, for test_jax.py. It follows the cases of jax_cases.py."""

import contextlib
import io
import json
import traceback
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import jax_cases
import numpy as np
import optax
import pytest
from flax import nnx, struct
from flax.core import FrozenDict
from jax.sharding import NamedSharding, PartitionSpec
from jax_cases import COUNTS, Net, Stop, X, describe, linen_state, linen_step, start

import rla
from rla.errors import CheckpointError, ConfigError
from rla.run.probing import picture, walk
from rla.run.probing.scopes import Script

CHECKS = {}
NET, TX = Net(), optax.sgd(0.1, momentum=0.9)
STEP = jax.jit(linen_step)


def check(function):
    CHECKS[function.__name__] = function
    return function


@contextlib.contextmanager
def warnings_of():
    found, said = [], io.StringIO()
    with contextlib.redirect_stderr(said):
        yield found
    found += [line for line in said.getvalue().splitlines() if line.startswith("rla: warning:")]


def described(tree):
    return [describe(leaf) for leaf in jax.tree.leaves(tree)]


def stored(task):
    (run,) = [run for run in rla.runs("runs") if run.task == task]
    return run


@struct.dataclass
class Weights:
    layers: dict


@check
def what_training_surely_replaces_is_refused_at_once():
    state = linen_state(NET, TX)
    with start("refused") as run:
        for value in (state, state.opt_state):
            with pytest.raises(ConfigError, match=r"cannot be restored in place.*dict.*track_variables"):
                run.track(state=value)


@check
def other_immutable_values_may_be_tracked_as_constants():
    def train(task, value, is_replaced=False):
        with warnings_of() as found, contextlib.suppress(Stop), start(task) as run:
            run.track(value=value)
            for step in run.steps(3, checkpoint_every=1):
                if is_replaced:
                    value = jax.tree.map(jnp.copy, value)
                if step == 1:
                    raise Stop
        return found

    for number, value in enumerate([jnp.ones(2), jax.random.key(0), FrozenDict(w=X), Weights({"w": X})]):
        assert train(f"constant-{number}", value) == train(f"constant-{number}", value) == []
        (warning,) = train(f"replaced-{number}", value, is_replaced=True)
        assert "'value' has been bound to another object" in warning
    assert train("drawn", jnp.ones(2)) == []
    (warning,) = train("drawn", jnp.zeros(2))
    assert "'value' had other values at the checkpoint" in warning


@check
def a_changed_set_up_is_refused():
    def train(**shapes):
        state = Weights({name: jax.device_put(np.zeros(*shape)) for name, shape in shapes.items()})
        with start("changed") as run:
            run.track_variables("state")
            for step in run.steps(2, checkpoint_every=1):
                state = jax.tree.map(lambda leaf: jax.device_put(np.array(leaf) + 1), state)
                if step == 1:
                    raise Stop

    with pytest.raises(Stop):
        train(a=[2], b=[2])
    for shapes, cause in [
        ({"a": [3], "b": [2]}, r"'state.layers.a' has a size mismatch.*\(3,\).*\(2,\)"),
        ({"a": [2, "int32"], "b": [2]}, "'state.layers.a' has the dtype int32, but was saved with float32"),
        ({"a": [2]}, "'state.layers.b' was saved with arrays, but does not exist now"),
        ({"a": [2], "b": [2], "c": [2]}, "'state.layers.c' holds arrays, which the checkpoint does not have"),
    ]:
        with pytest.raises(CheckpointError, match=cause):
            train(**shapes)


@check
def a_checkpoint_is_a_copy_that_donation_cannot_reach():
    advance = jax.jit(lambda values: values + 1, donate_argnums=0)
    values = jnp.zeros(1 << 16)
    with start("donated", keep=None) as run:
        run.track_variables("values")
        for _ in run.steps(4, checkpoint_every=1):
            address = values.block_until_ready().unsafe_buffer_pointer()
            values = advance(values)
            assert values.unsafe_buffer_pointer() == address
    assert [set(stored("donated").load_checkpoint(step)[1]["values"]) for step in range(4)] == [{1}, {2}, {3}, {4}]


@check
def a_state_that_leaves_its_tracked_holder_is_noticed():
    for task, hold in {"dict": lambda state: {"train": state}, "list": lambda state: [state]}.items():
        state = linen_state(NET, TX)
        with warnings_of() as found, start(task) as run:
            run.track(held=hold(state))
            for _ in run.steps(2):
                state = STEP(state)
        assert len(found) == 1 and "'state' has been bound to another object" in found[0], found

    state = linen_state(NET, TX)
    held, best = {"train": state}, {"so far": state}
    with warnings_of() as found, start("kept up") as run:
        run.track(held=held, best=best)
        for _ in run.steps(2):
            held["train"] = state = STEP(state)
    assert not found


@check
def a_forgotten_optimizer_state_is_noticed():
    @jax.jit
    def learn(params, opt_state):
        updates, opt_state = TX.update(params, opt_state)
        return optax.apply_updates(params, updates), opt_state

    def train(*names):
        params = jnp.ones(2)
        opt_state = for_evaluation = TX.init(params)
        with warnings_of() as found, start(" ".join(names)) as run:
            run.track_variables(*names)
            for _ in run.steps(3, checkpoint_every=1):
                params, opt_state = learn(params, opt_state)
                for_evaluation = jax.tree.map(jnp.copy, opt_state)  # noqa: F841
        return found

    (warning,) = train("params")
    assert "'opt_state' holds the state of an optimizer but is not tracked" in warning
    assert "for_evaluation" not in warning
    assert not train("params", "opt_state")

    model = nnx.Dict(weight=nnx.Param(jnp.ones(2)))
    optimizer = nnx.Optimizer(model, TX, wrt=nnx.Param)
    with warnings_of() as found, start("nnx forgotten") as run:
        run.track(model=model)
        for _ in run.steps(2):
            optimizer.update(model, nnx.state(model))
    assert len(found) == 1 and "'optimizer' holds the state of an optimizer" in found[0], found


@check
def a_stored_state_goes_into_a_fresh_one():
    state = linen_state(NET, TX)
    with start("stored") as run:
        run.track_variables("state")
        for _ in run.steps(2):
            state = STEP(state)

    fresh = linen_state(Net(), optax.sgd(0.5, momentum=0.9))
    structure, first_params = jax.tree.structure(fresh), fresh.params
    _, saved = stored("stored").load_checkpoint(into={"state": fresh})
    assert described(fresh) == described(state) and jax.tree.structure(fresh) == structure
    assert described(first_params) != described(state.params)
    np.testing.assert_array_equal(NET.apply(saved["state"]["params"], X), NET.apply(state.params, X))

    wider = fresh.replace(target=jax.tree.map(lambda leaf: np.zeros((9, *leaf.shape)), fresh.target))
    with pytest.raises(CheckpointError, match=r"state.target.*has the shape \(9, 1\), but was saved with \(1,\)"):
        stored("stored").load_checkpoint(into={"state": wider})


@check
def stored_modules_go_into_fresh_ones():
    model, _ = eqx.nn.make_with_state(jax_cases.Normed)(jax.random.key(1))
    _, saved = stored("equinox_modules").load_checkpoint(into={"model": model})
    assert isinstance(model.mlp.layers[0].weight, jax.Array)
    np.testing.assert_array_equal(model.mlp.layers[0].weight, saved["model"]["mlp"]["layers"][0]["weight"])

    tied = jax_cases.Tied(nnx.Rngs(1))
    _, saved = stored("nnx_objects").load_checkpoint(into={"model": tied})
    np.testing.assert_array_equal(tied.second.kernel[...], saved["model"]["first"]["kernel"]["value"])


@check
def save_checkpoint_gives_back_the_same_arrays():
    mesh = jax.make_mesh((4,), ("x",), devices=jax.devices("cpu"))
    state = STEP(STEP(linen_state(NET, TX)))
    sharded = jax.device_put(np.arange(8.0), NamedSharding(mesh, PartitionSpec("x")))
    arrays = [sharded, jnp.full(3, 2.0), jax.random.key(3, impl="rbg"), jnp.ones(2, jnp.bfloat16)]
    halve = jax.jit(lambda value: value * np.float16(0.5))
    halve(jnp.ones(3))
    rla.tester.configure("singleton", data_root="runs")
    rla.tester.log_files_gen()
    rla.tester.new_saver(max_to_keep=1)
    rla.tester.save_checkpoint({"state": state, "arrays": arrays})

    fresh, before = linen_state(NET, TX), COUNTS.compilations
    _, saved = rla.tester.load_checkpoint(into={"state": fresh})
    assert described(STEP(fresh)) == described(STEP(state)) and COUNTS.compilations == before
    assert described(saved["arrays"]) == described(arrays) and halve(saved["arrays"][1]).dtype == np.float16
    assert described(STEP(saved["state"])) == described(STEP(state))

    sharded.delete()
    with pytest.raises(CheckpointError, match="has been donated"):
        rla.tester.save_checkpoint({"arrays": arrays})


@check
def the_pictures_of_rla_check_differ_only_in_state():
    script = Script()
    script.variables = lambda: ({}, [])
    state, frozen, advance = linen_state(NET, TX), FrozenDict(a=1), jax.jit(lambda value: value + 1, donate_argnums=0)
    held = {"first": jnp.zeros(2), "advance": advance, "frozen": frozen, "state": state, "key": jax.random.key(0)}
    before = walk.take_picture(script, held)
    advance(held["first"])
    hash(frozen)
    after = walk.take_picture(script, held | {"state": STEP(state), "key": jax.random.key(1)})

    changed = list(picture.differences(before, after, picture.routes(held)))
    assert {route[0] for route in changed} == {"state", "key"}
    assert {route[1] for route in changed if after.at(route).kind == picture.WEIGHTS} == {".params"}
    assert after.at(("key",)).is_immutable and after.at(("state",)).is_immutable


def run_check(name):
    try:
        CHECKS[name]()
    except (Exception, pytest.fail.Exception):
        return {"error": traceback.format_exc()}
    return {}


def main(output):
    results = {name: jax_cases.run_case(name) for name in jax_cases.CASES}
    Path(output).write_text(json.dumps(results | {name: run_check(name) for name in CHECKS}))
