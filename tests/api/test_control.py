"""Learned features on tasks whose rewards, endings and columns are those of control benchmarks."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv
from benchmarks.control_tasks import RANDOMNESS, TASKS, Task

ROLES = {name: name for name in ("state", "action", "reward", "next_state", "episode", "time")} | {
    "terminal": "done"
}
AT = {"discount": 0.99, "start": iv.FIRST_STATES}


def heard(job):
    with warnings.catch_warnings(record=True, action="always") as caught:
        return job(), " ".join(str(one.message) for one in caught)


@pytest.mark.slow
@pytest.mark.parametrize(("confounded", "within"), [(False, 2.5), (True, 6)])
def test_cart_pole(confounded, within):
    task = TASKS["CartPole"]
    instrument = ["state", "nudge"] if confounded else None
    fit = iv.fit_continuous(task.logs(3, confounded), **ROLES, instrument=instrument, max_features=450)
    result = heard(lambda: fit.evaluate(iv.parametric(task.chances, RANDOMNESS, stacked=True), **AT))[0]
    assert_allclose(result.value, task.values(), atol=within)
    assert confounded or result.value.max() <= 100 + 1e-6
    assert fit.to_core()[1].shape[1] < result.to_core()[1].shape[1] <= 450


@pytest.mark.slow
def test_too_few_features_never_give_an_impossible_value():
    task = TASKS["CartPole"]
    for seed in range(3):
        fit = iv.fit_continuous(task.logs(seed, False), **ROLES, instrument=None, max_features=70)
        policies = iv.parametric(task.chances, RANDOMNESS[:2], stacked=True)
        result, said = heard(lambda: fit.evaluate(policies, **AT))  # noqa: B023
        assert (result.value >= 1).all() and (result.value <= 100 + 1e-6).all() and "max_features=" in said


@pytest.mark.slow
def test_misfit_without_noise_is_no_sign_of_a_confounder():
    task = Task("MountainCar-v0", lambda states: 2 * (states[:, 1] > 0), (0, 1, 2))
    fit = iv.fit_continuous(task.logs(0, False), **ROLES, instrument=["state", "nudge"], max_features=320)
    said = heard(lambda: fit.evaluate({"p": iv.parametric(task.chances, 0.1)}, **AT))[1]
    assert "previous step" not in said and "over time" not in said


def shop_logs(rows=1500):
    rng = np.random.default_rng(0)
    stock, heat, hidden = rng.normal(size=(3, rows))
    nudge, region = rng.integers(3, size=(2, rows))
    action = np.where(rng.random(rows) < 0.7, nudge, 2 * (hidden > 0))
    reward = np.sin(2 * stock) * action + heat**2 * (region == 1) + hidden
    return {
        "stock": stock,
        "heat": heat,
        "region": np.array(["a", "b", "c"])[region],
        "z": nudge,
        "a": action,
        "r": reward,
    }


def gain(logs, state=("stock", "heat", "region"), high=2, low=0):
    fit = iv.fit_continuous(
        logs, state=state, action="a", instrument=["z", *state], reward="r", max_features=150
    )
    result = fit.evaluate({"high": high, "low": low}, discount=0, start=iv.LOGGED_STATES).contrast(
        "high", "low"
    )
    return np.append(result.value, result.std_error)


@pytest.mark.slow
def test_names_and_units_do_not_matter():
    logs = shop_logs()
    other = {
        "y": 1000 * logs["stock"] - 7,
        "x": logs["heat"] / 50,
        "area": np.array(["west", "east", "north"])[np.searchsorted(["a", "b", "c"], logs["region"])],
        "z": np.array([5, 1, 3])[logs["z"]],
        "a": np.array(["none", "few", "many"])[logs["a"]],
        "r": 100 * logs["r"],
    }
    renamed = heard(lambda: gain(other, ("y", "x", "area"), "many", "none"))[0]
    assert_allclose(renamed / 100, heard(lambda: gain(logs))[0], atol=1e-4)


@pytest.mark.slow
def test_a_stray_value_is_named_and_a_long_tail_is_not():
    logs, rng = shop_logs(), np.random.default_rng(1)
    expected, error = heard(lambda: gain(logs))[0]
    found, said = heard(lambda: gain(logs | {"heat": np.append(-9999, logs["heat"][1:])}))
    assert abs(found[0] - expected) < error and "Column 'heat' holds -9999" in said
    refunds = np.where(rng.random(1500) < 0.96, 0, rng.lognormal(5, 2, 1500))
    said = heard(lambda: gain(logs | {"refunds": refunds}, ("stock", "refunds")))[1]
    assert "holds" not in said and "is weak" not in said
