"""Fixed effects and clusters in formulas: a misleading interval draws a warning, and a sound one does not."""

import warnings

import numpy as np
import pandas as pd
import pytest

import ivope_jax as iv
from ivope_jax.checks.validity import nickell_bias

SHOPS, WEEKS = 100, 8
PRICES = {"1": 1.0, "0": 0.0}
GAIN = (-1 + 0.9 * 0.5 / (1 - 0.9 * 0.7)) / (1 - 0.9)
ROLES = {"action": "price", "reward": "profit", "next_state": {"stock": "later"}}
EPISODES = {"episode": "shop", "time": "week"}


@pytest.fixture(scope="module")
def logs():
    rng = np.random.default_rng(0)
    stock, weeks = 1.5 * rng.normal(size=SHOPS), []
    for week in range(WEEKS):
        tax, hidden, shock, noise = rng.normal(size=(4, SHOPS))
        price = tax + hidden / 2
        later, profit = 0.7 * stock + price / 2 + shock, stock - price + hidden + noise / 2
        columns = {"shop": np.arange(SHOPS), "week": week, "stock": stock, "later": later}
        weeks.append(pd.DataFrame(columns | {"tax": tax, "price": price, "profit": profit}))
        stock = later
    return pd.concat(weeks, ignore_index=True)


def fitted(logs, effects="C(shop)", instrument="tax + stock", **options):
    formulas = {"features": f"price + stock + {effects}", "instrument": f"{instrument} + {effects}"}
    return iv.fit_formula(logs, **formulas, **(ROLES | options))


def said(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return call(), " ".join(str(warning.message) for warning in caught)


def gain(fit):
    return fit.evaluate(PRICES, discount=0.9, start=iv.FIRST_STATES).contrast("1", "0")


@pytest.mark.slow
def test_nickell_bias_is_warned_of(logs):
    biased, text = said(lambda: gain(fitted(logs, **EPISODES)))
    assert biased.conf_int()[0, 1] < GAIN
    assert text.count("Nickell") == 1 and "'stock'" in text and "C(shop), with only 8 rows" in text


@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
@pytest.mark.parametrize(
    ("effects", "options", "biased"),
    [
        ("C(shop)", {}, True),
        ("name", {"cluster": "shop"}, True),
        ("C(shop, contr.sum)", EPISODES | {"next_state": None, "censored": "drop"}, True),
        ("C(shop // 10):C(shop % 10)", EPISODES | {"cluster": False}, True),
        ("C(shop)", {"cluster": "week"}, True),
        ("C(shop)", EPISODES | {"instrument": "tax + lag(stock)"}, True),
        ("C(shop)", EPISODES | {"instrument": "tax + lag(tax)"}, False),
        ("C(shop) + week", EPISODES | {"instrument": "tax", "next_state": None, "censored": "drop"}, False),
        ("C(shop)", {"next_state": None}, False),
        ("C(shop % 3)", EPISODES, False),
        ("C(week):C(shop % 3)", {"cluster": "shop"}, False),
        ("shop", EPISODES, False),
    ],
)
def test_only_effects_for_short_episodes_count(logs, effects, options, biased):
    fit = fitted(logs.assign(name="shop " + logs.shop.astype(str)), effects, **options)
    assert bool(nickell_bias(fit._problem).warnings) == biased


@pytest.mark.parametrize("options", [EPISODES, {"cluster": "shop"}])
def test_counts_that_repeat_steps_do_not_lengthen_the_episodes(logs, options):
    fit = fitted(logs.assign(times=1000), count="times", **options)
    assert "C(shop), with only 8 rows" in nickell_bias(fit._problem).warnings[0]


def test_counts_of_alike_steps_do_lengthen_them(logs):
    binned = logs.assign(stock=np.sign(logs.stock), later=np.sign(logs.later), times=1000)
    assert nickell_bias(fitted(binned, cluster="shop")._problem).warnings
    assert not nickell_bias(fitted(binned, cluster="shop", count="times")._problem).warnings


def test_a_value_shows_the_noise_of_the_clusters_own_effects(logs):
    fit = fitted(logs, **EPISODES)
    values, text = said(lambda: fit.evaluate(PRICES, discount=0, start=logs[logs.week == 0]))
    # That of the mean of 800 rewards whose noise has a variance of 1.25.
    assert values.std_error[1] == pytest.approx(np.sqrt(1.25 / len(logs)), rel=0.1)
    assert "too narrow" not in text and "one or two clusters" in said(fit.coefficients)[1]


@pytest.mark.parametrize("holding", [1, 30])
def test_a_state_in_a_handful_of_clusters(holding):
    rng = np.random.default_rng(1)
    site, nudge, hidden = np.arange(2000) // 20, rng.integers(2, size=2000), rng.normal(size=2000)
    action = (3 * nudge + hidden / 2 + rng.normal(size=2000) > 1.5) * 1
    logs = {"site": site, "rare": (site < holding) * 1, "nudge": nudge, "a": action, "r": action + hidden}
    formulas = {"features": "C(rare) * C(a)", "instrument": "C(rare) * C(nudge)"}
    fit = iv.fit_formula(logs, **formulas, action="a", reward="r", cluster="site")
    result, text = said(lambda: fit.evaluate({"treat": 1}, discount=0, start={"rare": 1}))
    assert ("one or two clusters" in text) == (holding == 1)
    assert result._estimates.assessment.mean_leverage[0] == pytest.approx(1 / holding, rel=0.2)


@pytest.mark.slow
def test_a_robust_set_is_recommended_with_or_without_a_horizon(logs):
    useless = logs.assign(tax=np.random.default_rng(2).normal(size=len(logs)))
    fit = fitted(useless, **EPISODES)
    _, text = said(lambda: gain(fit))
    assert "is weak" in text and "robust_set" in text
    _, text = said(lambda: fit.evaluate(PRICES, discount=0.9, start=iv.FIRST_STATES, horizon=2))
    assert "is weak" in text and "robust_set" in text
