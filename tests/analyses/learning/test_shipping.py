"""Acting on new rows, and the policy file."""

import dataclasses
import datetime as dt
import enum
import json
import os
import pickle
import subprocess
import sys
import uuid
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import duckdb
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ivope_jax as iv
from ivope_jax.data.policies.stored import file, labels, params

STORED = Path(__file__).parents[2] / "compatibility"
TABLE, RULE, SOFTMAX = (STORED / f"policy_v1_{name}.json" for name in ("table", "rule", "probabilities"))
WINTER, SUMMER = dt.date(2024, 1, 1), dt.date(2024, 7, 1)
LIBRARIES = {
    "dict": dict,
    "pandas": lambda rows: pd.DataFrame(rows).astype("category").set_index(next(iter(rows))),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
    "duckdb": lambda rows: duckdb.from_arrow(pa.table(rows)),
}


def line(params, states):
    return params["base"] + params["slopes"] @ states.T


def choose(layer, states):
    return jax.nn.softmax(states @ layer.weights + layer.bias[None])


@pytest.fixture(scope="module")
def table():
    return iv.load_policy(TABLE)


@pytest.fixture(scope="module")
def rule():
    return iv.load_policy(RULE, line)


@pytest.fixture(scope="module")
def softmax():
    return iv.load_policy(SOFTMAX, choose)


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_library_gets_the_same_actions(library, table, rule):
    rows = {
        "town": ["b", "a", "b"],
        "cohort": [SUMMER, WINTER, WINTER],
        "unread": [None, 1.0, None],
        "income": [4000, 6000, 5000],
        "member": [0, 1, 0],
    }
    assert table.predict(LIBRARIES[library](rows)).tolist() == ["none", "call", "mail"]
    expected = rule.params["base"] + rule.params["slopes"] @ [rows["income"], [1, 0, 1]]
    np.testing.assert_allclose(rule.predict(LIBRARIES[library](rows)), expected, rtol=1e-14)
    for policy in (table, rule):
        assert policy.predict(LIBRARIES[library](pd.DataFrame(rows)[:0].to_dict("list"))).shape == (0,)


def test_an_array_column_may_come_whole_or_in_parts(softmax, monkeypatch):
    monkeypatch.setattr("ivope_jax.analyses.learning.learned_rule.BLOCK_ENTRIES", 1)
    obs = np.random.default_rng(0).normal(size=(2500, 2))
    left = 1 / (1 + np.exp(np.diff(obs @ softmax.params.weights + softmax.params.bias)[:, 0]))
    expected = np.where(np.random.default_rng(5).random(2500) < left, "left", "right")
    parts = {"obs[1]": obs[:, 1], "obs[0]": obs[:, 0]}
    frames = [library({"obs": obs.tolist()}) for library in (pd.DataFrame, pl.DataFrame, pa.table)]
    for rows in ({"obs": obs}, pl.LazyFrame({"obs": obs}), *frames, parts):
        assert softmax.predict(rows, seed=5).tolist() == expected.tolist()
    for wrong in (np.ones((4, 3)), np.ones(4)):
        with pytest.raises(iv.InputError, match="'obs' must hold an array of 2 numbers"):
            softmax.predict({"obs": wrong})
    for second, message in [
        (None, "'obs' is missing"),
        ([1.0, None], r"'obs\[1\]' is missing"),
        ([1.0], "equally"),
    ]:
        for library in (pl.DataFrame, pa.table):
            with pytest.raises(iv.InputError, match=message):
                softmax.predict(library({"obs": [[1.0, 2.0], second]}))


def test_a_mixture_is_drawn_with_a_seed_and_otherwise_warns(table):
    rows = pd.DataFrame({"member": [True, False] * 10_000, "cohort": SUMMER})
    with pytest.warns(iv.IVOPEWarning, match="mixes actions in 10,000 of 20,000 rows.*seed="):
        assert set(table.predict(rows)[::2]) == {"call"}
    drawn = table.predict(rows, seed=1)
    assert set(drawn[::2]) == {"call", "mail"} and set(drawn[1::2]) == {"none"}
    assert np.mean(drawn[::2] == "mail") == pytest.approx(table((True, SUMMER))["mail"], abs=0.012)
    rng = np.random.default_rng(1)
    assert [*table.predict(rows[:99], seed=rng), *table.predict(rows[99:], seed=rng)] == drawn.tolist()


