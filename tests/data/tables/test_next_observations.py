"""Arrays that say where each step led, but not where episodes were cut off."""

import numpy as np
import pandas as pd
import pytest

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WORLD, LIMIT = iv.simulate.tabular(ending=0.1), 4
ROLES = {name: name for name in ("state", "next_state", "action", "reward", "terminal", "episode")}
ROLES["instrument"] = ["state", "instrument"]


@pytest.fixture(scope="module")
def steps():
    """The steps that `qlearning_dataset()` keeps: all but those at the time limit."""
    logs = pd.DataFrame(WORLD.episodes(8000, LIMIT, seed=0)).sort_values(["episode", "time"])
    return logs.assign(shifted=logs["state"].shift(-1, fill_value=0))[logs["time"] < LIMIT - 1]


def table_of(steps, **changes):
    names = {"observations": "state", "actions": "action", "rewards": "reward", "terminals": "done"}
    names |= {"instrument": "nudge", "next_observations": "shifted"}
    return iv.from_arrays(**{name: steps[column].to_numpy() for name, column in names.items()} | changes)


def episodes(observations, next_observations, **changes):
    others = dict.fromkeys(["actions", "rewards", "terminals", "instrument"], [0] * len(observations))
    table = iv.from_arrays(observations=observations, next_observations=next_observations, **others | changes)
    return table["episode"].tolist()


def two_stage_values(steps, action):
    """Solve the Bellman equation of one action, from a Wald fit in each state on the true transitions."""
    size, fitted = len(WORLD.states), []
    for _, rows in steps.groupby("state"):
        taken, basis = np.eye(len(WORLD.actions))[rows["action"]], pd.get_dummies(rows["nudge"], dtype=float)
        outcomes = np.column_stack([rows["reward"], np.eye(size + 1)[rows["next_state"], :size]])
        projected = basis.to_numpy() @ np.linalg.lstsq(basis, taken)[0]
        fitted.append(np.linalg.lstsq(projected, outcomes)[0][action])
    return np.linalg.solve(np.eye(size) - 0.9 * np.array(fitted)[:, 1:], np.array(fitted)[:, 0])


def test_unseen_resets_draw_a_warning_and_leave_the_documented_fit_right(steps):
    steps = steps[steps["time"] <= 1 + steps["episode"] % 2]  # Two limits.
    with pytest.warns(iv.IVOPEWarning, match="cannot be seen. So the table has no time"):
        table = table_of(steps)
    assert "time" not in table
    assert table["episode"][-1] + 1 < steps["episode"].nunique()
    fit = iv.fit(table, **ROLES)
    result = fit.evaluate({"1": 1}, discount=0.9, start=0)
    assert result.value[0] == pytest.approx(two_stage_values(steps, 1)[0], rel=1e-9)
    assert abs(result.value[0] - WORLD.value(1, discount=0.9, start=0)) < 3 * result.std_error[0]
    with pytest.raises(iv.InputError, match="time="):
        fit.evaluate({"1": 1}, discount=0.9, start=iv.FIRST_STATES)


def test_the_time_limit_recovers_every_episode(steps):
    table = table_of(steps)
    np.testing.assert_array_equal([table["episode"], table["time"]], [steps["episode"], steps["time"]])


def test_resets_given_as_next_observations_draw_a_warning(steps):
    with pytest.warns(iv.IVOPEWarning, match="count each reset as a real move"):
        table_of(steps, next_observations=np.roll(steps["state"], -1), timeouts=steps["time"] == LIMIT - 2)


def test_one_differing_component_closes_an_episode():
    path = np.array([[0.1, 1], [0.2, np.nan], [0.3, 3], [0.3, 4], [0.5, 5], [0.6, 6]])
    now, after = path[[0, 1, 3, 4]], path[[1, 2, 4, 5]]
    assert episodes(now, after) == episodes(now, after.astype(np.float32)) == [0, 0, 1, 1]
    zeros = dict.fromkeys(["actions", "rewards", "terminals", "instrument"], [0] * 4)
    table = iv.from_arrays(observations=now, next_observations=after, **zeros)
    np.testing.assert_array_equal([table["next_state_0"], table["next_state_1"]], after.T)


def test_labels_and_marks_close_episodes_too():
    assert episodes(["a", "b", None, "d"], ["b", None, "c", "e"]) == [0, 0, 0, 1]
    assert episodes([0, 1, 2, 3], [1.0, 2.0, 3.0, 4.0], terminals=[1, 0, 0, 0]) == [0, 1, 1, 1]
    assert episodes([0, 1, 2, 3], [1, 2, 9, 4], timeouts=[1, 0, 0, 0]) == [0, 1, 1, 2]
    assert episodes([], []) == []


def test_next_observations_must_match_the_observations():
    with pytest.raises(iv.InputError, match=r"next_observations has shape \(2, 3\)"):
        episodes(np.zeros((2, 2)), np.zeros((2, 3)))
    with pytest.raises(iv.InputError, match="next_observations has 1"):
        episodes([0, 1], [1])
