"""Standard errors allow for the noise that fixed effects hide."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

SLOPE = {"features": "price", "instrument": "tax", "action": "price", "reward": "sales"}


def shops(sizes, seed=0):
    """Sales fall by one with the price. A shop's effect is its number, and the noise has variance one."""
    rng, shop = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    tax, hidden = rng.normal(size=(2, len(shop)))
    columns = {"shop": shop, "tax": tax, "price": tax + hidden, "sales": shop - tax}
    return pd.DataFrame(columns | {"week": rng.integers(40, size=len(shop))})


def within(logs):
    """Return the instrument, the residual and their normaliser, with the shops' means taken out."""
    z, x, y = (
        logs[name] - logs.groupby("shop")[name].transform("mean") for name in ("tax", "price", "sales")
    )
    return z, y - z @ y / (z @ x) * x, z @ x


@pytest.mark.parametrize("cluster", [None, "week"])
def test_a_slopes_scores_are_raised_for_each_rows_leverage(cluster):
    logs = shops([2, 3, 5] * 200)
    (z, residual, scale), size = within(logs), logs.groupby("shop").shop.transform("size")
    scores = z * residual / scale / np.sqrt(1 - 1 / size + 1 / len(logs))
    scores = scores.groupby(logs.week).sum() * np.sqrt(40 / 39) if cluster else scores
    found = iv.fit_formula(logs, **SLOPE, absorb="shop", cluster=cluster).coefficients()
    assert found.std_error[0] == pytest.approx(np.linalg.norm(scores))


@pytest.mark.parametrize("cluster", [None, "shop"])
def test_rows_that_are_fitted_exactly_count_for_nothing(cluster):
    logs = shops([30] * 10 + [1] * 700)
    fits = [iv.fit_formula(rows, **SLOPE, absorb="shop", cluster=cluster) for rows in (logs, logs[:300])]
    assert_allclose(*(fit.coefficients().conf_int() for fit in fits), rtol=1e-3)
    assert fits[0].num_rows == 300 and "700 fitted exactly" in str(fits[0])
    assert ("300, in 10 clusters" in str(fits[0])) == bool(cluster)
    alone = fits[0].evaluate({"free": 0.0}, discount=0, start=logs[["shop"]][-4:])
    assert alone.std_error[0] == pytest.approx(1 / 2, rel=0.15)


@pytest.mark.parametrize("written", [False, True])
def test_a_value_holds_the_noise_of_its_clusters_own_effects(written):
    logs = shops([9] * 60)
    terms = {"features": "price + C(shop)", "instrument": "tax + C(shop)"} if written else {"absorb": "shop"}
    fit = iv.fit_formula(logs, **SLOPE | terms, cluster="shop")
    result = fit.evaluate({"free": 0.0, "dear": 1.0}, discount=0, start=pd.DataFrame({"shop": [0, 1, 2, 3]}))
    slope, residual = result.contrast("dear", "free").std_error[0], within(logs)[1][:36]
    expected = np.hypot(np.linalg.norm(residual) * np.sqrt(9 / 8) / 36, slope * logs.price[:36].mean())
    assert result.std_error[0] == pytest.approx(expected) and "one or two" not in str(result)
    assert "lie within clusters" in str(result) and "within" not in str(result.contrast("dear", "free"))
    z, residual, scale = within(logs)
    assert slope == pytest.approx(
        np.linalg.norm((z * residual).groupby(logs.shop).sum()) / scale * np.sqrt(60 / 59)
    )


@pytest.mark.slow
@pytest.mark.parametrize("horizon", [None, 3])
def test_values_that_look_ahead_cover(horizon):
    errors, start, steps = [], pd.DataFrame({"shop": np.arange(6)}), 2 if horizon is None else 1.75
    for seed in range(150):
        logs = shops([8] * 50, seed).assign(time=lambda rows: rows.index)
        fit = iv.fit_formula(logs, **SLOPE, absorb="shop", episode="shop", time="time", censored="drop")
        result = fit.evaluate({"free": 0.0}, discount=0.5, start=start, horizon=horizon)
        errors.append((result.value[0] - 2.5 * steps) / result.std_error[0])
    assert abs(np.mean(errors)) < 0.25 and 0.85 < np.std(errors) < 1.15


def test_logs_of_single_rows_are_refused():
    with pytest.raises(iv.InputError, match="fit every row exactly"):
        iv.fit_formula(shops([1] * 50), **SLOPE, absorb="shop", cluster="shop")
