"""Sums by strips equal plain segment sums, in every shape and under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ivope_jax.core.numerics.strips import Strips, StripShape, folded_squares, look_up

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
# Empty segments, at the end too, short ones and a very long one.
SEGMENT = RNG.permutation(np.repeat(np.arange(9), [0, 1, 3, 4, 0, 40, 5, 2, 0]))
CODES, WEIGHTS, TABLES = RNG.integers(7, size=55), RNG.normal(size=55), RNG.normal(size=(2, 3, 7))
MATRIX = np.eye(9)[SEGMENT].T @ (WEIGHTS[:, None] * np.eye(7)[CODES])


def product(table, weights=WEIGHTS, shape=None):
    strips = Strips.of((CODES, weights), SEGMENT, 9, shape or StripShape.fitting(SEGMENT, 9))
    return strips.sums(lambda entry, table: entry[1] * look_up(table, entry[0]), table)


@pytest.mark.parametrize("shape", [None, StripShape.bounding(55, 9), StripShape(1, 49)])
def test_nested_batches(shape):
    found = jax.jit(jax.vmap(jax.vmap(lambda table: product(table, shape=shape))))(TABLES)
    assert_allclose(found, TABLES @ MATRIX.T, atol=1e-13)


def test_batched_entries_and_gradients():
    scaled = jax.jit(jax.vmap(product))(TABLES[0], np.outer([1, 2, 3], WEIGHTS))
    assert_allclose(scaled, [[1], [2], [3]] * (TABLES[0] @ MATRIX.T), atol=1e-13)
    gradient = jax.jit(jax.grad(lambda tables: jnp.sum(jax.vmap(product)(tables) ** 2)))(TABLES[0])
    assert_allclose(gradient, 2 * TABLES[0] @ MATRIX.T @ MATRIX, atol=1e-12)


def test_the_greatest_square_is_bounded_closely():
    values = RNG.normal(size=(3, 1001))
    total, bound = jax.jit(jax.vmap(folded_squares))(values)
    assert_allclose(total, (values**2).sum(axis=1))
    greatest = (values**2).max(axis=1)
    assert (greatest <= bound).all() and (bound <= 8 * greatest).all()
