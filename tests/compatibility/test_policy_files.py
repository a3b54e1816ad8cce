"""Policy files of version 1 open, and act as they did. The files are never written again."""

import json
from datetime import date
from pathlib import Path

import jax
import numpy as np
import pytest

import ivope_jax as iv

HERE = Path(__file__).parent


def line(params, states):
    return params["base"] + params["slopes"] @ states.T


def choose(layer, states):
    return jax.nn.softmax(states @ layer.weights + layer.bias[None])


APPLY = {"table": None, "rule": line, "probabilities": choose}


def load(name):
    return iv.load_policy(HERE / f"policy_v1_{name}.json", APPLY[name])


def test_a_table():
    policy, winter, summer = load("table"), date(2024, 1, 1), date(2024, 7, 1)
    rows = {"cohort": [winter, summer, winter], "member": [False, False, True]}
    assert policy.predict(rows).tolist() == ["mail", "none", "call"]
    assert policy((True, summer)) == pytest.approx({"call": 0.8452475, "mail": 0.1547525})


def test_a_rule():
    prices = load("rule").predict({"town": ["a", "b", "a", "b"], "income": [5000, 4000, 1e6, -1e6]})
    np.testing.assert_allclose(prices, [217.177018, 213.742022, 280, 150], rtol=1e-8)


def test_probabilities():
    policy = load("probabilities")
    assert policy.predict({"obs": np.array([[3.0, -1], [-1, 2]])}).tolist() == ["right", "left"]
    assert policy({"obs": [[0.0, 0.0]]})["left"] == pytest.approx(1 / (1 + np.exp(-2 * 0.148)))


def test_a_table_is_still_written_as_version_1(tmp_path):
    load("table").save(tmp_path / "again.json")
    again, stored = (x.read_text() for x in (tmp_path / "again.json", HERE / "policy_v1_table.json"))
    assert json.loads(again) == json.loads(stored)


@pytest.mark.parametrize("name", ["rule", "probabilities"])
def test_a_function_of_version_1_still_runs_in_64_bits(name, tmp_path):
    load(name).save(tmp_path / "again.json")
    again, stored = (
        json.loads(x.read_text()) for x in (tmp_path / "again.json", HERE / f"policy_v1_{name}.json")
    )
    stored["params"] = json.loads(json.dumps(stored["params"]).replace("float32", "float64"))
    assert again == stored | {"version": 2, "gaussian": False, "x64": True, "checksum": again["checksum"]}


def normal(params, states):
    return params[0] + params[1] * states[:, 0], 0.5 + 0.1 * jax.random.uniform(jax.random.key(0))


def test_a_gaussian_policy_of_version_2():
    policy = iv.load_policy(HERE / "policy_v2_gaussian.json", normal)
    np.testing.assert_allclose(policy({"state": [2.0]}), [[1.6440833], [0.5947667]], rtol=1e-6)
