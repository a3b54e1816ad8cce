import jax
import numpy as np
import pytest

from ivope_jax.core.learning.weights import interpolation_weights


@pytest.mark.parametrize("knots", [[-1, 3], [-1, 0, 3], [-1, -0.5, 0, 0.2, 1, 2.5, 3]])
def test_interpolation_is_exact_for_polynomials_and_clips(knots, x64):
    knots, actions = np.array(knots, float), np.linspace(-2, 4, 25)
    curve = np.polynomial.Polynomial([1, -2, 0.5, 0.3][: len(knots)])
    weights = np.asarray(jax.jit(interpolation_weights)(knots, actions))
    np.testing.assert_allclose(weights @ curve(knots), curve(actions.clip(-1, 3)), atol=1e-12)
    assert (np.count_nonzero(weights, axis=1) <= 4).all()