@pytest.mark.parametrize(
    ("which", "rows", "message"),
    [
        ("table", {"Member": [True], "cohort": [WINTER]}, "no column 'member'. Did you mean 'Member'"),
        ("table", {"member": [True, None], "cohort": [WINTER] * 2}, "'member' is missing in 1 row, .* row 1"),
        ("table", {"member": [1, 1], "cohort": [WINTER, "2024-07-01"]}, r"no action for \(1, '2024-07-01'\)"),
        ("table", {"member": [True], "cohort": [WINTER] * 2}, "same number of rows"),
        ("table", np.ones((2, 2)), "Expected a pandas"),
        ("rule", {"income": [1.0]}, "no column 'town'.*reads 'income', 'town'"),
        ("rule", {"income": [1.0, np.nan], "town": ["a", "b"]}, "'income' is missing"),
        ("rule", {"income": [1.0, np.inf], "town": ["a", "b"]}, "'income' is infinite"),
        ("rule", {"income": [1.0, 2.0], "town": ["a", " "]}, "'town' is missing"),
        ("rule", {"income": ["1,0"], "town": ["a"]}, "'income' must hold numbers"),
        ("rule", {"income": [1.0], "town": ["c"]}, "no code for 'c' in 'town'"),
    ],
)
def test_a_row_that_it_cannot_read_is_never_guessed(which, rows, message, request):
    with pytest.raises(iv.InputError, match=message):
        request.getfixturevalue(which).predict(rows)


@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
@pytest.mark.parametrize("state", ["age", ["age"], ["rate", "age"], None], ids=str)
def test_a_learned_table_is_the_same_after_a_round_trip(state, tmp_path):
    rng = np.random.default_rng(0)
    (group, z), follows = rng.integers(0, 2, (2, 2000)), rng.random(2000) < 0.8
    a = np.where(follows, z, 1 - z)
    best = group if state else np.ones(2000, int)
    logs = pd.DataFrame({"age": pd.cut(20 + 40 * group, [0, 40.5, np.inf]), "rate": np.float32(0.1), "z": z})
    logs = logs.assign(dose=0.5 + a / 2, daily=a == 1, r=(a == best) + rng.normal(0, 0.1, 2000))
    several, instrument = isinstance(state, list), ["age", "z"] if state else "z"
    action = ["dose", "daily"] if several else "dose"
    fit = iv.fit(logs, state=state, action=action, instrument=instrument, reward="r")
    learned = fit.optimize(discount=0, steps=40)
    learned.save(tmp_path / "policy.json")
    loaded = iv.load_policy(str(tmp_path / "policy.json"))

    expected = [[(0.5, False), (1, True)][x] if several else [0.5, 1][x] for x in best]
    assert learned.predict(logs).tolist() == loaded.predict(logs).tolist() == expected
    assert loaded.predict(logs).dtype == (object if several else float)
    assert repr(loaded.by_state) == repr(learned.by_state) and loaded.converged == learned.converged
    # The other fit lists both kinds of column in the opposite order.
    state, action = (x[::-1] if several else x for x in (state, action))
    other = iv.fit(logs, state=state, action=action, instrument=instrument, reward="r")
    values = other.evaluate({"learned": learned, "loaded": loaded}, discount=0).value
    assert values[0] == values[1] == pytest.approx(1, abs=0.02)
    assert not len(loaded.curve)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Module:
    weights: Any
    squash: Any


