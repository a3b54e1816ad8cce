"""Real data whose results are known from other software or from print."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from real_data import STAR, angrist_krueger, reference_data

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")


def class_sizes(fit, start="g0"):
    result = fit.evaluate({"always": 1, "never": 0}, discount=1, start=start)
    contrast = result.contrast("always", "never")
    return np.append(result.value, contrast.value), np.append(result.std_error, contrast.std_error)


@pytest.mark.parametrize(
    ("cluster", "errors"),
    [(None, [2.57187009, 1.82922143, 3.36463833]), ("school", [5.34952327, 5.32997663, 4.69506367])],
)
def test_star(cluster, errors):
    fit = iv.fit(reference_data("star.csv"), **STAR, cluster=cluster)
    assert fit.num_rows == 13_123
    assert_allclose(class_sizes(fit), [[239.81553725, 220.48566185, 19.32987540], errors], rtol=1e-6)


def test_star_without_the_instrument():
    values, errors = class_sizes(iv.fit(reference_data("star.csv"), **STAR).naive())
    assert_allclose([values[2], errors[2]], [17.28188037, 2.91544496], rtol=1e-6)


def test_star_with_a_million_added_to_each_score():
    logs = reference_data("star.csv")
    values, errors = class_sizes(iv.fit(logs.assign(score=logs.score + 1e6), **STAR))
    assert_allclose(values - [4e6, 4e6, 0], [239.81553725, 220.48566185, 19.32987540], rtol=1e-7)
    assert_allclose(errors, [2.57187009, 1.82922143, 3.36463833], rtol=1e-7)


def test_star_with_last_years_class_in_the_state_is_not_identified():
    logs = reference_data("star.csv").sort_values(["pupil", "grade"])
    last = logs.groupby("pupil").small.shift().fillna(0).astype(int).astype(str)
    logs = logs.assign(state=logs.state + last, next_state=logs.next_state + logs.small.astype(str))
    with pytest.raises(iv.NotIdentifiedError, match="rank 32 of 38"):
        class_sizes(iv.fit(logs, **STAR), start="g00")


@pytest.mark.slow
def test_angrist_and_krueger_table_v():
    fit = angrist_krueger()
    assert_allclose(fit.naive().coefficients().value[-1], 0.07108105, rtol=1e-6)
    assert_allclose(fit.coefficients().value[-1], 0.08911546, rtol=1e-6)
    assert_allclose(fit.coefficients().std_error[-1], 0.01760798, rtol=1e-6)
