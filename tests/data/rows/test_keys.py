"""Keys in a pandas index, and episodes and actions that span several columns."""

from datetime import date

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fitted_cells import cells_of_table

import ivope_jax as iv
from ivope_jax import InputError
from ivope_jax.data.rows.variables import Variable

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::ivope_jax.IVOPEWarning")

LINKED = {"next_state": None, "episode": "unit", "time": "t"}
SEVERAL = {"episode": ["site", "person"], "action": ["drug", "dose"]}
KINDS = {
    "pandas": lambda table: table,
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "dict": lambda table: table.to_dict("list"),
    "lazy": lambda table: pl.from_pandas(table).lazy(),
    "duckdb": lambda table: duckdb.from_arrow(pa.table(table)),
    "stream": lambda table: [table[:70], table[70:]],
}


@pytest.fixture
def keyed(panel):
    """Neither column alone tells the episodes, or the three actions, apart. Both pairs sort as the ids do."""
    action = np.random.default_rng(2).integers(3, size=len(panel))
    return panel.assign(
        site=panel["unit"] // 10,
        person=panel["unit"] % 10,
        a=action,
        drug=np.array(["new", "new", "old"])[action],
        dose=np.array([1, 2, 1])[action],
    )


def test_an_indexed_panel_with_paired_keys_gives_the_closed_form(keyed):
    keyed["z"] = np.where(keyed.index % 4, keyed["a"], keyed["z"])
    features, levels = (np.eye(9)[3 * keyed["s"] + keyed[name]] for name in "az")
    following = np.eye(9)[3 * keyed["s2"].fillna(0).astype(int) + 1] * ~keyed[["done"]].to_numpy()
    explained = levels @ np.linalg.lstsq(levels, features)[0]
    right = np.linalg.solve(explained.T @ (features - 0.5 * following), explained.T @ keyed["r"])[1]

    table = keyed.assign(t="2020Q" + (keyed["t"] + 1).astype(str)).replace("2020Q5", "2021Q1")
    table = table.set_index(["site", "person", "t"])
    roles = SEVERAL | {"state": "s", "instrument": ["s", "z"], "reward": "r", "terminal": "done", "time": "t"}
    for fit in (iv.fit(table, **roles), iv.fit_cells(iv.summarize(table, **roles))):
        assert fit.actions == (("new", 1), ("new", 2), ("old", 1))
        value = fit.evaluate({"more": ("new", 2)}, discount=0.5, start=0).value
        np.testing.assert_allclose(value, [right], rtol=1e-8)


@pytest.mark.parametrize("index", ["unit", ["unit", "t"], ["s", "a", "z", "r", "done"]])
def test_index_levels_are_columns(panel, episodes_of, cells_of, assert_same, index):
    table = panel.set_index(index)
    before = table.copy()
    assert_same(episodes_of(table), episodes_of(panel))
    assert_same(cells_of([table[:70], table[70:]], cluster="unit"), cells_of(panel, cluster="unit"))
    assert iv.split(table, by="unit")[0].equals(iv.split(panel, by="unit")[0].set_index(index))
    pd.testing.assert_frame_equal(table, before)


def test_a_column_hides_an_index_level(panel, episodes_of, assert_same):
    assert_same(episodes_of(panel.set_axis(pd.Index(-panel["t"], name="t"))), episodes_of(panel))


def test_an_unused_index_does_not_fill_an_empty_row(logs, cells_of, assert_same):
    assert_same(cells_of(logs.reindex(range(603)).rename_axis("row")), cells_of(logs))


def test_a_formula_fit_takes_an_index_and_a_paired_episode(keyed):
    roles = {"features": "s + a", "instrument": "s + z", "action": "a", "reward": "r", "terminal": "done"}
    table = keyed.set_index(["site", "person", "t", "s"])
    logs = iv.fit_formula(table, **roles, episode=["site", "person"], time="t")._problem.feature_map.frames
    assert logs.logs.cluster.max() == 59
    following = keyed["s2"].dropna().value_counts().sort_index()
    arrived = logs.arrivals["s"].to_numpy()[logs.successor[logs.successor >= 0]].astype(int)
    assert np.bincount(arrived, logs.cells.count[logs.successor >= 0]).tolist() == following.tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_several_columns_give_the_cells_of_one(keyed, roles, cells_of, assert_same, kind):
    cells = cells_of(KINDS[kind](keyed), **SEVERAL)
    assert_same(cells, cells_of(keyed, episode="unit"), "actions", "instrument_fixed")
    assert cells.action_columns == ("drug", "dose")
    table = iv.summarize(KINDS[kind](keyed), **roles | SEVERAL)
    assert_same(cells_of_table(table), cells)
    bucketed = SEVERAL | {"cluster_buckets": 40}
    assert_same(cells_of(KINDS[kind](keyed), **bucketed), cells_of(keyed, **bucketed), "instrument_fixed")


