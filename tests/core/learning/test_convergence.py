"""A search has converged only if nothing is left to gain, and not because its optimiser stands still."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ivope_jax as iv
from ivope_jax.core.learning.ascent import ascend

REWARDS = np.array([[5.0, 6.0], [7.0, 5.5]])
STALLED = {
    "polyak goes downhill": optax.polyak_sgd(),
    "polyak stands still": optax.polyak_sgd(variant="sps+"),
    "tiny rate": optax.sgd(1e-20),
    "rate that runs out": optax.sgd(optax.linear_schedule(0.1, 0, 20)),
    "updates of NaN": optax.scale(np.nan),
}
PATIENT = {
    "warm-up": optax.sign_sgd(optax.linear_schedule(0, 0.5, 10, transition_begin=30)),
    "accumulation": optax.MultiSteps(optax.sign_sgd(1.0), 12),
    "polyak with its least loss": optax.polyak_sgd(100.0, f_min=-13.0),
}


def search(optimizer, rewards=REWARDS):
    def height(logits):
        return (jax.nn.softmax(logits) * rewards).sum()

    one = jnp.ones(())
    return ascend(height, lambda _: 0 * one, lambda _: one, jnp.zeros((2, 2)), optimizer, 300, one)


@pytest.mark.parametrize("name", STALLED)
def test_an_optimiser_that_stalls_has_not_converged(name):
    found = search(STALLED[name])
    assert found.objective < 12.5 and not found.converged and not found.blocked


@pytest.mark.parametrize("name", PATIENT)
def test_an_optimiser_that_pauses_reaches_the_summit(name):
    found = search(PATIENT[name])
    assert found.converged and found.objective == pytest.approx(13, abs=0.02)


def test_there_is_no_need_to_move_from_a_summit():
    assert search(optax.sgd(0.0), np.ones((2, 2))).converged


@pytest.mark.slow
def test_a_fit_says_that_the_optimiser_has_stalled():
    world = iv.simulate.bandit()
    logs = world.sample(4000)
    fit = iv.fit(logs | {"reward": logs["reward"] + 5}, **world.columns)
    with pytest.warns(iv.IVOPEWarning, match="not converged.*optimiser had stalled") as caught:
        learned = fit.optimize(discount=0, optimizer=optax.polyak_sgd())
    assert not learned.converged and "Raise steps" not in str(caught[0].message)
