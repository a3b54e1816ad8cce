"""A bootstrap replicate depends on the key and on its number alone, whatever generator the key is for."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ivope_jax import core
from ivope_jax.core.uncertainty.resampling import Resampled


@pytest.fixture(scope="module")
def summary():
    action, nudge = np.random.default_rng(0).integers(2, size=(2, 200))
    rows = core.Transitions(state=0 * action, action=action, instrument=nudge, reward=np.sin(np.arange(200)))
    return core.summarize(rows, num_states=1, num_actions=2, num_instruments=2)


def total(summary):
    return summary.total.sum()


@pytest.mark.parametrize(("impl", "make"), [("rbg", jax.random.key), ("unsafe_rbg", jax.random.PRNGKey)])
def test_batches_of_replicates_or_of_keys_change_nothing(summary, impl, make):
    def draws(key, size):
        return core.bootstrap(total, summary, key, replicates=6, batch_size=size)

    with jax.default_prng_impl(impl):
        keys = jax.random.split(make(0))
        alone, together = draws(keys[1], 1), jax.vmap(lambda key: draws(key, 4))(keys)
    assert_allclose(together[1], alone, atol=1e-4)
    assert len(np.unique(together)) == 12


def test_a_threefry_key_is_used_as_it_is(summary):
    key = jax.random.PRNGKey(5)
    third = jax.jit(lambda: total(Resampled(summary=summary).draw(jax.random.fold_in(key, 2))))()
    assert_allclose(core.bootstrap(total, summary, key, replicates=6)[2], third, atol=1e-4)
