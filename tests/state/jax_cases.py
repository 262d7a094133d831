"""Small JAX trainings, for test_jax.py. `main` runs each and writes what it saw to a JSON file.

The first start fails in its last step, two steps after a checkpoint. So it shows what the second must repeat.
"""

import collections
import contextlib
import dataclasses
import functools
import io
import json
import threading
import traceback
import types
import warnings
import weakref
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen, nnx, struct
from flax.core import FrozenDict
from flax.training.train_state import TrainState
from jax import extend
from jax.experimental import io_callback
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import rla

CASES = {}
#: A checkpoint leaves such an object alone.
COUNTS = threading.local()
COUNTS.compilations = 0
STEPS, EVERY = 5, 3
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


def case(train):
    CASES[train.__name__] = train
    return train


class Stop(Exception):
    pass


class Watch:
    """Notes the state after each step, and counts compilations."""

    def __init__(self, run):
        self.run, self.seen = run, {}
        self.before_tracking = COUNTS.compilations

    def set_up_is_done(self):
        self.before_tracking = COUNTS.compilations

    def steps(self):
        for step in self.run.steps(STEPS, checkpoint_every=EVERY):
            self.seen.setdefault("compiled_by_restore", COUNTS.compilations - self.before_tracking)
            yield step

    def __call__(self, step, *state):
        self.seen["compiled"] = COUNTS.compilations - self.before_tracking
        self.seen[step] = [
            [jax.tree_util.keystr(path), describe(leaf)] for path, leaf in jax.tree.leaves_with_path(state)
        ]
        if step == STEPS - 1:
            raise Stop


# Or `track_variables` would take what it has seen for state.
rla.register_state(Watch, lambda watch: None, lambda watch, state: None)


def describe(leaf):
    if not isinstance(leaf, jax.Array):
        return type(leaf).__name__ if callable(leaf) else repr(leaf)
    data = jax.random.key_data(leaf) if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf
    devices = [(shard.device.id, str(shard.index)) for shard in data.addressable_shards]
    return [repr(jax.typeof(leaf)), str(leaf.sharding), devices, leaf.committed, np.array(data).tobytes().hex()[:4096]]


class Net(linen.Module):
    width: int = 4

    @linen.compact
    def __call__(self, x):
        return linen.Dense(1)(linen.relu(linen.Dense(self.width)(x)))


class AgentState(TrainState):
    target: dict
    key: jax.Array


def linen_state(net, tx):
    params = jax.jit(net.init)(jax.random.key(0), X)
    return AgentState.create(
        apply_fn=net.apply, params=params, tx=tx, target=jax.tree.map(jnp.copy, params), key=jax.random.key(1)
    )


def linen_step(state):
    key, noise = jax.random.split(state.key)
    grads = jax.grad(lambda p: ((state.apply_fn(p, X) - jax.random.uniform(noise)) ** 2).mean())(state.params)
    state = state.apply_gradients(grads=grads)
    return state.replace(key=key, target=optax.incremental_update(state.params, state.target, 0.1))


@case
def train_state_with_donation(run, watch):
    net = Net()
    net.apply = jax.jit(net.apply)
    tx = optax.chain(
        optax.clip_by_global_norm(1.0), optax.inject_hyperparams(optax.adam)(lambda count: 0.1 / (count + 1))
    )
    state = first = linen_state(net, tx)
    step_fn = jax.jit(linen_step, donate_argnums=0)
    structure = jax.tree.structure(state)
    watch.set_up_is_done()
    run.track_variables()
    for step in watch.steps():
        previous, state = state, step_fn(state)
        assert jax.tree.structure(state) == structure
        assert previous.params["params"]["Dense_0"]["kernel"].is_deleted()
        assert first.tx is tx
        watch(step, state)


