"""Policies and starts in every form, against an IV regression written out by hand."""

from collections import namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from linearmodels.iv import IV2SLS
from scipy.interpolate import BSpline

import ivope_jax as iv
from ivope_jax import core

pytestmark = pytest.mark.filterwarnings("error::ivope_jax.IVOPEWarning")


def by_hand(logs, columns, policy):
    """θ is the IV regression of r on φ(s, a) − γφπ(s')."""
    following, first = logs.assign(stock=logs.later), logs[logs.week == 0]
    onward = columns(following, policy(following)) * ~logs.done.to_numpy()[:, None]
    regressors = columns(logs, logs.price) - 0.9 * onward
    peer = IV2SLS(logs.profit, None, regressors, columns(logs, logs.tax))
    fitted, target = peer.fit(cov_type="clustered", clusters=logs.shop), columns(first, policy(first)).mean(0)
    return target @ fitted.params, np.sqrt(target @ fitted.cov @ target * 60 / 59)


def rule(rows):
    return 1 + 0.1 * rows["stock"]


def test_values_equal_the_regression_by_hand(shops):
    def columns(rows, price):
        return np.column_stack([pd.get_dummies(rows.region), price, rows.stock, rows.stock**2]).astype(float)

    found = shops.numbers(shops.base, start=shops.logs.query("week == 0"))
    np.testing.assert_allclose(found[:, 1], by_hand(shops.logs, columns, rule), rtol=1e-9)


@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
def test_splines_keep_their_knots(shops):
    stock = shops.logs.stock
    knots = np.r_[[stock.min()] * 4, stock.median(), [stock.max()] * 4].astype(float)

    def columns(rows, price):
        return np.column_stack(
            [price, BSpline.design_matrix(rows.stock.clip(*knots[[0, -1]]), knots, 3).toarray()]
        )

    fit = shops.fit(state="bs(stock, df=4)")
    found = shops.numbers(fit, start=shops.logs.query("week == 0"))
    np.testing.assert_allclose(found[:, 1], by_hand(shops.logs, columns, rule), rtol=1e-9)
    with pytest.raises(iv.InputError, match=r"'flat', at the start.*stock from 99 to 99.*extrapolation="):
        shops.numbers(fit, start={"stock": 99})


@pytest.mark.parametrize(
    "policy",
    [
        rule,
        lambda rows: rule(rows).sort_values(),
        lambda rows: list(rule(rows)),
        lambda rows: pl.Series(rule(rows).to_numpy()),
        lambda rows: pa.array(rule(rows)),
        lambda rows: rule(rows).to_numpy()[:, None],
        lambda rows: (1 + 0.1 * np.arange(99))[rows["stock"]],
        lambda rows: 1 + 0.1 * jnp.asarray(rows["stock"].to_numpy()),
        lambda rows: {1: 1 - rows["stock"] / 100, 11.0: rows["stock"] / 100},
    ],
)
def test_forms_of_one_policy(shops, policy):
    np.testing.assert_allclose(
        shops.numbers(shops.base, {"p": policy})[:, 0], shops.expected[:, 1], rtol=1e-6
    )


@pytest.mark.parametrize("policy", [2, np.float32(2), jnp.array(2), {1: 0.75, 5: 0.25}, lambda rows: 2])
def test_forms_of_a_constant(shops, policy):
    np.testing.assert_allclose(
        shops.numbers(shops.base, {"p": policy})[:, 0], shops.expected[:, 0], rtol=1e-9
    )


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda rows: rows["tax"], "KeyError.*'stock', 'region'.*carried to the next step"),
        (lambda rows: rows["stock"] - rows["stock"].mean(), "looks at other rows"),
        (lambda rows: rows["stock"] > rows["stock"].median(), "looks at other rows"),
        (lambda rows: np.random.default_rng(0).normal(size=len(rows)), "is random"),
        (lambda rows: {0: 1 - (p := rows["stock"] / rows["stock"].max()), 1: p}, "looks at other rows"),
        (lambda rows: rows["stock"][:3], "3 values for"),
        (lambda rows: rows["region"].map({"east": 1.0}), "missing or infinite price"),
        (lambda rows: {0: 0.5, 1: rows["stock"] / 100}, "at stock=.* sum to"),
        ({0: 1.5, 1: -0.5}, "probability of -0.5"),
        (lambda rows: pl.col("stock"), "Expr"),
        ("high", "must hold numbers"),
        (None, "missing or infinite"),
        (np.ones(600), "function of a table"),
        (iv.by_step([1, 2]), "has 2 steps"),
    ],
)
def test_faulty_policies_are_named(shops, policy, message):
    with pytest.raises(iv.InputError, match=f"Policy 'p'.*{message}"):
        shops.numbers(shops.base, {"fine": 1, "p": policy})


