"""Projections on the dummies of several factors, against least squares on the dummies themselves."""

import jax
import numpy as np
import pytest

from ivope_jax.core.absorption import dummies as module
from ivope_jax.core.absorption.dummies import Dummies
from ivope_jax.core.absorption.projection import Absorption

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
# Two halves that share no level, a level with no rows, a singleton, and a factor that another determines.
HALF = np.arange(300) % 2
FIRST = np.append(38, 19 * HALF[1:] + RNG.integers(19, size=299))
CODES, SIZES = (FIRST, 6 * HALF + RNG.integers(6, size=300), FIRST % 38 // 19), (40, 12, 2)
DUMMIES, DENSE = Dummies(codes=CODES, sizes=SIZES), np.hstack([*map(lambda c, n: np.eye(n)[c], CODES, SIZES)])
COUNT, VALUES = RNG.uniform(0.5, 2, 300), RNG.normal(size=300)
INVERSE = np.linalg.pinv((COUNT * DENSE.T) @ DENSE, hermitian=True, rcond=1e-10)
HAT = DENSE @ INVERSE @ (COUNT * DENSE.T)


def test_the_projection_is_least_squares_at_any_level():
    fitted = jax.jit(Dummies.fitted)(DUMMIES, VALUES + 1e6, COUNT)
    np.testing.assert_allclose(fitted - 1e6, HAT @ VALUES, atol=1e-9)


def test_a_variable_that_is_projected_already_stays_as_it_is():
    fitted = jax.jit(Dummies.fitted)(DUMMIES, VALUES - HAT @ VALUES, COUNT)
    np.testing.assert_allclose(fitted, 0, atol=1e-12)


def test_derivatives_pass_through_it():
    other = RNG.normal(size=300)
    by_values, by_count = jax.jit(jax.grad(lambda x, w: other @ DUMMIES.fitted(x, w), (0, 1)))(VALUES, COUNT)
    np.testing.assert_allclose(by_values, other @ HAT, atol=1e-10)
    np.testing.assert_allclose(by_count, other @ HAT / COUNT * (VALUES - HAT @ VALUES), atol=1e-10)


def test_leverage_is_exact_a_few_levels_at_a_time(monkeypatch):
    monkeypatch.setattr(module, "TABLE_ENTRIES", 100)
    np.testing.assert_allclose(COUNT * jax.jit(Dummies.leverage)(DUMMIES, COUNT), np.diag(HAT), atol=1e-10)


def test_effects_that_no_rows_link_have_no_sum():
    logs = Absorption(dummies=DUMMIES, count=COUNT, start_weight=COUNT)

    def weights(second):
        shares = np.isin(np.arange(54), [0, 40 + second, 52]) * 1.0
        return jax.jit(Absorption.starting_at)(logs, shares).start_weight

    assert np.isfinite(weights(1)).all()
    assert np.isnan(weights(7)).any()
