"""Missing values, wrong types, wrong options and size limits."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ivope_jax import InputError, IVOPEWarning, lag
from ivope_jax.data.cells import limits

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, pd.NaT, "", " \t"])
@pytest.mark.parametrize("column", ["s", "a", "z", "r", "done", "unit", "n"])
def test_a_missing_value_is_named_or_dropped(logs, cells_of, assert_same, column, blank):
    clean = logs.assign(n=1)
    table = clean.astype(object)
    table.loc[[17, 40], column] = blank
    options = {"cluster": "unit", "count": "n"}
    with pytest.raises(InputError, match=f"column '{column}' lacks a value in 2 rows, first in row 17 "):
        cells_of(table, **options)
    cells = cells_of(table, **options, missing="drop")
    assert_same(cells, cells_of(clean.drop([17, 40]), **options), "left_out")
    assert cells.facts.left_out == {"missing values": 2}


def test_one_mask_covers_all_columns_and_both_kinds_of_blank(logs, cells_of, assert_same):
    table = pl.from_pandas(logs).with_columns(
        r=pl.Series([None, np.nan, *logs["r"][2:]]), a=pl.Series([0, None, None, *logs["a"][3:]])
    )
    for data in (table, table.to_arrow()):
        cells = cells_of(data, missing="drop")
        assert_same(cells, cells_of(logs[3:]), "left_out")
        assert cells.facts.left_out == {"missing values": 3}


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_only_wholly_empty_rows_are_skipped(logs, cells_of, assert_same, convert):
    padded = logs.reindex(range(-2, 603))
    assert_same(cells_of(convert(padded)), cells_of(logs))
    padded.loc[-1, "unit"] = 3
    with pytest.raises(InputError, match="in 1 row, first in row 1 "):
        cells_of(convert(padded))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("r", np.inf, "reward inf, first in row 5"),
        ("r", -1e200, "cannot be infinite or beyond"),
        ("r", "1,5", "text, such as '1,5'"),
        ("r", "12%", "text, such as '12%'"),
        ("r", pd.Timestamp("2024-01-01"), "datetime values"),
        ("done", "False", "booleans or the numbers 0 and 1, but it holds 'False'"),
        ("done", 2, "holds 2"),
        ("done", 0.5, "holds 0.5"),
        ("n", -1, "holds -1, but a count"),
        ("n", 1.5, "holds 1.5, but a count"),
        ("n", np.inf, "holds inf, but a count"),
        ("a", {"dose": 1}, "dict cannot be a label"),
    ],
)
def test_a_wrong_value_is_shown(logs, cells_of, column, value, message):
    table = logs.assign(n=1).to_dict("list")
    table[column][5] = value
    with pytest.raises(InputError, match=f"Column '{column}'.*{message}"):
        cells_of(table, count="n", missing="drop")


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_the_example_of_a_text_reward_is_the_one_at_fault(logs, cells_of, convert):
    logs["r"] = np.where(logs.index == 300, "9,5", "1.5")
    with pytest.raises(InputError, match="such as '9,5'"):
        cells_of(convert(logs))


@pytest.mark.parametrize(("dtype", "top"), [(np.int8, 127), (np.uint8, 255), (np.int64, 2**62), (bool, 1)])
def test_integer_rewards_cannot_overflow(logs, cells_of, assert_same, dtype, top):
    reward = (logs["r"] > 0) * top
    assert_same(cells_of(logs.assign(r=reward.astype(dtype))), cells_of(logs.assign(r=reward.astype(float))))


def test_one_cluster_is_an_error_and_few_a_warning(logs, cells_of):
    with pytest.raises(InputError, match="'unit' puts all rows in one cluster"):
        cells_of(logs.assign(unit=7), cluster="unit")
    with pytest.warns(IVOPEWarning, match="only 5 clusters"):
        cells_of(logs.assign(unit=logs["unit"] % 5), cluster="unit")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table[:0], "empty"),
        (lambda table: pl.from_pandas(table[:0]), "empty"),
        (lambda table: {name: [] for name in table}, "empty"),
        (lambda table: table.assign(r=np.nan), "all 600 lack a value"),
        (lambda table: table.assign(z=None), "all 600 lack a value"),
        (lambda table: table.rename(columns={"done": "Done "}), "no column 'done'. Did you mean 'Done '"),
        (lambda table: table.rename(columns={"unit": "r"}), "2 columns named 'r'"),
        (lambda table: dict(table.items()) | {"r": np.zeros(5)}, "'r' has 5"),
        (lambda table: dict(table.items()) | {"s": np.zeros((600, 2))}, r"shape \(600, 2\)"),
        (lambda table: table.to_dict(), "is one dict"),
        (lambda table: "logs.csv", "reads no files"),
        (lambda table: table.to_numpy(), "not a ndarray"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"instrument": ["z", "a"], "episode": "s", "time": "t"}])
def test_an_unusable_table_is_explained(logs, cells_of, change, message, options):
    with pytest.raises(InputError, match=message):
        cells_of(change(logs.assign(t=logs.index, done=False)), missing="drop", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"missing": "keep"}, "'raise' or 'drop'"),
        ({"censored": True}, "'raise', 'drop' or 'keep'"),
        ({"instrument": []}, "names no column"),
        ({"action": np.zeros(3)}, "name of one column"),
        ({"cluster": True}, "name of one column"),
        ({"state": lag("s")}, "only be used inside instrument="),
        ({"state": None}, "need state="),
        ({"state": ["s", "z"]}, "one next-state column for each"),
        ({"time": "unit"}, "time= needs episode="),
        ({"episode": "unit", "next_state": None}, "episode= needs time="),
        ({"instrument": lag("z")}, "needs episode= and time="),
        ({"cluster_buckets": 50}, "needs cluster="),
        ({"cluster": "unit", "cluster_buckets": 1}, "2 or more"),
        ({"states": [0, 1, 1.0]}, "1 more than once"),
        ({"actions": 2}, "lists the labels in order"),
    ],
)
def test_wrong_options_are_explained(logs, cells_of, options, message):
    with pytest.raises(InputError, match=message):
        cells_of(logs, **options)


@pytest.mark.parametrize("column", ["s", "z", "a"])
@pytest.mark.parametrize("store", [np.asarray, lambda x: (x * 1e9).astype(int), lambda x: x.astype(str)])
def test_a_continuous_column_is_refused(logs, cells_of, column, store):
    with pytest.raises(InputError, match=f"'{column}' has 600 distinct values.*iv.fit_formula"):
        cells_of(logs.assign(**{column: store(logs["r"].to_numpy())}))


def test_a_long_continuous_column_is_refused_before_it_is_copied(cells_of):
    noise = np.random.default_rng(0).normal(size=3_000_000)
    table = dict.fromkeys(["s", "a", "s2", "done"], np.zeros(len(noise), np.int8)) | {"z": noise, "r": noise}
    tracemalloc.start()
    with pytest.raises(InputError, match="'z' has 50,000 distinct values in a sample"):
        cells_of(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < noise.nbytes * 1.5


def test_declared_or_counted_labels_are_not_continuous(logs, cells_of, monkeypatch):
    logs = logs.assign(s=logs.index, n=2)
    assert len(cells_of(logs, states=range(600)).states) == len(cells_of(logs, count="n").states) == 600
    monkeypatch.setattr(limits, "MOST_LABELS", 500)
    with pytest.raises(InputError, match="where the limit is 500"):
        cells_of(logs, states=range(600))
