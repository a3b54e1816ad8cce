"""Bounds against dynamic programming, on logs whose counts are exactly the world's chances."""

import itertools

import numpy as np
import pytest
from scipy import stats

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore:The logs do not determine")

# By state and action, tenths of the way to states 0 to 3 and to the ending. Only action 1 leads to 3.
TENTHS = np.array(
    [
        [[4, 3, 1, 0, 2], [2, 3, 2, 1, 2]],
        [[3, 3, 3, 0, 1], [1, 2, 3, 2, 2]],
        [[1, 4, 2, 0, 3], [5, 1, 2, 1, 1]],
        [[2, 2, 2, 2, 2], [1, 1, 1, 6, 1]],
    ]
)
REWARDS = np.array([[0.1, 0.5], [0.3, 0.2], [0.9, 0.4], [0.6, 0.8]])
POLICIES = {"safe": np.eye(2)[[0] * 4], "bold": np.eye(2)[[1] * 4], "mixed": np.full((4, 2), 0.5)}
START = np.array([0.6, 0.4, 0, 0])
COLUMNS = {name: name for name in ("state", "action", "reward", "next_state", "terminal", "count")}


def population(tenths=TENTHS):
    """Confounded logs in which the nudge moves the action everywhere but in state 3."""
    rows = []
    for state, nudge, hidden, action, after in itertools.product(*map(range, (4, 2, 2, 2, 5))):
        takes = 1 + 4 * (action == nudge and state != 3) + 3 * (action == hidden) + 4 * (state == 3)
        reward = REWARDS[state, action] + hidden - 0.5
        rows.append(
            (state, nudge, action, reward, after, after == 4, 20 * takes * tenths[state, action, after])
        )
    names = ("state", "nudge", "action", "reward", "next_state", "terminal", "count")
    columns = zip(*(row for row in rows if row[-1]), strict=True)
    return {name: np.array(column) for name, column in zip(names, columns, strict=True)}


def evaluate(logs, policies=POLICIES, **setting):
    fit = iv.fit(logs, instrument=["state", "nudge"], **COLUMNS)
    return fit.evaluate(policies, unidentified="nan", **({"start": START, "discount": 0.9} | setting))


# In state 3 the logs mix the two actions evenly, so only that mixture is identified there.
def planned(steps, discount, amount, rewards=REWARDS):
    values = np.zeros(4)
    for policy in steps[::-1]:
        values = (policy * (rewards + discount * TENTHS[:, :, :4] @ values / 10)).sum(axis=1)
        values[3] = values[3] if policy[3, 0] == 0.5 else amount
    return values


@pytest.mark.parametrize("discount", [0.9, 1.0, 0.0])
def test_bounds_equal_dynamic_programming(discount):
    start = START if discount else np.full(4, 0.25)
    bounds = evaluate(population(), discount=discount, start=start).bounds((-1, 7))
    for row, policy in enumerate(POLICIES.values()):
        steps = [policy] * 500
        expected = [planned(steps, discount, -1), planned(steps, discount, 7), planned(steps, discount, 1, 0)]
        found = [bounds.low[row], bounds.high[row], bounds.chance[row]]
        np.testing.assert_allclose(found, np.array(expected) @ start, atol=1e-9)
    assert bounds.chance[1] > 0.1 and bounds.chance[2] == 0


def test_a_policy_that_changes_by_step():
    steps = [POLICIES[name] for name in ("bold", "mixed", "bold", "safe")]
    bounds = evaluate(population(), {"plan": iv.by_step(steps)}, horizon=4).bounds((-1, 7))
    expected = [planned(steps, 0.9, amount) @ START for amount in (-1, 7)]
    np.testing.assert_allclose([*bounds.low, *bounds.high], expected)


def test_states_and_contrasts():
    result = evaluate(population())
    states = result.state_values("bold").bounds((0, 10))
    np.testing.assert_allclose(states.high, planned([POLICIES["bold"]] * 500, 0.9, 10))
    np.testing.assert_allclose([states.low[3], states.chance[3]], [0, 1], atol=1e-12)

    policies, contrast = result.bounds((0, 10)), result.contrast("safe", "bold").bounds((0, 10))
    expected = result.value[0] - np.array([policies.high[1], policies.low[1]])
    np.testing.assert_allclose([*contrast.low, *contrast.high], expected)


