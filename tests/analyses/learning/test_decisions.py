"""Limits against linear programmes and grids, folds against splits by hand, and what a policy shows."""

import pickle
from itertools import product

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import ivope_jax as iv
from ivope_jax.data.rows.folds import KeptTable
from ivope_jax.data.rows.roles import Roles
from ivope_jax.data.tables.tables import open_table

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

OUTCOMES = ["gain", "risk", "load"]


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_with_exact_moments_the_policy_and_prices_are_the_linear_programmes(seed):
    rng, states, actions, discount = np.random.default_rng(seed), 4, 3, 0.8
    counts, means = rng.integers(1, 30, (states, actions, states)) * 100, rng.random((3, states, actions))
    state, action, following = np.indices(counts.shape).reshape(3, -1)
    logs = {"s": state, "a": action, "next": following, "n": counts.ravel()}
    logs |= dict(zip(OUTCOMES, means[:, state, action], strict=True))
    fit = iv.fit(logs, state="s", action="a", next_state="next", count="n", reward=OUTCOMES, instrument=None)

    moves, start = (counts / counts.sum(axis=2, keepdims=True)).reshape(-1, states), np.full(states, 0.25)
    flow, by_pair = np.kron(np.eye(states), np.ones(actions)) - discount * moves.T, means.reshape(3, -1)
    limits = by_pair[1:].mean(axis=1) / (1 - discount) * 0.95
    best = linprog(-by_pair[0], by_pair[1:], limits, flow, start)
    setting = {"discount": discount, "start": start}
    learned = fit.optimize(**setting, pessimism=0, at_most=dict(zip(OUTCOMES[1:], limits, strict=True)))

    visits = best.x.reshape(states, actions)
    assert learned.converged and best.ineqlin.marginals.min() < -0.01
    assert fit.evaluate({0: learned}, **setting).value[0] == pytest.approx(-best.fun, rel=1e-4)
    assert_allclose(learned.policy, visits / visits.sum(axis=1, keepdims=True), atol=2e-3)
    assert_allclose(list(learned.prices.values()), -best.ineqlin.marginals, atol=2e-3)


