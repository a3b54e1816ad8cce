"""Confounded worlds whose policy values are known exactly, to try the estimators on."""

from ivope_jax.simulate.examples import clinic, persistent_confounder
from ivope_jax.simulate.families import bandit, low_rank, tabular
from ivope_jax.simulate.pendulum import PendulumWorld, pendulum
from ivope_jax.simulate.push_world import PushWorld, push
from ivope_jax.simulate.quadratic import ContinuousWorld, continuous
from ivope_jax.simulate.world import World

__all__ = [
    "ContinuousWorld",
    "PendulumWorld",
    "PushWorld",
    "World",
    "bandit",
    "clinic",
    "continuous",
    "low_rank",
    "pendulum",
    "persistent_confounder",
    "push",
    "tabular",
]