@case
def states_in_containers(run, watch):
    net, tx = Net(), optax.sgd(0.1, momentum=0.9)
    step_fn = jax.jit(linen_step)
    state = step_fn(step_fn(linen_state(net, tx)))  # so the loop has nothing to compile
    agent = types.SimpleNamespace(state=state, pool=collections.deque(maxlen=2))
    held = {"state": state, "best": None, "all": [state]}
    watch.set_up_is_done()
    run.track(agent=agent, held=held)
    for step in watch.steps():
        agent.pool.append(agent.state)
        agent.state = step_fn(agent.pool[0])
        held["state"] = held["best"] = step_fn(held["state"])
        held["all"].append(step_fn(held["all"][-1]))
        assert COUNTS.compilations == watch.before_tracking
        watch(step, agent.state, held)


@case
def state_that_only_the_loop_makes(run, watch):
    net, tx = Net(), optax.sgd(0.1, momentum=0.9)
    step_fn = jax.jit(linen_step)
    state = None
    run.track_variables("state")
    for step in watch.steps():
        state = step_fn(state or linen_state(net, tx))
        assert state.tx is tx and state.apply_fn == net.apply
        watch(step, state)


@case
def dtypes_and_keys(run, watch):
    names = ["bfloat16", "float8_e4m3fn", "int4", "float16", "complex64", "bool", "uint8"]
    arrays = {name: jax.device_put(np.zeros(3, jnp.dtype(name))) for name in names}
    keys = [jax.random.PRNGKey(0), jax.random.key(1), jax.random.split(jax.random.key(2, impl="rbg"), (2, 2))]
    usual = extend.random.threefry_prng_impl
    functions = {name: getattr(usual, name) for name in ("split", "random_bits", "fold_in")}
    own_impl = extend.random.define_prng_impl(key_shape=(2,), seed=lambda seed: usual.seed(seed), **functions)
    keys.append(jax.random.wrap_key_data(np.ones((2, 2), "uint32"), impl=own_impl))
    weak, others = [jnp.asarray(1.0), jnp.full(3, 2), 0.5], {}
    with jax.enable_x64(True):
        others["wide"] = jax.device_put(np.float64(0))

    @jax.jit
    def advance(keys, weak):
        keys = [jax.random.split(keys[0])[0], jax.random.split(keys[1])[0], keys[2][::-1], keys[3][::-1]]
        return keys, [value + 1 for value in weak], [value * np.ones(3, np.float16) for value in weak]

    advance(keys, [jnp.ones(()), jnp.ones(3, int), jnp.ones(())])  # which a weak array must not be taken for
    watch.set_up_is_done()
    run.track_variables("arrays", "keys", "weak", "others")
    for step in watch.steps():
        keys, weak, products = advance(keys, weak)
        if step < EVERY:
            arrays = {name: jax.device_put(np.full(3, step + 1).astype(old.dtype)) for name, old in arrays.items()}
            others |= {"empty": jax.device_put(np.ones((0, 2))), "nan": jax.device_put(np.float32("nan"))}
            with jax.enable_x64(True):
                others["wide"] = jax.device_put(np.float64(step / 3))
        assert keys[3].dtype == jax.random.key_dtype(own_impl)
        watch(step, arrays, keys, weak, products, others)


@jax.tree_util.register_pytree_node_class
class Normalizer:
    def __init__(self, mean, name):
        self.mean, self.name = mean, name

    def tree_flatten(self):
        return (self.mean,), self.name

    @classmethod
    def tree_unflatten(cls, name, children):
        return cls(*children, name)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Counter:
    count: jax.Array
    limit: int = dataclasses.field(metadata={"static": True})


@struct.dataclass
class Activated:
    value: jax.Array
    activation: object = struct.field(pytree_node=False)
    options: FrozenDict = struct.field(pytree_node=False)


class Pair(NamedTuple):
    left: object
    right: object