def sampled(rng):
    """Draw logs in which state 3 shows only action 0."""
    logs = population()
    logs["count"] = rng.poisson(logs["count"] / 5) * ((logs["state"] < 3) | (logs["action"] == 0))
    return {name: column[logs["count"] > 0] for name, column in logs.items()}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ivope_jax.errors.IVOPEWarning")
@pytest.mark.usefixtures("two_stages")
def test_sampling_errors_match_the_spread_of_the_ends():
    rng = np.random.default_rng(0)
    results = [evaluate(sampled(rng)) for _ in range(400)]
    bounds = [result.bounds((0, 10)) for result in results]
    ends = np.array([[each.low[1], each.high[1]] for each in bounds])
    margins = np.abs(np.array([each.conf_int()[1] for each in bounds]) - ends)
    np.testing.assert_allclose(margins.mean(axis=0) / 1.96, ends.std(axis=0), rtol=0.11)
    truth = [planned([POLICIES["bold"]] * 500, 0.9, amount) @ START for amount in (0, 10)]
    assert (np.abs(ends - truth) < margins).mean() > 0.91

    # The signed ν̂ leaks mass into state 3, which the safe policy cannot reach.
    assert bounds[0].chance[0] == 0 and bounds[0].low[0] == bounds[0].high[0]
    np.testing.assert_allclose(bounds[0].conf_int()[0], results[0].conf_int()[0])
    assert "chance" in str(bounds[0]) and "bold" in bounds[0]._repr_html_()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
@pytest.mark.usefixtures("two_stages")
def test_errors_from_a_logged_start_match_the_derivative_in_each_clusters_weight():
    rng = np.random.default_rng(0)
    sites = [sampled(rng) for _ in range(6)]
    logs = {name: np.concatenate([np.asarray(site[name]) for site in sites]) for name in sites[0]}
    logs["site"] = np.repeat(np.arange(6), [len(site["state"]) for site in sites])

    def bounds(site, step):
        weighted = logs | {"weight": 1 + step * (logs["site"] == site)}
        fit = iv.fit(weighted, **COLUMNS, instrument=["state", "nudge"], cluster="site", weight="weight")
        found = fit.evaluate(POLICIES["bold"], discount=0.9, start=iv.LOGGED_STATES, unidentified="nan")
        return found.bounds((0, 10))

    scores = [(bounds(site, 1e-5).high - bounds(site, -1e-5).high) / 2e-5 for site in range(6)]
    found = bounds(0, 1e-9)
    margin = stats.t.ppf(0.975, 5) * np.linalg.norm(scores) * np.sqrt(6 / 5)
    np.testing.assert_allclose(found.conf_int()[:, 1] - found.high, margin, rtol=1e-5)


def test_a_negative_chance_keeps_the_order_and_warns():
    logs = population()
    # Rows that reach state 3 only against the nudge make the instrumented chance negative.
    kept = (logs["next_state"] != 3) | (logs["nudge"] == 0) | (logs["state"] == 3)
    result = evaluate({name: column[kept] for name, column in logs.items()})
    with pytest.warns(iv.IVOPEWarning, match="'bold'.*outside 0 to 1"):
        bounds = result.bounds((0, 10))
    assert bounds.chance[1] == 0 and bounds.low[1] < bounds.high[1]


def test_a_process_that_never_ends_has_no_bounds():
    tenths = TENTHS.copy()
    tenths[2, 1] = [0, 0, 10, 0, 0]
    result = evaluate(population(tenths), discount=1)
    with pytest.warns(iv.IVOPEWarning, match="'bold': no bounds"):
        bounds = result.bounds((0, 10))
    assert np.isnan(bounds.low).tolist() == [False, True, False]


@pytest.mark.parametrize("value_range", [(1, 0), (0, np.inf), 3, (0, 1, 2), ("a", "b"), None])
def test_a_bad_range_is_refused(value_range):
    with pytest.raises(iv.InputError, match="value_range"):
        evaluate(population()).bounds(value_range)
