"""The sieve's parts on the host, and the refusals that come before any fit."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ivope_jax as iv
from ivope_jax.data.formulas.frames import DistinctRows
from ivope_jax.problems.continuous.bumps import Bumps
from ivope_jax.problems.continuous.coordinates import Coordinate, sample_cells
from ivope_jax.problems.continuous.powers import Powers
from ivope_jax.problems.continuous.reading import open_continuous_logs, read_continuous_logs

RNG = np.random.default_rng(0)
LOGS = {name: RNG.normal(size=300) for name in ("x", "y", "r")} | {x: RNG.integers(2, size=300) for x in "az"}
ROLES = {"state": ["x", "y"], "action": "a", "instrument": ["z", "x", "y"], "reward": "r"}


def weighted(frame):
    return DistinctRows.of(frame, np.ones(len(frame)))


def bumps_of(frame, count):
    rows = weighted(frame)
    return Bumps.of([Coordinate.of(rows, x) for x in frame], [1.0] * frame.shape[1], [], count, rows, frame)


def test_bumps_are_orthogonal_hold_quadratics_and_close_in_on_a_smooth_function():
    frame = pd.DataFrame(RNG.uniform(-2, 2, (2000, 2)) * [1, 1e4] + [0, 1e6], columns=["x", "y"])
    x, y = frame["x"].to_numpy(), (frame["y"].to_numpy() - 1e6) / 1e4

    def unexplained(values, target):
        return np.std(target - values @ (values.T @ target) / len(target)) / np.std(target)

    left = []
    for count in (6, 24, 96):
        bumps, values = bumps_of(frame, count)
        np.testing.assert_allclose(bumps(frame), values, atol=1e-9)
        values /= np.sqrt((values**2).mean(axis=0))
        np.testing.assert_allclose(values.T @ values / len(values), np.eye(6 + count), atol=1e-7)
        assert unexplained(values, x * y - y**2) < 1e-7
        left.append(unexplained(values, np.sin(2 * x) * np.cos(2 * y)))
    assert left[0] > 3 * left[1] > 9 * left[2]


def test_few_distinct_states_get_a_function_each_and_no_more():
    frame = pd.DataFrame(
        {"x": 1.0 * RNG.integers(4, size=500), "g": pd.Categorical(RNG.choice(["a", "b"], 500))}
    )
    assert bumps_of(frame, 48)[1].any(axis=0).sum() == 8


def test_powers_span_the_monomials_within_each_level():
    frame = pd.DataFrame({"p": RNG.normal(5, 2, 200), "g": pd.Categorical(RNG.choice(["a", "b"], 200))})
    powers = Powers.of(weighted(frame), ["p", "g"])
    terms, target = powers(frame, 3), frame["p"].to_numpy() ** 3 * (frame["g"] == "b").to_numpy()
    assert powers.degrees(3) == [0, 0, 1, 1, 2, 2, 3, 3]
    np.testing.assert_allclose(terms @ np.linalg.lstsq(terms, target)[0], target, atol=1e-8)


def test_a_single_precision_level_is_found_and_an_unlogged_one_refused():
    powers = Powers.of(weighted(pd.DataFrame({"a": np.float32([0.1, 0.3]).astype(float)})), ["a"])
    np.testing.assert_array_equal(powers(pd.DataFrame({"a": [0.3, 0.1]}), 0), [[0, 1], [1, 0]])
    with pytest.raises(iv.InputError, match="a=0.2 was never logged"):
        powers(pd.DataFrame({"a": [0.2]}), 0)


def read(table, **roles):
    specification, table = open_continuous_logs(table, **{"next_state": None} | ROLES | roles)
    return specification, read_continuous_logs(table, specification)


def test_the_sample_ignores_the_order_of_the_rows():
    def sampled(table):
        specification, logs = read(table)
        return logs.cells.frame.iloc[sample_cells(logs, specification)].to_numpy()

    table = pd.DataFrame(LOGS)
    np.testing.assert_array_equal(sampled(table), sampled(table.sample(frac=1, random_state=0)))


@pytest.mark.parametrize("form", [dict, pl.DataFrame, lambda x: pd.DataFrame(x | {"s": list(x["s"])})])
def test_an_array_column_is_read_as_its_components(form):
    table = form(LOGS | {"s": np.column_stack([LOGS["x"], LOGS["y"]])})
    specification, logs = read(table, state="s", instrument=["z", "s"])
    assert specification.state == ("s[0]", "s[1]")
    np.testing.assert_array_equal(logs.cells.frame, read(LOGS)[1].cells.frame)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"instrument": ["x", "y"]}, "needs a column that moves the action"),
        ({"instrument": ["z", "a"]}, "bring the confounding back"),
        ({"state": ["x", "r"]}, "comes after the state"),
        ({"state": ["x", "x"]}, "twice"),
        ({"next_state": ["x"]}, "one next-state column for each"),
        ({"features": "x + a"}, "go to iv.fit_formula"),
        ({"state": ["x", "name"]}, "300 labels"),
        ({"state": ["ragged"]}, "equally long"),
    ],
)
def test_a_mistake_is_named(changes, message):
    table = LOGS | {"name": [f"n{row}" for row in range(300)], "ragged": [[1.0], [1.0, 2.0]] * 150}
    with pytest.raises(iv.InputError, match=message):
        iv.fit_continuous(table, **ROLES | changes)


def test_a_blank_entry_of_an_array_column_is_a_missing_row():
    rows = [None, *np.column_stack([LOGS["x"], LOGS["y"]])[1:]]
    logs = read(LOGS | {"s": rows}, state="s", instrument=["z", "s"], missing="drop")[1]
    np.testing.assert_array_equal(logs.reward, LOGS["r"][1:])


def test_a_state_unlike_every_logged_one_has_a_feature_that_no_row_has():
    frame = pd.DataFrame({"x": RNG.normal(size=200), "broken": 0.0, "g": pd.Categorical(["a", "b"] * 100)})
    bumps, logged = bumps_of(frame, 6)
    others = pd.DataFrame({"x": 0.3, "broken": [0.0, 1.0, 0.0], "g": pd.Categorical(["b", "a", "c"])})
    assert not logged[:, -1].any() and bumps(others)[:, -1].tolist() == [0, 1, 1]


def test_strays_are_rare_and_beyond_a_gulf():
    def strays(values):
        return Coordinate.of(
            DistinctRows.of(pd.DataFrame({"x": values, "row": range(len(values))}), np.ones(len(values))), "x"
        ).strays

    rng = np.random.default_rng(0)
    for usual in (rng.normal(1000, 200, 2000), 1.0 * rng.integers(15, size=2000)):
        assert strays(usual) == () and strays(np.append(usual, -9999)) == (-9999,)
        assert len(strays(np.append(usual, 1e5 + np.arange(6)))) == 6
        assert strays(np.append(usual, np.full(300, 1e5))) == ()
    tails = (
        rng.lognormal(0, 2, 2000) * (rng.random(2000) < share) for share in (0.03, 1) for _ in range(100)
    )
    assert sum(map(bool, map(strays, tails))) <= 2