def offers(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    group, old, offer = (rng.integers(n, size=rows) for n in (3, 2, 2))
    gain, risk = offer * (group - 0.5) + rng.normal(size=rows), 1.0 * (rng.random(rows) < 0.1 + 0.2 * offer)
    people = {"person": rng.integers(600, size=rows), "group": group, "old": old}
    return pd.DataFrame(people | {"offer": offer, "gain": gain, "risk": risk, "load": offer})


ROLES = {"action": "offer", "instrument": None, "reward": OUTCOMES}


def bound(fit, policy, outcome, margin):
    result = fit.evaluate({0: policy}, discount=0, outcome=outcome)
    return result.value[0] + margin * result.std_error[0]


def test_a_limit_keeps_its_margin_and_its_price_is_the_slope_of_the_objective():
    fit = iv.fit(offers(), **ROLES, state="group")
    learned, looser = (fit.optimize(discount=0, at_most={"load": 0.9, "risk": x}) for x in (0.2, 0.202))
    assert bound(fit, learned, "risk", 1.96) == pytest.approx(0.2, abs=1e-4)
    slope = (bound(fit, looser, "gain", -1) - bound(fit, learned, "gain", -1)) / 0.002
    assert learned.prices == {"load": 0, "risk": pytest.approx(slope, rel=0.05)}
    assert "price" in learned.summary()


def test_a_limit_of_zero_has_the_price_of_the_first_unit():
    logs = offers()
    learned = iv.fit(logs, **ROLES, state="group").optimize(discount=0, pessimism=0, at_most={"load": 0})
    means = logs.groupby(["group", "offer"])["gain"].mean().unstack()
    assert learned.prices["load"] == pytest.approx((means[1] - means[0]).max(), rel=1e-6)


@pytest.mark.slow
def test_folds_never_change_the_estimator_in_silence():
    world = iv.simulate.push()
    fit = iv.fit(world.episodes(40, 20), **world.columns | {"state": None})
    with pytest.raises(iv.InputError, match="too small for the observed returns"):
        fit.optimize(discount=0.9, horizon=20, start=iv.FIRST_STATES, folds=2, steps=3)


def test_limits_respect_what_is_allowed_and_costs():
    fit = iv.fit(offers(), **ROLES, state="group")
    learned = fit.optimize(discount=0, at_most={"load": 0.9}, allowed={2: [0]}, cost={1: 0.1})
    assert_allclose(learned.policy, [[1, 0], [0, 1], [1, 0]], atol=1e-6)


def test_limits_that_no_policy_meets_are_refused_with_the_nearest():
    fit = iv.fit(offers(), **ROLES, state="group")
    with pytest.raises(iv.InputError, match=r"No policy meets.*risk of 0\.[01]"):
        fit.optimize(discount=0, at_most={"risk": 0.05})
    with pytest.raises(iv.InputError, match="outcomes are"):
        fit.optimize(discount=0, at_most={"cost": 1})


@pytest.mark.slow
def test_a_parametric_policy_within_a_limit_matches_a_grid():
    fit = iv.fit_formula(offers(), **ROLES, features="offer * group")

    def rule(line, states):
        return jax.nn.softmax((line[0] + line[1] * states[:, :1]) * np.array([[0.0, 1.0]]))

    learned = fit.optimize(
        discount=0, policy=iv.parametric(rule, np.zeros(2)), at_most={"load": 0.5}, folds=2
    )
    grid = {
        x: lambda rows, x=x: {1: (p := np.array(x)[rows["group"].astype(int)]), 0: 1 - p}
        for x in product([0], np.linspace(0.3, 0.6, 31), [1])
    }
    gain, load = (fit.evaluate(grid, discount=0, outcome=name) for name in ("gain", "load"))
    best = (gain.value - gain.std_error)[load.value + 1.645 * load.std_error <= 0.5].max()
    assert bound(fit, learned, "load", 1.645) == pytest.approx(0.5, abs=1e-3)
    assert bound(fit, learned, "gain", -1) == pytest.approx(best, abs=0.003)
    assert learned.held_out.value[0] == pytest.approx(best, abs=0.1)
    assert_allclose(learned.chances({"group": [0, 2]})[1], [0, 1], atol=0.01)
    assert_allclose(learned.plot(Figure().subplots()).lines[-1].get_ydata(), learned.curve)


@pytest.mark.slow
def test_a_limit_holds_in_a_randomised_experiment_with_a_cost():
    world, setting = iv.simulate.push(), {"discount": 0.9, "horizon": 4, "start": iv.FIRST_STATES}
    fit = iv.fit(world.episodes(3000, 4), **world.columns | {"reward": ["spend", "use"]})
    learned = fit.optimize(**setting, at_most={"use": 1.0}, cost={1: 0.2}, folds=2)
    uses = fit.evaluate({0: learned}, **setting, outcome="use")
    assert uses.value[0] + 1.645 * uses.std_error[0] == pytest.approx(1, abs=1e-3)
    today = fit.evaluate({0: iv.as_logged()}, **setting, cost={1: 0.2})
    assert_allclose(learned.held_out.value[1], today.value, rtol=1e-9)
    assert_allclose(learned.held_out.std_error[1], today.std_error, rtol=0.01)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.table, lambda x: x.to_dict("list")])
