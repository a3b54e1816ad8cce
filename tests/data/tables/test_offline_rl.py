"""The D4RL layout, and the documented recipe on real Minari data."""

import re
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest

import ivope_jax as iv

COLUMNS = {name: name for name in ("episode", "time", "state", "action", "reward", "terminal")}


def arrays_of(panel):
    names = {"observations": "s", "actions": "a", "rewards": "r", "terminals": "done", "instrument": "z"}
    return {name: panel[column].to_numpy() for name, column in names.items()} | {
        "timeouts": np.zeros(len(panel))
    }


def test_timeouts_censor_and_terminals_end(panel, cells_of, episodes_of, assert_same):
    cut = panel[panel["t"] < 3][:-1]
    arrays = arrays_of(cut) | {"timeouts": (cut["t"] == 2).to_numpy(np.float32)}
    table = iv.from_arrays(**{name: array[:, None] for name, array in arrays.items()})
    np.testing.assert_array_equal([table["episode"], table["time"]], [cut["unit"], cut["t"]])
    cells = episodes_of(table, **COLUMNS, instrument=["state", "instrument"], censored="keep")
    assert_same(cells, episodes_of(cut, censored="keep"))


def test_terminals_alone_must_be_vouched_for(panel):
    with pytest.raises(iv.InputError, match="chained to the next.*timeouts=False"):
        iv.from_arrays(**arrays_of(panel) | {"timeouts": None})
    table = iv.from_arrays(**arrays_of(panel) | {"timeouts": False})
    np.testing.assert_array_equal([table["episode"], table["time"]], [panel["unit"], panel["t"]])


def test_vectors_become_columns(panel):
    table = iv.from_arrays(**arrays_of(panel) | {"observations": panel[["s", "r"]]})
    np.testing.assert_array_equal([table["state_0"], table["state_1"]], [panel["s"], panel["r"]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": [0, 1, 2]}, "observations has 3.*final observation"),
        ({"observations": np.zeros((2, 8, 8))}, "flat vector"),
        ({"terminals": ["False", "True"]}, "booleans"),
        ({"timeouts": [0, np.nan]}, "timeouts lacks a value at step 1"),
    ],
)
def test_mistakes(panel, change, message):
    with pytest.raises(iv.InputError, match=message):
        iv.from_arrays(**arrays_of(panel[:2]) | change)


class Advised(gymnasium.Wrapper):
    """Record the advice that the agent was given for each step."""

    advice = -1

    def reset(self, **options):
        return self.env.reset(**options)[0], {"advice": -1}

    def step(self, action):
        return *self.env.step(action)[:4], {"advice": self.advice}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_the_minari_recipe_recovers_frozen_lake(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    lake = Advised(gymnasium.make("FrozenLake-v1", desc=["SF", "HG"], is_slippery=True, max_episode_steps=6))
    collector, rng, steps = minari.DataCollector(lake, record_infos=True), np.random.default_rng(0), []
    for episode in range(250):
        (state, _), over = collector.reset(seed=episode), False
        while not over:
            lake.advice = int(rng.integers(4))
            action = lake.advice if rng.random() < 0.8 else int(rng.integers(4))
            next_state, reward, terminal, truncated, _ = collector.step(action)
            steps.append((state, lake.advice, action, reward, next_state, terminal))
            state, over = next_state, terminal or truncated
    dataset = collector.create_dataset("lake/advised-v0")

    page = (Path(__file__).parents[3] / "docs" / "data.md").read_text()
    recipe = {"np": np, "pd": pd, "iv": iv}
    exec(re.search(r"```python\n(def from_minari.*?)```", page, re.DOTALL)[1], recipe)
    columns = ["state", "instrument", "action", "reward", "next_state", "terminal"]
    np.testing.assert_array_equal(recipe["from_minari"](dataset, "advice")[columns].astype(float), steps)
    episodes = list(dataset.iterate_episodes())
    assert any(episode.truncations[-1] and not episode.terminations[-1] for episode in episodes)
    for episode in episodes:
        episode.infos["advice"] = episode.infos["advice"][1:]  # T entries in place of T + 1.
    shorter = recipe["from_minari"](SimpleNamespace(iterate_episodes=lambda: episodes), "advice")
    np.testing.assert_array_equal(shorter[columns].astype(float), steps)

    right, moves, rewards = 2, np.zeros((4, 4)), np.zeros(4)
    for state, outcomes in lake.unwrapped.P.items():
        for chance, next_state, reward, terminal in outcomes[right]:
            moves[state, next_state] += chance * (not terminal)
            rewards[state] += chance * reward
    truth = np.linalg.solve(np.eye(4) - 0.9 * moves, rewards)[0]
    result = recipe["fit_minari"](dataset, "advice").evaluate({"right": right}, discount=0.9, start=0)
    assert abs(result.value[0] - truth) < 2.5 * result.std_error[0] < 0.6 * truth
