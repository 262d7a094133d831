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


@struct.dataclass
class Leveled:
    weight: jax.Array
    level: int = struct.field(pytree_node=False, default=0)


@check
def a_target_is_filled_whole_or_refused():
    def linear():
        return eqx.nn.Linear(1, 1, key=jax.random.key(0))

    state, layer, leveled, pair, array = linen_state(NET, TX), linear(), Leveled(X), (X, X), jnp.ones(2)
    model, held = nnx.Dict(weight=nnx.Param(jnp.ones(2))), {"opt": state.opt_state}
    with start("targets") as run:
        run.track_variables("state", "layer", "leveled", "pair", "array", "model", "held")
        for _ in run.steps(1):
            state, leveled = STEP(state), leveled.replace(level=3)
            held["opt"] = state.opt_state
    load = stored("targets").load_checkpoint

    trained = {"state": state, "layer": layer, "leveled": leveled, "held": held, "model": model}
    into = {"state": jax.eval_shape(lambda: linen_state(NET, TX)), "layer": eqx.filter_eval_shape(linear)}
    into |= {"leveled": Leveled(X), "held": jax.eval_shape(lambda: held)}
    into["model"] = nnx.eval_shape(lambda: nnx.Dict(weight=nnx.Param(jnp.zeros(2))))
    load(into=into)
    assert described(into) == described(trained) and into["leveled"].level == 3
    assert jax.tree.structure(into) == jax.tree.structure(trained)

    for targets, cause in [
        ({"state": jax_cases.TrainState.create(apply_fn=None, params=state.params, tx=TX)}, "only in the checkpoint"),
        ({"leveled": Leveled(X.astype("float16"))}, "has the dtype float16, but was saved with float32"),
        ({"leveled": Leveled(jax.ShapeDtypeStruct((9,), "float32"))}, r"has the shape \(9,\)"),
        ({"model": nnx.eval_shape(lambda: nnx.Dict(weight=nnx.Param(jnp.zeros(9))))}, r"has the shape \(9,\)"),
    ]:
        with pytest.raises(CheckpointError, match=cause):
            load(into=targets)
    for targets in ({"pair": pair}, {"array": array}, {"held": state.opt_state[0]}):
        with pytest.raises(ConfigError, match="Leave it out of into"):
            load(into=targets)


@check
def a_compiled_function_that_training_replaces_is_noticed():
    lowered = jax.jit(lambda x: x + 1).lower(X)

    def train(task, replace=None, later=lowered.compile):
        early = lowered.compile()
        with warnings_of() as found, contextlib.suppress(Stop), start(task) as run:
            run.track_variables()
            late = [later(), lowered.compile()]
            for step in run.steps(3, checkpoint_every=1):
                if step == 1:
                    raise Stop
                if replace:
                    early = replace(late)  # noqa: F841
        return found

    assert train("compiled") == train("compiled") == []
    for task, replace in {"compiled anew": lambda late: lowered.compile(), "swapped": lambda late: late[1]}.items():
        (warning,) = train(task, replace)
        assert "'early' is a Compiled, which cannot be saved" in warning and "'late" not in warning
    (warning,) = train("with state", later=jax.jit(jax_cases.stepping_a_host_env()).lower(X).compile)
    assert "'late[0]' is a Compiled, which cannot be saved" in warning


@check
def a_tuple_of_metrics_is_not_taken_for_runs():
    with rla.start_many("tuples", over={"seed": range(2)}, config={"LOG_USED": []}) as runs:
        with pytest.raises(ConfigError, match=r"'loss' is a tuple of arrays.*a dict.*a list"):
            runs.log_series({"loss": (jnp.ones(3), jnp.zeros(3))}, range(3))
        with pytest.raises(ConfigError, match="'loss' is a tuple of arrays"):
            runs.log({"loss": (jnp.ones(()), jnp.zeros(()))})
        runs.log_series({"loss": [jnp.ones(3), jnp.zeros(3)]}, range(3))
    assert sorted(run.metrics()["loss"].tolist() for run in runs.stored()) == [[0, 0, 0], [1, 1, 1]]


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


