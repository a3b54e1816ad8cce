"""Factorisations agree with NumPy however they are batched, and jaxlib gets no batch that it would split."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

from ivope_jax import core
from ivope_jax.core.numerics import lapack

pytestmark = pytest.mark.usefixtures("x64")
RNG = np.random.default_rng(0)
# Too many for one call, and no multiple of a call's share.
MATRICES, VECTORS = RNG.normal(size=(7, 43, 20, 20)), RNG.normal(size=(5, 20))


def test_stacks_under_vmap():
    squares = MATRICES @ MATRICES.mT
    assert_allclose(jax.vmap(lapack.inv)(MATRICES), np.linalg.inv(MATRICES), rtol=1e-6)
    assert_allclose(jax.vmap(lapack.eigh, 1, 1)(squares)[0], np.linalg.eigvalsh(squares), atol=1e-10)
    assert_allclose(lapack.svd(MATRICES[..., :9])[1], np.linalg.svdvals(MATRICES[..., :9]))


@pytest.mark.parametrize("transposed", [False, True])
def test_vectors_that_share_a_matrix_between_two_batches_of_matrices(transposed):
    def solve(matrix, vector):
        return lapack.lu_solver(matrix)(vector, transposed)

    solutions = jax.vmap(jax.vmap(jax.vmap(solve, (0, None)), (None, 0)), (0, None))(MATRICES, VECTORS)
    expected = np.linalg.solve(MATRICES.mT if transposed else MATRICES, VECTORS.T)
    assert_allclose(solutions, np.moveaxis(expected, 3, 1), rtol=1e-6)


def test_derivatives_to_second_order():
    matrix, right = MATRICES[0, :2, :3, :3] + 3 * np.eye(3), MATRICES[1, :2, :3, :1]
    check_grads(jax.jit(lambda a, b: (lapack.inv(a), lapack.solve(a, b))), (matrix, right), order=2)


def largest_batch_of_work(lowered):
    """Return the most flops, roughly, in any LAPACK call on several matrices."""
    work = [0]
    for kernel, operands in re.findall(
        r"custom_call @lapack_.(\w+?)_ffi.* : \((.*?)\) ->", lowered.as_text()
    ):
        shapes = [[int(n) for n in re.findall(r"(\d+)x", shape)] for shape in operands.split(", ")]
        *batch, rows, columns = shapes[1 if kernel == "trsm" else 0]
        each = rows * columns * rows * (10 if kernel in ("syevd", "gesdd") else 1)
        work.append(math.prod(batch) * each if math.prod(batch) > 1 else 1)
    return max(work)


@pytest.mark.skipif(not lapack.SPLITS_BATCHES, reason="This jaxlib does not split batches.")
@pytest.mark.parametrize(
    "options", [{}, {"method": "jackknife"}, {"method": "efficient"}, {"transitions": "direct"}], ids=str
)
@pytest.mark.slow
def test_no_composition_hands_over_a_batch_that_could_hang(options):
    codes = dict.fromkeys(("state", "action", "instrument", "next_state"), np.zeros(9, int))
    rows = core.Transitions(**codes, reward=np.zeros(9))
    summary = core.summarize(rows, num_states=20, num_actions=4, num_instruments=4, crossed=True)
    at = {"discount": 0.9, "start": np.ones(20) / 20}

    def both(summary, policy):
        value = core.value(core.fit(summary, **options), policy, **at)
        return value + core.std_error(summary, None, policy, **at, **options)

    summaries = jax.tree.map(lambda leaf: jnp.stack([leaf] * 300), summary)
    lowered = jax.jit(jax.vmap(jax.vmap(both, (None, 0)), (0, None))).lower(summaries, np.ones((50, 20, 4)))
    assert (
        0
        < largest_batch_of_work(lowered)
        < 200_000
        < largest_batch_of_work(jax.jit(jnp.linalg.inv).lower(MATRICES))
    )


def test_a_batch_of_symbolic_size():
    stack, vector = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 20, 20"), float), jnp.array(VECTORS[0])
    exported = jax.export.export(jax.jit(jax.vmap(lambda one: lapack.lu_solver(one)(vector, False))))(stack)
    assert_allclose(exported.call(MATRICES[0]), np.linalg.solve(MATRICES[0], VECTORS[0]), rtol=1e-6)
