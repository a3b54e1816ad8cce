"""The warnings that every evaluation raises: when they come, and that they come only then."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv
from ivope_jax.problems.model_estimates import ModelEstimates

BANDIT = {"action": "action", "instrument": "nudge", "reward": "reward"}


def heard(job, *arguments, **options):
    """Return a call's result and the text of its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = job(*arguments, **options)
    assert all(warning.category is iv.IVOPEWarning and warning.filename == __file__ for warning in caught)
    return result, [str(warning.message) for warning in caught]


def clinic_warnings(rows, policies=None, **dials):
    world = iv.simulate.clinic(**dials)
    fit = iv.fit(world.sample(rows, seed=1), **world.columns)
    return heard(fit.evaluate, policies or world.policies, discount=0.9, start="mild")


def arms(logs, **options):
    return heard(iv.fit(logs, **BANDIT, **options).evaluate, {"first": 0, "last": 1}, discount=0)


def test_a_strong_instrument_is_silent():
    result, said = clinic_warnings(20_000)
    assert said == []
    assert heard(result.state_values, "always high")[1] == []
    assert heard(result.summary)[1] == []


def test_weakness_is_one_warning_that_the_summary_repeats():
    policies = {f"policy {index}": ("high", "low")[index % 2] for index in range(12)}
    result, said = clinic_warnings(5000, policies, strength=0.02)
    (weak,) = (text for text in said if "weak for" in text)
    assert "'policy 0'" in weak and "6 more" in weak and "robust_set" in weak
    assert len(said) <= 2
    assert weak in " ".join(result.summary().split())


def test_a_weak_state_matters_only_to_values_that_rest_on_it():
    world = iv.simulate.clinic(strength=[0.6, 0.6, 0.01])
    fit = iv.fit(world.sample(20_000, seed=1), **world.columns)
    assert heard(fit.evaluate, {"high": "high"}, discount=0, start="mild")[1] == []
    assert "weak" in heard(fit.evaluate, {"high": "high"}, discount=0.9, start="mild")[1][0]


@pytest.mark.slow
def test_thin_levels_point_to_the_default_which_is_then_silent():
    world = iv.simulate.bandit(num_actions=2, num_levels=300, strength=0.7, confounding=3.0)
    logs = world.sample(6000, seed=0)
    plain, said = arms(logs, method="two_stage")
    (text,) = said
    assert "300 thin levels (20 rows each)" in text and 'method="auto"' in text
    cured, said = arms(logs)
    assert said == []
    # The statistic estimates the very bias that the jackknife removes.
    assert_allclose(plain._estimates.assessment.bias, plain.value - cured.value, rtol=0.1)


def test_one_row_levels_do_not_pass_for_a_perfect_instrument():
    logs = iv.simulate.bandit(num_actions=2).sample(40, seed=0) | {"nudge": np.arange(40)}
    assert "weak" in arms(logs)[1][0] and "40 thin levels" in arms(logs, method="two_stage")[1][0]
    report = iv.fit(logs, **BANDIT, method="two_stage").diagnostics()
    assert report.skipped["joint_f"] == "every level has one row"
    assert "one row" in report.skipped["j_statistic"]
    assert "many thin levels" in report.warnings[0]


def test_a_standard_error_from_one_row_is_doubted():
    action = np.repeat([0, 1], [202, 1])
    logs = {"action": action, "nudge": action, "reward": np.random.default_rng(0).normal(size=203)}
    (text,) = arms(logs)[1]
    assert "'last': most of the weight lies on one or two rows" in text


def two_arms(treated_share, mean_reward, rows=1000):
    """Return exact logs of a binary reward, from each of two levels' share treated and mean reward."""
    place = np.arange(rows) / rows
    return {
        "nudge": np.repeat([0, 1], rows),
        "action": np.concatenate([place < share for share in treated_share]).astype(int),
        "reward": np.concatenate([place < mean for mean in mean_reward]).astype(float),
    }


def test_an_impossible_value_is_doubted_unless_noise_explains_it():
    result, (text,) = arms(two_arms([0.3, 0.7], [0.45, 0.95]))
    assert_allclose(result.value, [0.075, 1.325])
    assert "'last' lies outside what the observed rewards allow, which is 0 to 1" in text
    result, said = arms(two_arms([0.1, 0.9], [0.5, 0.95]))
    assert 1 < result.value[1] < 1 + 2 * result.std_error[1]
    assert said == []


def allowed(next_state, reward, discount, horizon=None, contrast=False):
    """Return the range for logs with the states 0, 1 and 1, in which the next state 2 is an ending."""
    logs = {"state": [0, 1, 1], "next": next_state, "done": np.equal(next_state, 2), "reward": reward}
    columns = {"state": "state", "next_state": "next", "terminal": "done", "reward": "reward"}
    logs = {name: np.array(column) for name, column in logs.items()} | {"zero": np.zeros(3, int)}
    problem = iv.fit(logs, action="zero", instrument=["state", "zero"], **columns)._problem
    names, quantities = problem.values({"a": 0, "b": 0}, discount, 0, horizon)
    return ModelEstimates(
        problem, names, quantities.contrast([0], [1]) if contrast else quantities
    ).allowed_range


@pytest.mark.parametrize(
    ("next_state", "reward", "setting", "expected"),
    [
        ([1, 0, 1], [1, 2, 3], {"discount": 0.9}, (10, 30)),
        ([1, 0, 1], [1, 2, 3], {"discount": 0}, (1, 3)),
        ([1, 0, 1], [1, 2, 3], {"discount": 0.9, "contrast": True}, (-20, 20)),
        ([1, 0, 1], [-1, 2, 3], {"discount": 1, "horizon": 4}, (-4, 12)),
        ([1, 0, 1], [1, 2, 3], {"discount": 0.5, "horizon": 2}, (1.5, 4.5)),
        ([1, 0, 2], [1, 2, 3], {"discount": 0.9}, (3, 20)),
        ([1, 0, 2], [1, 2, 3], {"discount": 1}, (3, np.inf)),
        ([1, 0, 2], [1, 2, 3], {"discount": 1, "horizon": 2}, (2, 5)),
        ([1, 0, 2], [0, 0, 1], {"discount": 0.9}, (0, 1)),
        ([1, 2, 2], [1, 3, 3], {"discount": 1}, (3, 4)),
    ],
)
def test_the_allowed_range_minds_endings_and_horizons(next_state, reward, setting, expected):
    assert_allclose(allowed(next_state, reward, **setting), expected)