@case
def pytrees(run, watch):
    class Local(struct.PyTreeNode):
        value: jax.Array

    def scale(factor, x):
        return factor * x

    one = jnp.ones(2)
    tree = {
        "pair": Pair(Normalizer(one, "obs"), Counter(jnp.zeros((), int), 3)),
        "frozen": FrozenDict(layer={"w": one}),
        "local": Local(one),
        "static": [Activated(one, f, FrozenDict(mode="a")) for f in (jax.nn.relu, jnp.tanh, jax.nn.gelu, lambda x: x)],
        "partial": jax.tree_util.Partial(scale, one),
        "nested": jax.tree_util.Partial(functools.partial(scale, 2.0), one),
        "ordered": collections.OrderedDict(b=one, a=None),
    }
    advance = jax.jit(lambda tree: jax.tree.map(lambda leaf: leaf + 1, tree))
    advance(tree)
    hash(tree["static"][0].options)
    watch.set_up_is_done()
    run.track_variables()
    for step in watch.steps():
        tree = advance(tree)
        assert COUNTS.compilations == watch.before_tracking
        assert hash(tree["static"][0].options) == hash(FrozenDict(mode="a"))
        watch(step, tree)


class Tied(nnx.Module):
    def __init__(self, rngs):
        self.first, self.second = nnx.Linear(3, 3, rngs=rngs), nnx.Linear(3, 3, rngs=rngs)
        self.second.kernel = self.first.kernel
        self.norm, self.dropout = nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.3, rngs=rngs)

    def __call__(self, x):
        return self.second(self.dropout(self.norm(self.first(x))))


@case
def nnx_objects(run, watch):
    rngs = nnx.Rngs(0)
    model = Tied(rngs)
    optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
    metrics = nnx.MultiMetric(loss=nnx.metrics.Average("loss"))
    kernel = model.first.kernel

    @nnx.jit
    def learn(model, optimizer, metrics, rngs):
        loss, grads = nnx.value_and_grad(lambda model, y: ((model(X) - y) ** 2).mean())(model, rngs.uniform())
        optimizer.update(model, grads)
        metrics.update(loss=loss)

    learn(model, optimizer, metrics, rngs)
    watch.set_up_is_done()
    run.track(model=model, optimizer=optimizer, metrics=metrics, rngs=rngs)
    for step in watch.steps():
        learn(model, optimizer, metrics, rngs)
        assert model.second.kernel is model.first.kernel is kernel
        assert COUNTS.compilations == watch.before_tracking
        watch(step, nnx.state((model, optimizer, metrics, rngs)))


@case
def nnx_split_and_merged(run, watch):
    graphdef, state = nnx.split(Tied(nnx.Rngs(0)))
    forward = nnx.jit(lambda model: model(X))
    target = None
    watch.set_up_is_done()
    run.track_variables()
    for step in watch.steps():
        model = nnx.merge(graphdef, state)
        target = target or nnx.clone(model)
        outputs = forward(model), forward(target)
        state = nnx.state(model)
        assert target.second.kernel is target.first.kernel
        watch(step, state, outputs)


class Normed(eqx.Module):
    mlp: eqx.nn.MLP
    norm: eqx.nn.BatchNorm

    def __init__(self, key):
        self.mlp, self.norm = eqx.nn.MLP(3, 2, 3, 1, key=key), eqx.nn.BatchNorm(2, "batch", mode="ema")

    def __call__(self, x, statistics):
        return self.norm(self.mlp(x), statistics)


@case
def equinox_modules(run, watch):
    model, statistics = eqx.nn.make_with_state(Normed)(jax.random.key(0))
    tx = optax.sgd(0.1, momentum=0.9)
    opt_state = tx.init(eqx.filter(model, eqx.is_inexact_array))

    def loss(model, statistics):
        y, statistics = jax.vmap(model, (0, None), (0, None), axis_name="batch")(X, statistics)
        return (y**3).mean(), statistics

    @eqx.filter_jit(donate="all")
    def learn(model, statistics, opt_state):
        grads, statistics = eqx.filter_grad(loss, has_aux=True)(model, statistics)
        updates, opt_state = tx.update(grads, opt_state)
        return eqx.apply_updates(model, updates), statistics, opt_state

    model, statistics, opt_state = learn(model, statistics, opt_state)
    watch.set_up_is_done()
    run.track_variables()
    for step in watch.steps():
        model, statistics, opt_state = learn(model, statistics, opt_state)
        assert COUNTS.compilations == watch.before_tracking
        watch(step, model, statistics, opt_state)


