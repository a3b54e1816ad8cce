"""The bootstrap's draws, against the normal law."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri

from ivope_jax.core.uncertainty.noise import POISSON, count_noise, normal_noise, poisson_counts

DRAWS = 2**21


def test_draws_have_the_normal_tails_and_are_uncorrelated():
    draws = np.asarray(normal_noise(jax.random.key(0), (DRAWS,)), float)
    chances = np.array([0.00005, 0.0005, 0.025, 0.975, 0.9995, 0.99995])
    assert_allclose(np.quantile(draws, chances), ndtri(chances), rtol=0.02)
    # Tails take their depth from the next draw's byte.
    assert abs(np.mean(draws[:-1] * draws[1:])) < 0.002
    assert abs(np.mean(draws[1:][draws[:-1] > 2.7])) < 0.04


@pytest.mark.parametrize("count", [0.5, 8, 9, 18, 19])
def test_counts_stay_positive_with_the_right_moments(count):
    draws = np.asarray(count_noise(jax.random.key(1), jnp.full(DRAWS, count, float)), float)
    assert count + np.sqrt(count) * draws.min() > 0
    assert_allclose([draws.mean(), draws.var()], [0, 1], atol=0.003)
    assert (draws.max() > 4) == (count == 19)


def test_poisson_counts_have_mean_one_and_variance_one():
    chance, count = np.array(POISSON) / 256, np.arange(6)
    assert (chance.sum(), chance @ count, chance @ (count - 1) ** 2) == (1, 1, 1)
    drawn = poisson_counts(jax.random.key(0), 1_000_000)
    np.testing.assert_allclose(np.bincount(drawn) / 1e6, chance, atol=0.002)