def test_results_outlive_changes_to_the_policy_and_the_logs(shops):
    logs, slope, calls = shops.logs.copy(), [0.1], []

    def policy(rows):
        calls.append(len(rows))
        rows["stock"] *= slope[0]
        return 1 + rows["stock"]

    fit = shops.fit(logs)
    logs.loc[:, ["stock", "price", "profit"]] = 0
    result = fit.evaluate({"flat": 2, "p": policy}, discount=0.9, start=iv.FIRST_STATES)
    slope[0], asked = 5.0, len(calls)
    np.testing.assert_allclose([result.value, result.std_error], shops.expected, rtol=1e-9)
    unchanged = shops.base.evaluate({"p": rule}, discount=0.9, start=iv.FIRST_STATES)
    np.testing.assert_allclose(result.coefficients("p").value, unchanged.coefficients("p").value, rtol=1e-9)
    assert len(calls) == asked


def test_starts(shops):
    logs, fit = shops.logs, shops.base
    first = logs[logs.week == 0]
    for table, counted, discount in [
        (first, iv.FIRST_STATES, 0.9),
        (pl.from_pandas(first), iv.FIRST_STATES, 0.9),
        (logs, iv.LOGGED_STATES, 0.9),
        (logs, None, 0),
    ]:
        known, estimated = (shops.numbers(fit, start=start, discount=discount) for start in (table, counted))
        np.testing.assert_allclose(known[0], estimated[0], rtol=1e-9)
        assert (known[1] < estimated[1]).all()
    each = [shops.numbers(fit, start={"stock": stock, "region": "east"})[0] for stock in (5, 9, [5, 9])]
    np.testing.assert_allclose((each[0] + each[1]) / 2, each[2])


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (None, "pass start="),
        ("east", "table of states"),
        ({"stock": [1]}, "start: The table has no column 'region'"),
        ({"stock": [1, None], "region": "east"}, "missing in 'stock'"),
        ({"stock": [], "region": []}, "no rows"),
        ({"stock": 1, "region": "west"}, r"C\(region\) meets 'west'"),
    ],
)
def test_faulty_starts(shops, start, message):
    with pytest.raises(iv.InputError, match=message):
        shops.numbers(shops.base, start=start)


def test_without_next_states_only_single_steps_have_values(shops):
    fit = shops.fit(episode=None, time=None, cluster="shop")
    now = {"discount": 0, "start": None}
    np.testing.assert_allclose(shops.numbers(fit, **now), shops.numbers(shops.base, **now))
    with pytest.raises(iv.InputError, match="what followed each row"):
        shops.numbers(fit, start=iv.LOGGED_STATES)
    with pytest.raises(iv.InputError, match="first rows of episodes"):
        shops.numbers(fit, discount=0)


