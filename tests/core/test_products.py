"""Structured matrices against the same matrices written out."""

import jax
import numpy as np
import pytest

from ivope_jax import core
from ivope_jax.core.features.product import Product
from ivope_jax.core.methods.two_stage import plain_fit
from ivope_jax.core.numerics import matrices, rows
from ivope_jax.core.numerics.products import LevelRows, ProductRows

N = 203


def kinds(seed):
    rng = np.random.default_rng(seed)
    left, right = rng.normal(size=(N, 3)), rng.normal(size=(N, 4))
    # The second of four levels has no row.
    dummies, columns = np.eye(4)[rng.choice([0, 2, 3], N)], rng.integers(5, size=(N, 1))
    return {
        "product": (
            ProductRows(left=left, right=right, sizes=(4, 2, 1)),
            np.hstack([left[:, [0]] * right, left[:, [1]] * right[:, :2], left[:, [2]] * right[:, :1]]),
        ),
        "level": (
            LevelRows(left=dummies, right=right, sizes=(4,) * 4),
            np.einsum("nj,nk->njk", dummies, right).reshape(N, -1),
        ),
        "sparse": (
            matrices.SparseRows(columns=columns, entries=left[:, :1], width=5),
            np.eye(5)[columns[:, 0]] * left[:, :1],
        ),
        "dense": (right, right),
    }


@pytest.mark.parametrize("kind", ["product", "level"])
def test_every_product_equals_that_of_the_dense_matrix(kind, monkeypatch):
    monkeypatch.setattr(rows, "CHUNK_ENTRIES", 128)
    (matrix, dense), others, rng = kinds(0)[kind], kinds(1).values(), np.random.default_rng(2)
    weight, middle = rng.random(N), rng.normal(size=(dense.shape[1],) * 2)
    codes, vector = rng.integers(len(middle), size=N), middle[0]

    def products(matrix, others, weight, middle, codes):
        return [
            matrices.times(matrices.scaled_columns(matrix, middle[1]), middle[0]),
            matrices.times(matrix, middle[0]),
            matrices.column_squares(matrix, weight),
            matrices.quadratic_forms(matrix, middle),
            matrices.row_products(matrix, middle, codes),
            *(matrices.cross(matrix, weight, other) for other in others),
            *(matrices.cross(other, weight, matrix) for other in others),
        ]

    expected = [
        dense @ (middle[1] * vector),
        dense @ vector,
        weight @ dense**2,
        np.diag(dense @ middle @ dense.T),
        (dense * middle[codes]).sum(axis=1),
        *(dense.T * weight @ other for _, other in others),
        *(other.T * weight @ dense for _, other in others),
    ]
    with jax.enable_x64(True):
        found = jax.jit(products)(matrix, [other for other, _ in others], weight, middle, codes)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-11)


def test_damping_is_twice_iterated_tikhonov_and_spares_the_polynomial(x64):
    rng = np.random.default_rng(0)
    right, reward = rng.normal(size=(N, 3)) * [1, 1, 0.1], rng.normal(size=N)
    left, basis = rng.normal(size=(N, 2)), rng.normal(size=(N, 8))
    features = Product(
        rows=ProductRows(left=left, right=right, sizes=(3, 1)),
        following=right,
        damping=np.array([0.0, 0, 1]),
        constant=np.zeros(4),
    )
    summary = core.summarize_rows(instrument=basis, reward=reward)
    found = jax.jit(plain_fit)(summary, features).reward_coefficients

    fitted = (
        basis @ np.linalg.lstsq(basis, np.column_stack([left[:, [0]] * right, left[:, 1] * right[:, 0]]))[0]
    )
    penalty, expected = np.diag([0.0, 0, 1, 0]), np.zeros(4)
    for _ in range(2):
        expected = np.linalg.solve(fitted.T @ fitted + penalty, fitted.T @ reward + penalty @ expected)
    np.testing.assert_allclose(found, expected, rtol=1e-9)
