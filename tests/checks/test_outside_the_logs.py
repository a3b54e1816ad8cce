"""Policies and starts that leave the logs draw a warning, and ordinary ones do not."""

import numpy as np
import pytest

import ivope_jax as iv
from ivope_jax.checks.outside_the_logs import outside_the_logs
from ivope_jax.problems.departures import find_departures

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

WORLD = iv.simulate.continuous()


def said(fit, policies, discount=0.0, **options):
    result = fit.evaluate(policies, discount=discount, **options)
    return " ".join(outside_the_logs(result._estimates).warnings)


def shop(price, extra=0):
    """Return a fit in which `size` is close to `stock`, and the price is a function of the stock and tax."""
    rng = np.random.default_rng(0)
    stock, tax = rng.uniform(0, 10, 1000), rng.uniform(-1, 1, 1000)
    logs = {"stock": stock, "size": stock + rng.uniform(-0.5, 0.5, 1000), "tax": tax}
    logs |= {f"x{place}": rng.normal(size=1000) for place in range(extra)}
    state = " + ".join(name for name in logs if name != "tax")
    logs |= {"price": price(stock, tax), "gain": rng.normal(size=1000)}
    return iv.fit_formula(
        logs, features=f"price + {state}", instrument=f"tax + {state}", action="price", reward="gain"
    )


def test_actions_beyond_the_range_are_named_with_their_share():
    fit = shop(lambda stock, tax: np.round(2 * tax))
    policies = {"inside": 1.5, "seldom": {0.0: 0.95, 5.0: 0.05}, "often": {0.0: 0.7, 5.0: 0.3}, "edge": 2.1}
    message = said(fit, policies)
    assert "'often' acts outside the logs in 30% of its choices" in message
    assert "price=5 is far from the logged -2 to 2" in message
    assert not any(name in message for name in ("inside", "seldom", "edge"))


@pytest.mark.parametrize("extra", [0, pytest.param(18, marks=pytest.mark.slow)])
def test_a_flat_price_is_outside_where_logged_prices_follow_the_state(extra):
    fit = shop(lambda stock, tax: stock + tax, extra)
    assert not said(fit, {"today": iv.as_logged(), "near": lambda rows: rows["stock"] + 0.8})
    message = said(fit, {"flat": 5.0})
    # The price is over 1.5 from the stock, a range of 1 and its margin, in 70% of the rows.
    assert "in rows like stock=" in message and 64 <= int(message.split("%")[0][-2:]) <= 76


def test_a_discrete_action_is_outside_where_it_was_never_taken():
    fit = shop(lambda stock, tax: np.where((tax > 0) & (stock < 5), "sale", "full"))
    assert "price='sale' was never logged in rows like" in said(fit, {"sale": "sale"})
    assert not said(fit, {"full": "full", "rule": lambda rows: np.where(rows["stock"] < 5, "sale", "full")})
    assert not said(fit, {"sale": "sale"}, start={"stock": 2.0, "size": 2.0})


def test_a_rare_action_is_not_outside_where_chance_left_it_out():
    assert not said(shop(lambda stock, tax: 1.0 * (tax > 0.98)), {"always": 1.0})


def test_a_start_may_be_outside_by_column_or_jointly():
    fit = shop(lambda stock, tax: tax)
    assert not said(fit, {"zero": 0.0}, start={"stock": [0.2, 5.0, 9.8], "size": [0.0, 5.3, 10.0]})
    assert "50% of its states: stock=12" in said(
        fit, {"zero": 0.0}, start={"stock": [5, 12], "size": [5, 12]}
    )
    assert "in rows like size=8" in said(fit, {"zero": 0.0}, start={"stock": 2.0, "size": 8.0})


@pytest.mark.slow
def test_a_policy_that_drives_the_state_away_is_found_by_its_fitted_mean():
    logs = WORLD.sample(16_000)
    fit = iv.fit_formula(logs, features=WORLD.features, **WORLD.columns)
    policies, start = {"calm": 1.0, "pushy": lambda rows: 2 + rows["state"]}, {"state": 0.0}
    assert not said(fit, policies, 0.9, start=start, horizon=3)
    result = fit.evaluate(policies, discount=0.95, start=start)
    (visits,) = (
        one
        for one in find_departures(result._estimates, fit._problem.feature_map.region)
        if one.kind == "visits"
    )
    assert (visits.policy, visits.column) == ("pushy", "state")

    # The mean is 1 − γ times the value of a reward that equals the next state.
    def terms(state, action):
        return np.array([1 + 0 * state, state, state**2, action, state * action, action**2])

    state, later = logs["state"], logs["next_state"]
    basis, x = terms(state, logs["nudge"]), terms(state, logs["action"]) - 0.95 * terms(later, 2 + later)
    assert visits.value == pytest.approx(0.05 * terms(0, 2) @ np.linalg.solve(basis @ x.T, basis @ later))
    assert "'pushy' drives the state outside" in outside_the_logs(result._estimates).warnings[-1]


@pytest.mark.slow
def test_the_stray_one_of_many_policies_is_among_those_read():
    policies = {place: place / 1000 for place in range(300)} | {151: 4.0}
    assert "Policy 151 acts outside" in said(shop(lambda stock, tax: tax), policies)


def test_a_start_in_a_gap_of_the_logged_states_is_outside():
    rng = np.random.default_rng(0)
    stock, tax = rng.uniform(1, 2, 1000) * rng.choice([-1, 1], 1000), rng.normal(size=1000)
    logs = {"stock": stock, "tax": tax, "price": tax + rng.normal(size=1000), "gain": rng.normal(size=1000)}
    fit = iv.fit_formula(
        logs, features="price + stock", instrument="tax + stock", action="price", reward="gain"
    )
    assert "stock=0.1 is in a gap" in said(fit, {"flat": 0.0}, start={"stock": [0.1, 1.5]})
    assert not said(fit, {"flat": 0.0}, start={"stock": [-0.9, 1.5]})