def test_logs_that_never_end_have_no_undiscounted_value(shops):
    fit = shops.fit(terminal=None, next_state={"stock": "later"})
    with pytest.raises(iv.NotIdentifiedError, match="never ends"):
        shops.numbers(fit, discount=1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
def test_sparse_policies_stack_and_equal_the_finite_fit():
    world = iv.simulate.tabular(num_states=20, num_actions=2, num_levels=2, seed=1)
    logs = world.sample(20_000, seed=1)
    logs["action"] = np.array(["no", "yes"])[logs["action"]]
    fit = iv.fit_formula(
        logs,
        features="0 + C(state):action",
        instrument="0 + C(state):C(nudge)",
        action="action",
        reward="reward",
        next_state={"state": "next_state"},
    )
    assert fit._problem.features.array.entries.shape[1] == 1
    policies = {"always": "yes", "coin": {"no": 0.5, "yes": 0.5}}
    found = fit.evaluate(policies, discount=0.8, start={"state": 3})
    expected = iv.fit(logs, **world.columns).evaluate(policies, discount=0.8, start=3)
    np.testing.assert_allclose(
        [found.value, found.std_error], [expected.value, expected.std_error], rtol=1e-9
    )
    with pytest.raises(iv.InputError, match="'typo'.*meets 'Yes'"):
        fit.evaluate({"typo": "Yes"}, discount=0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
def test_to_core_gives_the_tables_rows_and_the_columns_as_written(shops):
    # Far from zero the columns are recombined inside the fit, and rounded rows are pooled there.
    logs = shops.logs.assign(stock=shops.logs.stock + 300, later=shops.logs.later + 300).round(0)
    fit = shops.fit(logs, state="stock + I(stock**2)")
    assert fit._problem.feature_map.rows.conditioning.unexplained

    def columns(price, stock):
        return np.column_stack(np.broadcast_arrays(1.0, price, stock, stock**2))

    summary, features = fit.to_core()
    np.testing.assert_array_equal(features, columns(logs.price, logs.stock))
    onward = columns(2, logs.later) * ~logs.done.to_numpy()[:, None]
    with jax.enable_x64(True):
        found = core.evaluate(
            summary, features, onward[None], discount=0.9, start=columns(2, np.array([309]))[0]
        )
    expected = shops.numbers(fit, {"flat": 2}, start={"stock": 309})
    np.testing.assert_allclose([found.value, found.std_error], expected, rtol=1e-5)


def test_an_action_of_two_columns_equals_two_stage_least_squares(shops):
    rng = np.random.default_rng(1)
    logs = shops.logs.assign(slot=rng.normal(size=600), site=shops.logs.shop // 7, door=shops.logs.shop % 7)
    logs["ad"] = np.where(2 * logs.slot + rng.normal(size=600) > 0, "on", "off")
    logs["profit"] += 3 * (logs.ad == "on")
    roles = {"action": ["price", "ad"], "episode": ["site", "door"]}
    fit = shops.fit(logs, features="price + ad + stock", instrument="tax + slot + stock", **roles)

    def regression(rows, price, on):
        return np.column_stack(np.broadcast_arrays(1.0, price, on, rows.stock))

    def expected(price, on, cost=0):
        following, first = logs.assign(stock=logs.later), logs[logs.week == 0]
        onward = regression(following, price(following), on(following)) * ~logs.done.to_numpy()[:, None]
        basis = regression(logs, logs.tax, logs.slot)
        regressors = regression(logs, logs.price, logs.ad == "on") - 0.9 * onward
        theta = np.linalg.solve(basis.T @ regressors, basis.T @ (logs.profit - cost * (logs.ad == "on")))
        return regression(first, price(first), on(first)).mean(axis=0) @ theta

    def advert(rows):
        return np.where(rows["stock"] > 9, "on", "off")

    policies = {
        "tuple": lambda rows: (rule(rows), advert(rows)),
        "table": lambda rows: pd.DataFrame({"ad": advert(rows), "price": rule(rows)}),
        "fixed": namedtuple("Action", "ad price")("on", 2),
        "mixed": {(1, "on"): 0.25, (3, "off"): 0.75},
    }
    by_rule = expected(rule, lambda rows: rows.stock > 9)
    right = [by_rule, by_rule, expected(lambda _: 2, lambda _: 1), expected(lambda _: 2.5, lambda _: 0.25)]
    np.testing.assert_allclose(shops.numbers(fit, policies)[0], right, rtol=1e-9)
    net = shops.numbers(fit, {"fixed": (2, "on")}, cost=lambda rows, action: 1.5 * (action[1] == "on"))
    np.testing.assert_allclose(net[0], expected(lambda _: 2, lambda _: 1, cost=1.5), rtol=1e-9)
    today = {"today": iv.as_logged(), "same": iv.as_logged(lambda rows: (rows["price"], rows["ad"]))}
    np.testing.assert_allclose(*shops.numbers(fit, today).T)
    with pytest.raises(iv.InputError, match="'price', 'ad', so give a tuple"):
        shops.numbers(fit, {"short": 2.0})