@case
def gymnax_environment(run, watch):
    env, env_params = gymnax.make("CartPole-v1")
    keys = jax.random.split(jax.random.key(0), 2)
    obs, env_state = jax.vmap(env.reset, (0, None))(keys, env_params)
    space = env.action_space(env_params)  # noqa: F841
    act = jax.jit(jax.vmap(lambda key, state: env.step(key, state, 1, env_params)[:2])).lower(keys, env_state).compile()
    watch.set_up_is_done()
    run.track_variables()
    for step in watch.steps():
        obs, env_state = act(keys, env_state)
        watch(step, obs, env_state)


@case
def sharded(run, watch):
    devices = jax.devices("cpu")
    mesh = jax.make_mesh((len(devices) // 2, 2), ("seed", "model"), (AxisType.Auto,) * 2, devices=devices[::-1])
    explicit = jax.make_mesh((len(devices),), ("data",), (AxisType.Explicit,), devices=devices)
    specs = PartitionSpec("seed", "model"), PartitionSpec(None, ("seed", "model")), PartitionSpec()
    state = [jax.device_put(np.arange(16.0).reshape(4, 4), NamedSharding(mesh, spec)) for spec in specs]
    state.append(jax.device_put(jnp.full(4, 1.0), NamedSharding(mesh, PartitionSpec("seed"))))
    keys = jax.device_put(jax.random.split(jax.random.key(0), 4), NamedSharding(explicit, PartitionSpec("data")))
    with jax.default_device(devices[1]):
        placed = [jax.device_put(X), jax.device_put(X, devices[1])]
    double = jax.jit(lambda tree: jax.tree.map(lambda leaf: 2 * leaf, tree), donate_argnums=0)
    fold = jax.jit(jax.vmap(lambda key: jax.random.fold_in(key, 1)))
    state, keys = double(double(state)), fold(fold(keys))
    watch.set_up_is_done()
    run.track_variables()
    for step in watch.steps():
        state, keys = double(state), fold(keys)
        if step == 0:
            with jax.default_device(devices[1]):
                placed = [jax.device_put(X + 1), jax.device_put(X + 2, devices[1])]
            made = {"sharding": state[0].sharding, "device": devices[1]}
        assert COUNTS.compilations == watch.before_tracking
        assert made == {"sharding": state[0].sharding, "device": devices[1]}
        watch(step, state, keys, placed)


@case
def pmapped(run, watch):
    devices = jax.devices("cpu")
    add_up = jax.pmap(lambda x: x + jax.lax.psum(x, "i"), "i", devices=devices)
    values = add_up(add_up(np.arange(len(devices), dtype=np.float32)))
    watch.set_up_is_done()
    run.track_variables("values")
    for step in watch.steps():
        values = add_up(values)
        assert COUNTS.compilations == watch.before_tracking
        watch(step, values)


@case
def equal_leaves_are_donated(run, watch):
    state = {"a": jnp.zeros(1024), "b": jnp.zeros(1024)}
    advance = jax.jit(lambda tree: jax.tree.map(lambda leaf: leaf + 1, tree), donate_argnums=0)
    first = weakref.ref(state["a"])
    watch.set_up_is_done()
    run.track_variables("state")
    for step in watch.steps():
        assert run.resumed_from is None or first() is None
        addresses = [leaf.unsafe_buffer_pointer() for leaf in jax.block_until_ready(state).values()]
        state = advance(state)
        assert addresses == [leaf.unsafe_buffer_pointer() for leaf in state.values()]
        watch(step, state)


@case
def replay_buffer(run, watch):
    state = {"params": jnp.zeros((600, 600)), "obs": jnp.zeros((600, 600)), "half": jnp.zeros(1 << 19, jnp.bfloat16)}
    add = jax.jit(lambda tree, at: jax.tree.map(lambda leaf: leaf.at[at].add(at + 1), tree), donate_argnums=0)
    watch.set_up_is_done()
    run.track_variables("state")
    for step in watch.steps():
        state = add(state, step)
        watch(step, jax.tree.map(lambda leaf: float(np.array(leaf, float).sum()), state), state)


@case
def made_in_training(run, watch):
    ref, made = jax.new_ref(jnp.zeros(2)), {}
    add = jax.jit(lambda ref: jax.ref.addupdate(ref, ..., jnp.ones(2)))
    run.track(ref=ref, made=made)
    for step in watch.steps():
        if step == 0:
            made["function"] = jax.jit(lambda x, power: x**power, static_argnums=1)
            made |= {"activation": jax.nn.relu, "dtype": jnp.bfloat16, "structure": jax.tree.structure([0, {"a": 0}])}
        add(ref)
        value = made["activation"](made["function"](ref[...], 2)).astype(made["dtype"])
        watch(step, jax.tree.unflatten(made["structure"], [value, 0]))


class HostEnv:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def step(self):
        return np.float32(self.rng.normal())


def stepping_a_host_env():
    env = HostEnv()
    return lambda x: x + io_callback(env.step, jax.ShapeDtypeStruct((), "float32"), ordered=True)


def with_a_hidden_optimizer():
    model = nnx.Dict(weight=nnx.Param(jnp.ones(2)))
    optimizer = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)
    learn = nnx.jit(lambda model, optimizer: optimizer.update(model, nnx.state(model)))
    return model, nnx.cached_partial(learn, model, optimizer)


@case
def state_behind_jitted_functions(run, watch):
    model, learn = with_a_hidden_optimizer()
    x = np.float32(0)
    functions = [jit(stepping_a_host_env()) for jit in (jax.jit, nnx.jit, eqx.filter_jit)]
    functions.append(jax.jit(stepping_a_host_env()).lower(x).compile())
    tracked_later = jax.jit(stepping_a_host_env())
    own = weakref.ref(tracked_later)
    watch.set_up_is_done()
    run.track_variables("model", "learn", "functions")
    run.track_variables("tracked_later")
    for step in watch.steps():
        learn()
        assert tracked_later is own()
        watch(step, nnx.state(model), [function(x) for function in (*functions, tracked_later)])


@case
def refs_behind_jitted_functions(run, watch):
    def counting():
        count = jax.new_ref(jnp.zeros(2))
        return lambda: jax.ref.addupdate(count, ..., jnp.ones(2)) or count[...]

    functions = [jax.jit(counting()), eqx.filter_jit(counting()), jax.jit(counting()).lower().compile()]
    watch.set_up_is_done()
    run.track_variables()
    for step in watch.steps():
        watch(step, [function() for function in functions])


def run_case(name):
    """A fault is a result too, so that one case does not hide the others."""
    said, result = io.StringIO(), {}
    try:
        with contextlib.redirect_stderr(said), start(name) as run:
            watch = Watch(run)
            result["seen"] = watch.seen
            CASES[name](run, watch)
    except Stop:
        pass
    except Exception:
        result["error"] = traceback.format_exc()
    return result | {"said": said.getvalue()}


def start(task, **options):
    return rla.start(task, resume="auto", config={"LOG_USED": []}, **options)


def count(event, seconds, **details):
    COUNTS.compilations += event.endswith("backend_compile_duration")


jax.monitoring.register_event_duration_secs_listener(count)
warnings.filterwarnings("error", message=".*donated.*")


def main(output, *names):
    Path(output).write_text(json.dumps({name: run_case(name) for name in names or CASES}))