def test_cross_fitting_is_the_mean_of_splits_by_hand(library):
    logs, roles = offers(), ROLES | {"state": "group", "cluster": "person"}
    learned = iv.fit(library(logs), **roles).optimize(discount=0, folds=3, seed=1)
    fold = KeptTable(open_table(logs), Roles(**roles)).folds(3, 1)
    assert (pd.Series(fold).groupby(logs["person"]).nunique() == 1).all()
    each = []
    for number in range(3):
        policy = iv.fit(logs[fold != number], **roles).optimize(discount=0, seed=1)
        each.append(
            iv.fit(logs[fold == number], **roles).evaluate({0: policy, 1: iv.as_logged()}, discount=0)
        )
    assert list(learned.held_out.names) == ["learned", "today"]
    assert_allclose(learned.held_out.value, np.mean([x.value for x in each], axis=0))
    # Every fold learns the same policy here, so nothing is added to their variances.
    assert_allclose(learned.held_out.cov(), np.mean([x.cov() for x in each], axis=0) / 3)
    assert learned.summary().startswith("Held-out value")
    assert pickle.loads(pickle.dumps(learned)).held_out.summary() == learned.held_out.summary()


def test_folds_that_disagree_add_to_the_variance_but_at_most_double_it():
    logs = offers(900).assign(gain=np.random.default_rng(1).normal(size=900))
    fit = iv.fit(logs, **ROLES | {"reward": "gain"}, state=["group", "old"])
    gain = fit.optimize(discount=0, folds=4, pessimism=0).held_out.contrast("learned", "today")
    own = np.mean([fold.std_error[0] ** 2 for fold in gain._estimates.parts]) / 4
    assert 1.2 < gain.std_error[0] ** 2 / own < 2 + 1e-9
    assert_allclose(gain.bootstrap(2000).std_error, gain.std_error, rtol=0.1)


def test_folds_use_the_table_as_it_was_fitted_and_no_pickle_holds_it():
    logs = {name: column.to_numpy().copy() for name, column in offers().items()}
    fit = iv.fit(logs, **ROLES | {"reward": "gain"}, state="group")
    before = fit.optimize(discount=0, folds=3)
    assert logs["gain"][:4].tobytes() not in pickle.dumps((fit, before))
    logs["gain"][:] = 0
    assert_allclose(fit.optimize(discount=0, folds=3).held_out.value, before.held_out.value)
    with pytest.raises(iv.InputError, match="pickle"):
        pickle.loads(pickle.dumps(fit)).optimize(discount=0, folds=3)


@pytest.mark.parametrize(
    ("roles", "said"),
    [({"cluster": ["person", "old"]}, "cannot divide these logs"), ({"count": "n"}, "pooled")],
)
def test_folds_are_refused_where_rows_cannot_be_parted(roles, said):
    with pytest.raises(iv.InputError, match=said):
        iv.fit(offers().assign(n=2), **ROLES, state="group", **roles).optimize(discount=0, folds=3)


def test_a_policy_gives_its_chances_its_table_and_its_gains(tmp_path):
    logs = offers()
    learned = iv.fit(logs, **ROLES, state=["group", "old"]).optimize(discount=0, at_most={"load": 0.4})
    chances = learned.chances(logs)
    assert_allclose(chances[1], learned.policy[2 * logs["group"] + logs["old"], 1])
    assert_allclose(chances[0] + chances[1], 1)
    assert ["group", "old", "offer"] in [line.split() for line in learned.summary().splitlines()]

    means = logs.groupby(["group", "old", "offer"])["gain"].mean().unstack().to_numpy()
    rows = pd.crosstab([logs["group"], logs["old"]], logs["offer"]).to_numpy()
    gains = ((learned.policy * rows.sum(axis=1, keepdims=True) - rows) * means).sum(axis=1) / len(logs)
    ax = learned.plot(Figure().subplots())
    assert_allclose(ax.lines[0].get_xdata(), gains, atol=1e-10)
    assert ax.get_yticklabels()[1].get_text() == "group = 0, old = 1"
    learned.save(tmp_path / "policy.json")
    assert (
        iv.load_policy(tmp_path / "policy.json").plot(Figure().subplots()).get_xlabel()
        == "chance of each action"
    )
