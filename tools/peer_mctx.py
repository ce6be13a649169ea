"""Self-play speed of mctx + pgx (pip install mctx pgx) with our MLP in bfloat16.

usage: python3 tools/peer_mctx.py PGX_GAME WIDTH DEPTH        prints name,value,unit
"""

import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import mctx
import pgx
from pgx.experimental import auto_reset

GAMES, ROLLOUTS, SECONDS = 32768, 64, 2
wait_for: Any = jax.block_until_ready


def main() -> None:
    game, width, depth = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    env = pgx.make(game)
    key = jax.random.PRNGKey(1)
    states = jax.jit(jax.vmap(env.init))(jax.random.split(key, GAMES))
    sizes = [states.observation[0].size] + [width] * (depth + 1) + [env.num_actions + 1]
    layers = [
        jax.random.normal(jax.random.fold_in(key, i), shape, jnp.bfloat16) * (0.5 / shape[0]) ** 0.5
        for i, shape in enumerate(zip(sizes, sizes[1:]))
    ]

    def evaluate(weights: Any, s: Any) -> tuple[Any, Any]:
        stream = s.observation.reshape(GAMES, -1).astype(jnp.bfloat16) @ weights[0]
        for layer in weights[1:-1]:
            stream += jnp.maximum(stream, 0) @ layer
        out = (jnp.maximum(stream, 0) @ weights[-1]).astype(jnp.float32)
        return jnp.where(s.legal_action_mask, out[:, 1:], -1e9), jnp.tanh(out[:, 0])

    def expand(weights: Any, _: Any, action: Any, parent: Any) -> tuple[Any, Any]:
        child = jax.vmap(env.step)(parent, action)
        logits, value = evaluate(weights, child)
        going_on = 1.0 - child.terminated
        reward = child.rewards[jnp.arange(GAMES), parent.current_player]
        return mctx.RecurrentFnOutput(
            reward=reward, discount=-going_on, prior_logits=logits, value=value * going_on
        ), child

    def turn(weights: Any, s: Any, k: Any) -> Any:
        logits, value = evaluate(weights, s)
        root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=s)
        found = mctx.gumbel_muzero_policy(weights, k, root, expand, ROLLOUTS, ~s.legal_action_mask)
        return jax.vmap(auto_reset(env.step, env.init))(s, found.action, jax.random.split(k, GAMES))

    compiled = jax.jit(turn)
    states = wait_for(compiled(layers, states, key))
    turns, began = 0, time.perf_counter()
    while time.perf_counter() - began < SECONDS:
        turns += 1
        states = wait_for(compiled(layers, states, jax.random.PRNGKey(turns)))
    rate = turns * GAMES * ROLLOUTS / (time.perf_counter() - began)
    print(f"mctx_{game}_{width}x{depth},{rate:.0f},simulations/s")


if __name__ == "__main__":
    main()