def test_the_weights_of_followed_rows_use_all_the_action_columns(keyed, episodes_of):
    table = pd.concat([keyed.assign(unit=keyed["unit"] + 60 * copy) for copy in range(4)])
    table = table[np.random.default_rng(0).random(len(table)) > 0.1]
    one, several = (
        episodes_of(table, action=action, censored="keep").history for action in ("a", ["drug", "dose"])
    )
    assert len(np.unique(one.followed)) > 3
    np.testing.assert_allclose(several.followed, one.followed)
    np.testing.assert_array_equal(several.action.values, table["a"])


def test_continuous_columns_are_crossed_in_ranges():
    first, second = np.arange(16.0), np.arange(16.0) % 4
    second[5] = np.nan
    crossed = Variable.crossed([first, second // 2]).values
    assert np.isnan(crossed).tolist() == [row == 5 for row in range(16)]
    assert len(np.unique(np.delete(crossed, 5))) == 8


def test_the_stored_text_of_an_episode_is_fixed_and_keeps_ids_apart(roles):
    ids = {"x": ['a", "b', "a", "é", "é"], "y": ["c", 'b", "c', "7", "7"], "on": [date(2024, 1, 2)] * 4}
    table = ids | {"a": [0] * 4, "z": [0] * 4, "r": [1.0] * 4}
    options = {"state": "z", "next_state": "z", "instrument": "z", "action": ["a"], "reward": "r"}
    expected = [
        r'["a", "b\", \"c", "2024-01-02"]',
        r'["a\", \"b", "c", "2024-01-02"]',
        '["é", "7", "2024-01-02"]',
    ]
    for data in (pl.DataFrame(table), pd.DataFrame(table).astype({"on": "datetime64[ns]"})):
        cells = iv.summarize(data, **options, episode=list(ids))
        assert list(cells["cluster"]) == expected
        assert "action_1" in cells.columns and "action" not in cells.columns


def test_a_cell_table_numbers_paired_episodes_as_the_fit_does(keyed, roles, cells_of, assert_same):
    keyed["person"] += 5  # As text, 10 comes before 5.
    options = LINKED | SEVERAL | {"actions": [("old", 1), ("old", 2), ("new", 1), ("new", 2)]}
    assert_same(cells_of_table(iv.summarize(keyed, **roles | options)), cells_of(keyed, **options))


def test_a_column_of_ones_own_beside_the_action_is_ignored(logs, roles, cells_of, assert_same):
    assert_same(cells_of_table(iv.summarize(logs, **roles).assign(action_1="x")), cells_of(logs))


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow", "dict"])
def test_a_split_keeps_paired_episodes_whole(keyed, kind):
    parts = iv.split(KINDS[kind](keyed), by=["site", "person"])
    for part, expected in zip(parts, iv.split(keyed, by="unit"), strict=True):
        assert np.asarray(part["unit"]).tolist() == expected["unit"].tolist()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"action": []}, "action= names no column"),
        ({}, {"episode": []}, "episode= names no column"),
        ({}, {"cluster": ["site", "person", "unit"]}, "cluster= takes one column, or two"),
        ({}, {"actions": ["new", "old"]}, "each action is a tuple"),
        ({}, {"cluster_buckets": 10**30}, r"below 2\*\*64"),
        ({"person": lambda x: x["person"].mask(x.index == 3)}, {}, "'person' lacks a value in 1 row"),
        ({"dose": lambda x: x["dose"].mask(x.index == 3)}, {}, "'dose' lacks a value in 1 row"),
        ({"site": lambda x: x["site"].astype(object).mask(x["t"] == 1, "0")}, {}, "two types"),
        ({"site": 0}, {"time": "t"}, r"Episode \(0, 0\) has more than one row"),
    ],
)
def test_mistakes(keyed, cells_of, change, options, message):
    with pytest.raises(InputError, match=message):
        cells_of(keyed.assign(**change), **SEVERAL | options)


@pytest.mark.parametrize("name", ["person", "dose"])
def test_one_of_several_columns_that_turns_to_text_in_a_stream_is_refused(keyed, cells_of, name):
    with pytest.raises(InputError, match=f"Column '{name}' .*Only one of them is text"):
        cells_of([keyed[:70], keyed[70:].astype({name: str})], **SEVERAL)
