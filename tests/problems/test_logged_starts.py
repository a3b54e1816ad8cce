"""A start that is counted from the logs has a sampling error of its own."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

WORLD = iv.simulate.tabular(num_states=3, ending=0.1)
LOGS = pd.DataFrame(WORLD.episodes(300, 4)).assign(reward=lambda rows: rows.reward + 5 * rows.state)
# Some episodes have one row, which is censored, so they count for the start and not for the fit.
LOGS = LOGS[(LOGS.episode % 10 > 0) | (LOGS.time == 0)].reset_index(drop=True)
ROLES = {"action": "action", "reward": "reward", "terminal": "done", "episode": "episode", "time": "time"}
ROLES |= {"censored": "drop"}
FITS = {
    "finite": lambda **options: iv.fit(LOGS, state="state", instrument=["state", "nudge"], **ROLES | options),
    "formula": lambda **options: iv.fit_formula(
        LOGS, features="C(state) * C(action)", instrument="C(state) * C(nudge)", **ROLES | options
    ),
}


def by_hand(weight, action, counted):
    """Return the value at discount 0.8 with weights on the rows."""
    following = LOGS.groupby("episode").state.shift(-1)
    kept = (following.notna() | LOGS.done).to_numpy()
    next_pair = np.eye(8)[2 * following.fillna(3).astype(int) + action][:, :6]
    regressors = np.eye(6)[2 * LOGS.state + LOGS.action] - 0.8 * next_pair
    dummies = np.eye(6)[2 * LOGS.state + LOGS.nudge].T * (weight * kept)
    theta = np.linalg.solve(dummies @ regressors, dummies @ LOGS.reward.to_numpy())
    return np.average(theta[2 * LOGS.state + action], weights=weight * counted)


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize(("cluster", "start"), [(None, iv.FIRST_STATES), (False, iv.LOGGED_STATES)])
@pytest.mark.slow
def test_errors_match_the_derivative_in_each_units_weight(kind, cluster, start):
    counted = (LOGS.time == 0).to_numpy() | (start is iv.LOGGED_STATES)
    units = LOGS.episode.to_numpy() if cluster is None else np.arange(len(LOGS))
    # A complex step gives the derivative to round-off.
    steps = (1 + 1e-20j * (units == unit) for unit in np.unique(units))
    scores = np.array([[by_hand(step, action, counted).imag * 1e20 for action in (0, 1)] for step in steps])
    expected = scores.T @ scores

    result = FITS[kind](cluster=cluster).evaluate({"0": 0, "1": 1}, discount=0.8, start=start)
    clusters = result._estimates.problem.engine.num_clusters
    expected *= clusters / (clusters - 1) if clusters else 1
    assert_allclose(result.cov(), expected, rtol=1e-7)
    assert_allclose(result.std_error**2, np.diag(expected), rtol=1e-7)
    assert_allclose(result.contrast("0", "1").std_error ** 2, [1, -1] @ expected @ [1, -1], rtol=1e-7)


@pytest.mark.parametrize("library", [dict, pd.DataFrame])
@pytest.mark.parametrize("weight", [None, "weight"])
def test_first_states_go_by_count_in_tables_and_cell_tables(library, weight):
    state, nudge = np.divmod(np.arange(60) % 4, 2)
    logs = {"state": state, "nudge": nudge, "action": nudge, "reward": 8.0 * state, "times": 3 - 2 * state}
    logs |= {"episode": np.arange(60), "time": 0 * state, "done": state >= 0, "weight": 1.0 + 2 * state}
    roles = ROLES | {"state": "state", "instrument": ["state", "nudge"], "count": "times", "weight": weight}
    for fit in (iv.fit(library(logs), **roles), iv.fit_cells(iv.summarize(library(logs), **roles))):
        assert "more than once" not in str(fit)
        assert_allclose(fit.evaluate({"1": 1}, discount=0, start=iv.FIRST_STATES).value, 4 if weight else 2)


@pytest.mark.parametrize("grid", [True, False])
def test_a_start_is_correlated_with_a_fit_whose_instrument_lacks_the_state(grid, monkeypatch):
    for limit in () if grid else ("ALWAYS_A_GRID", "LARGEST_GRID"):
        monkeypatch.setattr(f"ivope_jax.data.cells.to_core.{limit}", 0)
    rng = np.random.default_rng(0)
    level, hidden = rng.integers(6, size=900), rng.normal(size=900)
    state, action = 1 * (level // 3 + hidden > 0.5), 1 * (level % 3 + hidden / 2 > 1)
    logs = {"level": level, "state": state, "action": action, "reward": 3 * state + action + hidden}
    dummies, regressors = np.eye(6)[level], np.column_stack([1 + 0 * state, state, action])

    def value(weight):
        fitted = dummies @ (dummies.T * weight @ regressors / (weight @ dummies)[:, None])
        theta = np.linalg.solve(fitted.T * weight @ regressors, fitted.T * weight @ logs["reward"])
        return theta @ [1, weight @ state / weight.sum(), 1]

    scores = [value(1 + 1e-20j * step).imag * 1e20 for step in np.eye(900)]
    roles = {"state": "state", "action": "action", "instrument": "level", "reward": "reward"}
    fit = iv.fit(logs, **roles, features=lambda s, a: [1, s, a])
    result, naive = (each.evaluate({"1": 1}, discount=0) for each in (fit, fit.naive()))
    assert_allclose(result.std_error, np.linalg.norm(scores), rtol=1e-8)
    assert_allclose(result.bootstrap(2000).std_error, result.std_error, rtol=0.07)
    assert_allclose(result._estimates.naive.std_error, naive.std_error, rtol=1e-8)


@pytest.mark.parametrize("cluster", [None, False])
@pytest.mark.slow
def test_the_bootstrap_and_robust_sets_include_it(cluster):
    fit = FITS["finite"](cluster=cluster)
    result = fit.evaluate({"1": 1}, discount=0)
    known = fit.evaluate({"1": 1}, discount=0, start=LOGS.state.value_counts(normalize=True))
    assert_allclose(result.value, known.value)
    assert result.std_error > 1.3 * known.std_error
    assert_allclose(result.bootstrap(2000).std_error, result.std_error, rtol=0.06)
    assert_allclose(np.diff(result.robust_set()["1"].intervals), np.diff(result.conf_int()), rtol=0.05)
