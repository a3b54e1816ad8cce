"""Sums by strips and solves in lanes equal their plain forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ivope_jax.core.numerics import lanes
from ivope_jax.core.numerics.strips import Strips, StripShape, look_up

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
# Empty segments, at the end too, short ones and a very long one.
SEGMENT = RNG.permutation(np.repeat(np.arange(9), [0, 1, 3, 4, 0, 40, 5, 2, 0]))
CODES, WEIGHTS, TABLE = RNG.integers(7, size=55), RNG.normal(size=55), RNG.normal(size=(7, 3))
MATRIX = np.eye(9)[SEGMENT].T @ (WEIGHTS[:, None] * np.eye(7)[CODES])
STEPS, (RIGHT, LEFT) = 0.9 * RNG.dirichlet(np.ones(5), (12, 5)), RNG.normal(size=(2, 12, 5))
series = jax.jit(jax.vmap(lanes.neumann_series_in_lanes))


@pytest.mark.parametrize(
    "shape", [StripShape.fitting(SEGMENT, 9), StripShape.bounding(55, 9), StripShape(1, 49)]
)
def test_strips(shape):
    def product(table):
        strips = Strips.of((CODES, WEIGHTS), SEGMENT, 9, shape)
        return strips.sums(lambda entry, table: entry[1] * look_up(table, entry[0]), table)

    assert_allclose(jax.jit(product)(TABLE), MATRIX @ TABLE, atol=1e-13)


def test_the_greatest_square_is_bounded_closely():
    squares = RNG.normal(size=(1001, 3)) ** 2
    total, bound = jax.jit(lanes.sum_and_greatest)(squares)
    assert_allclose(total, squares.sum(axis=0))
    assert (squares.max(axis=0) <= bound).all() and (bound <= 8 * squares.max(axis=0)).all()


@pytest.mark.parametrize("first_pivot", [None, 0, 1e-13])
def test_systems_that_need_pivoting_are_solved_too(first_pivot):
    steps = STEPS.copy()
    if first_pivot is not None:
        steps[3, 0, 0] = 1 - first_pivot
    forward, backward, converges = series(steps, RIGHT, LEFT)
    assert_allclose(forward, np.linalg.solve(np.eye(5) - steps, RIGHT[..., None])[..., 0], rtol=1e-10)
    assert_allclose(backward, np.linalg.solve(np.eye(5) - steps.mT, LEFT[..., None])[..., 0], rtol=1e-10)
    assert converges.all()


def test_sound_systems_need_no_lapack(monkeypatch):
    monkeypatch.setattr(
        lanes, "neumann_series", lambda _, right, left: (np.nan * right, left, jnp.bool_(False))
    )
    assert jax.jit(jax.vmap(lambda *x: lanes.neumann_series_in_lanes(*x)))(STEPS, RIGHT, LEFT)[2].all()


def test_an_endless_sum_is_noticed():
    steps = STEPS / np.where(np.arange(12) == 7, 0.9, 1)[:, None, None]
    assert np.flatnonzero(~series(steps, RIGHT, np.abs(LEFT))[2]).tolist() == [7]


def test_the_gradient_of_a_solution():
    gradient = jax.jit(jax.grad(lambda right: (LEFT * series(STEPS, right, LEFT)[0]).sum()))(RIGHT)
    assert_allclose(gradient, np.linalg.solve(np.eye(5) - STEPS.mT, LEFT[..., None])[..., 0], rtol=1e-10)