def network(module, states):
    return module.weights[0] + module.weights[1] * module.squash(jnp.log(states[:, 0]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
def test_a_learned_rule_is_the_same_after_a_round_trip_and_gives_no_row_away(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "policy.json"
    x, z, u = rng.lognormal(size=500), *rng.normal(size=(2, 500))
    logs = {"x": x, "z": z, "a": z + u / 4, "r": u - (z + u / 4 - x / 4) ** 2}
    fit = iv.fit_formula(logs, features="x*a + I(a**2)", instrument="x*z + I(z**2)", action="a", reward="r")
    first = Module(jnp.zeros(2), jnp.tanh)
    learned = fit.optimize(policy=iv.parametric(network, first), discount=0, steps=3)
    learned.save(path)
    loaded = iv.load_policy(path, network, like=first)
    assert loaded.params.weights.tobytes() == learned.params.weights.tobytes() != bytes(8)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(loaded)).predict(logs), learned.predict(logs))
    assert np.ptp(fit.evaluate({0: learned, 1: loaded}, discount=0).value) == 0
    assert not np.isin(json.loads(path.read_text())["witness_states"]["values"], x).any()
    for like, message in [
        (None, "params is of the class Module.*like="),
        ({"weights": 0, "squash": 0}, "like= differs .* at params, which was a Module"),
        (Module(0, jnp.sin), "does not act as the function 'network'"),
    ]:
        with pytest.raises(iv.InputError, match=message):
            iv.load_policy(path, network, like=like)


@pytest.mark.parametrize(
    ("path", "apply", "message"),
    [
        (RULE, None, "Pass apply=, the function 'line'"),
        (RULE, lambda p, s: line(p, s[:, ::-1]), "apply=<lambda> does not act as the function 'line'"),
        (RULE, lambda p, s: line(p, s) * 1.0001, "it returns .* and that returned"),
        (RULE, lambda p, s: line(p, s) * jnp.nan, "it returns nan"),
        (RULE, choose, "apply=choose .* raised AttributeError"),
        (SOFTMAX, lambda p, s: choose(p, s).argmax(axis=1), "returns actions, where that returned 2 numbers"),
        (TABLE, line, "Leave out apply="),
    ],
)
def test_a_wrong_function_is_refused(path, apply, message):
    with pytest.raises(iv.InputError, match=message):
        iv.load_policy(path, apply)


def test_a_function_whose_constants_change_is_noticed():
    scale = [1.0]
    policy = iv.load_policy(RULE, lambda p, s: line(p, s) * scale[0])
    scale[0] = 1.1
    jax.clear_caches()
    with pytest.raises(iv.InputError, match="no longer the function"):
        policy.predict({"income": [5000], "town": ["a"]})


def through_json(entry):
    return json.loads(json.dumps(entry, allow_nan=False))


def test_labels_keep_their_types():
    paris = pd.Timestamp("2024-03-01", tz="Europe/Paris")
    exact = [
        None,
        1,
        "1",
        True,
        2**70,
        0.1,
        -np.inf,
        "é\udc80",
        b"\xff",
        (1, ("a", WINTER)),
        uuid.UUID(int=5),
    ]
    exact += [dt.datetime(2024, 1, 1), dt.time(9, 30), dt.timedelta(-1, 2, 3), np.datetime64(1, "ns")]
    exact += [pd.Timestamp(1), pd.Timedelta(1), pd.Period("2024Q2"), pd.Interval(0.0, 1.0, "left")]
    zoned = [
        dt.datetime(2024, 7, 1, tzinfo=ZoneInfo("Asia/Tokyo")),
        pd.Interval(paris, paris + pd.Timedelta(days=60)),
    ]
    back = [labels.read_label(through_json(labels.write_label(x, "The state"))) for x in exact + zoned]
    assert repr(back[:-2]) == repr(exact) and set(back[-2:]) == set(zoned)
    with pytest.raises(iv.InputError, match="The state .*Size.big.* cannot be stored"):
        labels.write_label((1, enum.IntEnum("Size", "big").big), "The state")


class Pair(NamedTuple):
    left: Any
    right: Any


def test_parameters_come_back_bit_for_bit():
    noise = np.random.default_rng(0).normal(size=(2, 3))
    arrays = [noise.astype(kind) for kind in ("f2", "f4", "f8", jnp.bfloat16, bool)]
    arrays += [
        np.array([-np.inf, -0.0, 5e-324]),
        np.array([2**64 - 1], "u8"),
        np.zeros((0, 2)),
        np.float32(0.1),
    ]
    tree = {"z": OrderedDict(b=arrays, a=None), "y": {2: (), 1: Pair((3, "relu"), {})}}
    entry = through_json(params.write_params(tree))
    back = params.read_params(entry, jax.tree.map(lambda leaf: 0, tree))
    assert jax.tree.structure(back) == jax.tree.structure(tree)
    for found in (back, params.read_params(entry)):
        assert found["y"][1].left == (3, "relu") and list(found["z"]) == ["b", "a"]
        for new, old in zip(found["z"]["b"], arrays, strict=True):
            assert (new.dtype, new.shape, new.tobytes()) == (old.dtype, old.shape, old.tobytes())


@pytest.mark.parametrize("leaf", [np.tanh, np.array([np.nan]), np.array([1j]), object(), "key"])
def test_a_parameter_that_cannot_be_stored_is_named(leaf):
    leaf = jax.random.key(0) if isinstance(leaf, str) else leaf
    with pytest.raises(iv.InputError, match=r"params\['a'\]\[1\] .*cannot be stored"):
        params.write_params({"a": [1, leaf]})


def resealed(**changes):
    """A file as another program might write it, with a checksum that fits."""
    document = {key: x for key, x in json.loads(TABLE.read_text()).items() if key != "checksum"} | changes
    return json.dumps(document | {"checksum": file.checksum(document)}).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (pickle.dumps({"a": 1}), "not a policy file"),
        (b'[{"version": 1}]', "not a policy file"),
        (TABLE.read_bytes()[:300], "damaged: it is cut short"),
        (TABLE.read_bytes().replace(b"[[1, 1.0]]", b"[[0, 1.0]]"), "damaged: .*checksum"),
        (TABLE.read_bytes().replace(b"[[1, 1.0]]", b"[[1, NaN]]"), "damaged"),
        (resealed(version=3), "version 3.*Upgrade"),
        (resealed(kind="tree"), "damaged: the entry 'tree'"),
        (resealed(choices=[[[-1, 1.0]]] * 4), "damaged"),
        (resealed(choices=[[[0, 0.5]]] * 4), "not probabilities"),
        (resealed(actions=["call", "call", "none"]), "label twice"),
        (resealed(actions=["call", "mail", {"Decimal": "1"}]), "'Decimal' is missing or unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_explained(content, message, tmp_path):
    (tmp_path / "policy.json").write_bytes(content)
    with pytest.raises(iv.InputError, match=message):
        iv.load_policy(tmp_path / "policy.json")


def test_spacing_and_encoding_may_change_on_the_way(table, tmp_path):
    text = json.dumps(json.loads(TABLE.read_text()), indent=4, sort_keys=True)
    (tmp_path / "policy.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert iv.load_policy(tmp_path / "policy.json").by_state == table.by_state


def test_a_failed_save_leaves_the_old_file(table, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "policy.json").write_text("old")
    path.chmod(0o600)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space.*policy.json"):
        patch.setattr(os, "fsync", full)
        table.save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    table.save(path)
    assert path.stat().st_mode & 0o777 == 0o600 and iv.load_policy(path).by_state == table.by_state
    with pytest.raises(iv.InputError, match="is not a file"):
        table.save(tmp_path)


@pytest.mark.slow
def test_a_table_ships_to_a_process_without_any_dataframe_library():
    program = f"""
import datetime, sys
sys.modules.update(dict.fromkeys(["pandas", "polars", "pyarrow", "formulaic"]))
import ivope_jax as iv
rows = dict(member=[True], cohort=[datetime.date(2024, 1, 1)])
assert iv.load_policy({str(TABLE)!r}).predict(rows).tolist() == ["call"]
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=STORED.parents[1])


def test_a_rule_is_asked_about_one_state(rule):
    expected = rule.params["base"] + rule.params["slopes"] @ [5000, 1]
    np.testing.assert_allclose(rule.predict({"income": 5000, "town": "b"}), [expected])


@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
def test_a_file_holds_no_logged_action(tmp_path):
    tax, stock = np.random.default_rng(0).uniform(size=(2, 500))
    price = np.append(
        np.maximum(9 * tax[1:] - 1, 0), 12.5
    )  # Many are free, and one row alone is the dearest.
    logs = {"stock": stock, "tax": tax, "price": price, "gain": price * stock, "offer": price}
    fit = iv.fit_formula(
        logs, features="price * stock", instrument="offer * stock", action="price", reward="gain"
    )
    policy = iv.parametric(lambda weights, states: weights[0] + weights[1] * states[:, 0], np.ones(2))
    fit.optimize(policy=policy, discount=0, steps=2).save(tmp_path / "rule.json")
    assert json.loads((tmp_path / "rule.json").read_text())["bounds"] == [0, 12.4]
