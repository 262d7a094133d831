"""PPO on gymnax's CartPole: 32 seeds by 2 learning rates, trained together as jit(vmap(scan)).

Each of the 64 is a run of its own. Kill it at any instant and run the same command again: all go on, bit for bit.
"""

import argparse
from typing import Any, NamedTuple

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from flax.training.train_state import TrainState

import rla

DISCOUNT, TRACE_DECAY, CLIP, EPOCHS, MINIBATCHES = 0.99, 0.95, 0.2, 4, 2

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="runs")
parser.add_argument("--lrs", type=float, nargs="+", default=[3e-4, 3e-3])
parser.add_argument("--seeds", type=int, default=32)
parser.add_argument("--chunks", type=int, default=20, help="each is one call of the compiled function")
parser.add_argument("--updates", type=int, default=8, help="in a chunk")
parser.add_argument("--envs", type=int, default=8, help="of each run")
parser.add_argument("--horizon", type=int, default=64, help="steps of each environment between two updates")
args = parser.parse_args()
env, _ = gymnax.make("CartPole-v1")


class ActorCritic(nn.Module):
    @nn.compact
    def __call__(self, observation: jax.Array) -> tuple[jax.Array, jax.Array]:
        actor, critic = (nn.relu(nn.Dense(32)(nn.relu(nn.Dense(32)(observation)))) for _ in range(2))
        logits = nn.Dense(env.num_actions, kernel_init=nn.initializers.zeros)(actor)
        return nn.log_softmax(logits), nn.Dense(1)(critic)[..., 0]


class State(NamedTuple):
    """Of one run. Under vmap, each array gets a leading axis of runs."""

    agent: TrainState
    key: jax.Array
    env_state: Any
    observation: jax.Array
    return_so_far: jax.Array
    last_return: jax.Array


def initialize(seed: jax.Array, lr: jax.Array) -> State:
    key, weights_key, reset_key = jax.random.split(jax.random.key(seed), 3)
    observation, env_state = jax.vmap(env.reset)(jax.random.split(reset_key, args.envs))
    network = ActorCritic()
    optimizer = optax.inject_hyperparams(optax.adam)(learning_rate=0.0)
    agent = TrainState.create(apply_fn=network.apply, params=network.init(weights_key, observation), tx=optimizer)
    # In the optimizer's state, the rate can differ between runs.
    agent.opt_state.hyperparams["learning_rate"] = lr
    return State(agent, key, env_state, observation, jnp.zeros(args.envs), jnp.zeros(args.envs))


def act(state: State, _: None) -> tuple[State, dict[str, jax.Array]]:
    key, action_key, step_key = jax.random.split(state.key, 3)
    log_probs, value = state.agent.apply_fn(state.agent.params, state.observation)
    action = jax.random.categorical(action_key, log_probs)
    step_keys = jax.random.split(step_key, args.envs)
    observation, env_state, reward, terminated, truncated, info = jax.vmap(env.step)(step_keys, state.env_state, action)
    # An episode that only ran out of time is still worth something.
    next_value = state.agent.apply_fn(state.agent.params, info["final_observation"])[1] * ~terminated
    has_ended, total = terminated | truncated, state.return_so_far + reward
    transition = {
        "observation": state.observation,
        "action": action,
        "log_prob": chosen(log_probs, action),
        "value": value,
        # Scaled, so that values lie between 0 and 1.
        "error": (1 - DISCOUNT) * reward + DISCOUNT * next_value - value,
        "has_ended": has_ended,
    }
    last_return = jnp.where(has_ended, total, state.last_return)
    return State(state.agent, key, env_state, observation, total * ~has_ended, last_return), transition


def chosen(log_probs: jax.Array, action: jax.Array) -> jax.Array:
    return (log_probs * jax.nn.one_hot(action, env.num_actions)).sum(-1)


def look_back(later: jax.Array, transition: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
    advantage = transition["error"] + DISCOUNT * TRACE_DECAY * later * ~transition["has_ended"]
    return advantage, advantage


def learn(agent: TrainState, batch: dict[str, jax.Array]) -> tuple[TrainState, dict[str, jax.Array]]:
    def loss(params: Any) -> tuple[jax.Array, dict[str, jax.Array]]:
        log_probs, value = agent.apply_fn(params, batch["observation"])
        ratio = jnp.exp(chosen(log_probs, batch["action"]) - batch["log_prob"])
        advantage = jax.nn.standardize(batch["advantage"], epsilon=1e-8)
        policy_loss = -jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage).mean()
        value_loss = jnp.square(batch["value"] + batch["advantage"] - value).mean()
        return policy_loss + value_loss, {"policy": policy_loss, "value": value_loss}

    grads, losses = jax.grad(loss, has_aux=True)(agent.params)
    return agent.apply_gradients(grads=grads), losses


def update(state: State, _: None) -> tuple[State, dict[str, Any]]:
    state, rollout = jax.lax.scan(act, state, length=args.horizon)
    _, rollout["advantage"] = jax.lax.scan(look_back, jnp.zeros(args.envs), rollout, reverse=True)
    key, shuffle_key = jax.random.split(state.key)
    epochs = jnp.tile(jnp.arange(args.horizon), (EPOCHS, 1))
    times = jax.random.permutation(shuffle_key, epochs, axis=1, independent=True).reshape(EPOCHS * MINIBATCHES, -1)
    batches = jax.tree.map(lambda column: jax.lax.collapse(column[times], 1, 3), rollout)
    agent, losses = jax.lax.scan(learn, state.agent, batches)
    metrics = {"episode": {"return": state.last_return.mean()}, "loss": jax.tree.map(jnp.mean, losses)}
    return state._replace(agent=agent, key=key), metrics


train_chunk = jax.jit(jax.vmap(lambda state: jax.lax.scan(update, state, length=args.updates)), donate_argnums=0)

params = {name: getattr(args, name) for name in ("chunks", "updates", "envs", "horizon")}
over = {"lr": args.lrs, "seed": range(args.seeds)}
with rla.start_many("jax-ppo", params, over=over, root=args.root, resume="auto") as runs:
    seeds, lrs = (np.array([run.params[name] for run in runs]) for name in ("seed", "lr"))
    state = jax.jit(jax.vmap(initialize))(seeds, lrs)
    runs.track_variables("state")
    for chunk in runs.steps(args.chunks, checkpoint_every=2):
        state, metrics = train_chunk(state)  # each metric has the shape [run, update]
        updates_done = chunk * args.updates + np.arange(1, args.updates + 1)
        runs.log_series(metrics, steps=updates_done * args.envs * args.horizon)

    # Inside the block, so that a kill before the figure is drawn leaves the runs to be resumed.
    figure = runs.results_dir / "return.png"
    runs.stored().plot("episode/return", by="lr", xlabel="environment steps", save=figure)
    print(f"The figure is {figure}")