@check
def a_changed_parameter_that_an_array_puts_back_is_noticed():
    def train(task, lr, hold, total, is_set_again=False, **options):
        with warnings_of() as found, contextlib.suppress(Stop), rla.start(task, {"lr": lr}, **options) as run:
            state, count = hold(lr), np.zeros((), int)
            run.track_variables("state", "count")
            if is_set_again:
                state = hold(lr)  # noqa: F841
            for step in run.steps(total, checkpoint_every=1):
                count += 1
                if step == 2:
                    raise Stop
        return found

    holders = {
        "state": jnp.float32,
        "state[0]": lambda lr: [np.full(2, lr, jnp.bfloat16)],
        "state.rate": lambda lr: {"rate": np.float32(lr), "weight": X},
        "state.hyperparams.learning_rate": lambda lr: optax.inject_hyperparams(optax.sgd)(lr).init(X),
    }
    for number, (path, hold) in enumerate(holders.items()):
        assert not train(f"parent-{number}", 0.3, hold, 2)
        parent = stored(f"parent-{number}")
        found = train(f"fork-{number}", 0.001, hold, 3, fork=parent)
        assert len(found) == 1 and f"sets lr to 0.001, but the checkpoint put {path} back to 0.3." in found[0], path
        assert not train(f"set-again-{number}", 0.001, hold, 3, is_set_again=True, fork=parent)

    may_change = {"resume": "auto", "may_change": ["lr"]}
    train("may change", 0.3, jnp.float32, 4, **may_change)
    (warning,) = train("may change", 0.001, jnp.float32, 4, is_set_again=True, **may_change)
    assert "put state back to 0.3. Set it again inside the loop" in warning
    # The count goes from 0 to 2 as well.
    train("counted", 2, str, 2)
    assert not train("counted on", 0, str, 3, fork=stored("counted"))


@check
def the_values_of_a_batch_that_a_fork_puts_back_are_noticed():
    def train(task, rates, names, **options):
        with warnings_of() as found, rla.start_many(task, over={"lr": rates, "seed": range(2)}, **options) as runs:
            rate, weight = jnp.asarray(np.array([run.params["lr"] for run in runs])), np.ones(4)
            runs.track_variables(*names)
            for _ in runs.steps(2 if options else 1):
                weight -= np.array(rate)
        return found, runs.stored()[0]

    _, parent = train("rates", [0.3, 0.1], ["rate", "weight"])
    (warning,), _ = train("other rates", [0.3, 0.2], ["rate", "weight"], fork=parent)
    assert "sets lr to [0.3, 0.2], but the checkpoint put rate back to [0.3, 0.1]" in warning
    assert not train("same rates", [0.3, 0.1], ["rate", "weight"], fork=parent)[0]


@check
def tracked_arrays_that_training_leaves_behind_are_noticed():
    def advance(state):
        return {"params": {"w": state["params"]["w"] + 1}, "key": state["key"]}

    keeping, donating = jax.jit(advance), jax.jit(advance, donate_argnums=0)

    def in_callee(run, state, step=keeping, warm_up=0):
        for turn in run.steps(3, checkpoint_every=1):
            state = step(state) if turn >= warm_up else jax.tree.map(jnp.copy, state)

    def argument(run, first):
        run.track(state=first)
        in_callee(run, first, warm_up=2)

    def donated_argument(run, first):
        run.track(state=first)
        in_callee(run, first, donating)

    def named_in_caller(run, state):
        run.track_variables("state")
        in_callee(run, state)

    def unpacked(run, state):
        run.track(**state)
        for _ in run.steps(2):
            state = keeping(state)

    def own_steps(run, state):
        run.track(params=state["params"])
        state = keeping(state)
        run.checkpoint()

    def donated_out_of_sight(run, first):
        run.track(params=first["params"])
        donating(first)
        run.checkpoint()

    def still_in_warm_up(run, first):
        run.track(state=first)
        in_callee(run, first, warm_up=9)

    def all_variables(run, state):
        run.track_variables()
        in_callee(run, state, donating)

    def constant(run, first):
        total, scratch = np.zeros(2), first
        run.track(first=first, total=total)
        for _ in run.steps(2):
            scratch = keeping(first)
            total += np.array(scratch["params"]["w"])

    def written_back(run, first):
        held = {"first": first["params"], "params": first["params"]}
        run.track(held=held)
        state = {"params": held["params"], "key": first["key"]}
        for _ in run.steps(2):
            state = keeping(state)
            held["params"] = jax.device_get(state["params"])

    def said_by(script):
        with warnings_of() as found, start(script.__name__) as run:
            script(run, {"params": {"w": jnp.ones(2)}, "key": jax.random.key(0)})
        return found

    for script in (argument, donated_argument, named_in_caller, unpacked, own_steps):
        found = said_by(script)
        assert len(found) == 1 and "'state' has moved on in training" in found[0], (script, found)
    (warning,) = said_by(donated_out_of_sight)
    assert "'params.w' has been donated" in warning
    for script in (still_in_warm_up, all_variables, constant, written_back):
        assert not said_by(script), script


@check
def rla_check_names_the_fields_of_a_named_tuple():
    script = Script()
    script.variables = lambda: ({}, [])
    before, after = (walk.take_picture(script, {"state": optax.TraceState(jnp.full(2, n))}) for n in (1.0, 2.0))
    assert list(picture.differences(before, after, picture.routes(["state"]))) == [("state", ".trace")]


def run_check(name):
    try:
        CHECKS[name]()
    except (Exception, pytest.fail.Exception):
        return {"error": traceback.format_exc()}
    return {}


def main(output):
    results = {name: jax_cases.run_case(name) for name in jax_cases.CASES}
    Path(output).write_text(json.dumps(results | {name: run_check(name) for name in CHECKS}))
