"""However labels are stored, the cells are the same, or the message names the cause."""

import copy
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fitted_cells import cells_of_table, levels, start_counts

from ivope_jax import InputError, IVOPEWarning, summarize
from ivope_jax.data.policies.allowed import allowed_table
from ivope_jax.data.policies.policies import policy_tables
from ivope_jax.data.policies.start import start_distribution

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

DAYS = [datetime(2024, 1, day) for day in (1, 2, 3)]
BANDS = list(pd.interval_range(0, 3))
WORDS = ["high", "low", "mid"]

# Three labels in order, and how to store a list of them in which None is a blank.
STORAGE = {
    "list of text": (WORDS, list),
    "object text": (WORDS, lambda x: pd.Series(x, dtype=object)),
    "numpy text": (WORDS, lambda x: np.array([v or " " for v in x])),
    "list with nan": (WORDS, lambda x: [v or float("nan") for v in x]),
    "pandas string": (WORDS, lambda x: pd.Series(x, dtype="string")),
    "pandas categorical": (WORDS, lambda x: pd.Categorical(x, categories=["unused", *WORDS[::-1]])),
    "polars text": (WORDS, pl.Series),
    "polars enum": (WORDS, lambda x: pl.Series(x, dtype=pl.Enum(["unused", *WORDS]))),
    "arrow text": (WORDS, pa.array),
    "arrow views": (WORDS, lambda x: pa.array(x, pa.string_view())),
    "arrow from polars": (WORDS, lambda x: pa.chunked_array(pl.Series(x, dtype=pl.Categorical))),
    "arrow dictionary": ([5, 6, 7], lambda x: pa.array(x).dictionary_encode()),
    "pandas arrow dictionary": (
        WORDS,
        lambda x: pd.arrays.ArrowExtensionArray(pa.array(x).dictionary_encode()),
    ),
    "negative": ([-7, -1, 4], lambda x: pd.Series(x, dtype="Int64")),
    "huge nullable": ([2**62, 2**62 + 1, 2**62 + 2], lambda x: pd.Series(x, dtype="Int64")),
    "huge polars": ([-(2**63), 2**62 + 1, 2**63 - 1], pl.Series),
    "huge arrow": ([2**62, 2**62 + 1, 2**62 + 2], pa.array),
    "huge unsigned": ([1, 2**64 - 2, 2**64 - 1], lambda x: pd.Series(x, dtype="UInt64")),
    "small unsigned": ([0, 1, 2], lambda x: pl.Series(x, dtype=pl.UInt64)),
    "beyond 64 bits": ([10**30, 10**30 + 1, 10**30 + 2], list),
    "int8": (
        [-128, 0, 127],
        lambda x: np.ma.masked_array([v or 0 for v in x], [v is None for v in x], np.int8),
    ),
    "whole floats": ([1, 2, 30], lambda x: np.array(x, float)),
    "single precision": ([0.1, 0.2, 1], lambda x: np.array(x, np.float32)),
    "decimals": ([1, 2.5, 3], lambda x: pa.array([v and Decimal(str(v)) for v in x])),
    "intervals": (BANDS, lambda x: pd.cut([np.nan if v is None else v.mid for v in x], range(5))),
    "timestamps": (DAYS, lambda x: pd.Series(x, dtype="datetime64[ns]")),
    "polars timestamps": (DAYS, pl.Series),
    "zoned timestamps": ([day.replace(tzinfo=UTC) for day in DAYS], pd.Series),
    "arrow dates": ([day.date() for day in DAYS], pa.array),
    "polars dates": ([day.date() for day in DAYS], pl.Series),
    "tuples": ([(0, "a"), (0, "b"), (1, "a")], pd.Series),
    "polars lists": ([(0, 1), (0, 2), (1, 0)], pl.Series),
    "mixed types": ([3, "a", (1, 2)], list),
}


@pytest.mark.parametrize("storage", STORAGE)
def test_any_storage_gives_the_same_cells(logs, cells_of, assert_same, storage):
    labels, store = STORAGE[storage]
    stored = dict(logs.items()) | {
        "s": store([labels[s] for s in logs["s"]]),
        "s2": store([None if done else labels[s] for s, done in zip(logs["s2"], logs["done"], strict=True)]),
        "a": store([labels[a] for a in logs["a"]]),
        "z": store([labels[z + 1] for z in logs["z"]]),
    }
    cells = cells_of(stored)
    assert_same(cells, cells_of(logs), "states", "actions", "levels")
    assert (cells.states, cells.actions, levels(cells)) == (
        tuple(labels),
        tuple(labels[:2]),
        tuple(labels[1:]),
    )
    assert list(map(type, cells.states)) == list(map(type, labels))
    with pytest.raises(InputError, match=f"'s2' lacks a value in {logs['done'].sum()} rows"):
        cells_of(stored, action="s2")


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.table,
        pa.record_batch,
        lambda table: table.convert_dtypes(),
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.astype(object),
        lambda table: table.astype("category"),
        lambda table: table.to_records(),
        lambda table: table.to_dict("list"),
        lambda table: {name: column.to_numpy()[:, None] for name, column in table.items()},
        lambda table: {name: x.to_numpy().astype(x.dtype.newbyteorder()) for name, x in table.items()},
        lambda table: table.set_axis(np.zeros(len(table), int)),
    ],
)
def test_any_table_gives_the_same_cells(logs, cells_of, assert_same, convert):
    assert_same(cells_of(convert(logs), cluster="unit"), cells_of(logs, cluster="unit"))


def test_awkward_column_names_and_the_callers_data_are_left_alone(logs, cells_of, assert_same):
    names = {"s": "count", "a": "weight", "z": "reward", "r": 0, "s2": "state", "done": "mean"}
    table = {names.get(name, name): column.to_numpy(copy=True) for name, column in logs.items()}
    before = copy.deepcopy(table)
    roles = {"state": "count", "action": "weight", "instrument": ["reward", "count"], "reward": 0}
    for data in (table, pd.DataFrame(table, copy=False)):
        assert_same(cells_of(data, **roles, next_state="state", terminal="mean"), cells_of(logs))
    np.testing.assert_equal(table, before)


def test_next_states_match_states_by_value(logs, cells_of, assert_same):
    logs[["s", "s2"]] %= 2
    cells = cells_of(logs.assign(s=logs["s"] == 1, s2=logs["s2"].mask(logs["done"])))
    assert_same(cells, cells_of(logs))
    assert cells.states[1] is True


@pytest.mark.parametrize(
    ("state", "next_state"),
    [
        (int, str),
        (int, lambda s: f"{s}.0"),
        (bool, lambda s: str(bool(s))),
        (lambda s: date(2024, 1, s + 1), DAYS.__getitem__),
    ],
)
def test_one_value_in_two_types_is_an_error(logs, cells_of, state, next_state):
    with pytest.raises(InputError, match="two types"):
        cells_of(logs.assign(s=logs["s"].map(state), s2=logs["s2"].map(next_state)))


@pytest.mark.parametrize(("dtype", "base"), [(np.float64, 2**60), (np.float32, 2**24), (object, 2.0**60)])
def test_integers_rounded_by_floats_are_refused(logs, cells_of, dtype, base):
    with pytest.raises(InputError, match="Column 'unit'.*too large"):
        cells_of(logs.assign(unit=(logs["unit"] + base).astype(dtype)), cluster="unit")


@pytest.mark.parametrize("column", ["s2", "a", "z", "unit"])
@pytest.mark.parametrize("typo", ["X1", "x1 ", "\xa0x1", "x\u200b1", "ｘ1", "x1.0"])
def test_near_duplicates_warn_and_show_both(logs, cells_of, column, typo):
    for name in ("s", "s2", "a", "z", "unit"):
        logs[name] = "x" + logs[name].astype(str)
    logs.loc[logs["done"].idxmin(), column] = typo
    with pytest.warns(IVOPEWarning, match="only in case, spaces") as caught:
        cells = cells_of(logs, cluster="unit")
    assert repr(typo) in cells.facts.warnings[0] and "'x1'" in cells.facts.warnings[0]
    assert [str(warning.message) for warning in caught] == list(cells.facts.warnings)


def test_a_next_state_is_a_state_unless_the_row_is_terminal(logs, cells_of):
    logs["s2"] = np.where(logs["done"], -1, logs["s2"] + 1)
    cells = cells_of(logs)
    assert cells.states == (0, 1, 2, 3)
    assert start_counts(cells)[0][3] == 0
    assert cells.count[cells.next_state == 4].sum() == logs["done"].sum()


def test_listed_states_are_tuples_and_a_partial_next_state_is_censored(logs, cells_of, assert_same):
    split = logs.assign(row=logs["s"] // 2, col=logs["s"] % 2, row2=logs["s2"] // 2, col2=logs["s2"] % 2)
    split["col2"] = split["col2"].mask(logs.index < 9)
    roles = {"state": ["row", "col"], "next_state": ["row2", "col2"], "censored": "keep"}
    cells = cells_of(split, **roles, instrument=["z", "col", "row"])
    assert cells.states == ((0, 0), (0, 1), (1, 0))
    assert_same(cells, cells_of(logs.assign(s2=logs["s2"].mask(logs.index < 9)), censored="keep"), "states")
    partly = cells_of(split, **roles, instrument=["row", "z"])
    assert not partly.crossed and levels(partly) == ((0, 0), (0, 1), (1, 0), (1, 1))


def test_a_redundant_instrument_column_adds_no_levels(logs, cells_of, assert_same):
    cells = cells_of(logs.assign(copy=logs["z"] * 5), instrument=["s", "z", "copy", "z"])
    assert levels(cells) == ((0, 0), (1, 5))
    assert_same(cells, cells_of(logs), "levels")


def test_declared_labels_set_the_order(logs, cells_of, assert_same):
    cells = cells_of(logs, states=np.array([2.0, 0, 1, 7]), actions=range(3))
    assert (cells.states, cells.actions) == ((2, 0, 1, 7), (0, 1, 2))
    moved = logs.assign(s=(logs["s"] + 1) % 3, s2=(logs["s2"] + 1) % 3)
    assert_same(cells, cells_of(moved, states=range(4), actions=range(3)), "states")
    with pytest.raises(InputError, match="hold 2, which states= does not list"):
        cells_of(logs, states=[0, 1])


@pytest.mark.parametrize("storage", STORAGE)
def test_any_label_survives_a_cell_table(logs, roles, cells_of, assert_same, storage):
    labels, store = STORAGE[storage]
    stored = dict(logs.items()) | {
        name: store([labels[code] for code in logs[name]]) for name in ("s", "s2", "a")
    }
    if isinstance(stored["s"], pl.Series):
        stored = pl.DataFrame(
            {name: x.to_numpy() if isinstance(x, pd.Series) else x for name, x in stored.items()}
        )
    elif isinstance(stored["s"], pa.Array | pa.ChunkedArray):
        stored = pa.table(stored)
    elif not isinstance(stored["s"], list | np.ndarray):
        stored = pd.DataFrame(stored)
    assert_same(cells_of_table(summarize(stored, **roles)), cells_of(stored))


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([0.1, 0.2], dtype="float32"),
        pd.Series([Decimal("0.1"), Decimal("0.2")]),
        pd.Series(pd.to_timedelta([1, 2], "D").as_unit("ns")),
        pd.Series(pd.date_range("2024-11-03 05:30", periods=2, freq="h", tz="UTC").tz_convert("US/Eastern")),
    ],
)
def test_a_label_taken_from_the_table_is_found(cells_of, column):
    table = pd.DataFrame({"s": column, "a": column, "z": 0, "r": 1.0})
    cells = cells_of(table, next_state=None, terminal=None)
    counts = {"logged_states": start_counts(cells)[0], "first_states": None}
    for low, high in (column.array, column.to_numpy(), column.tolist()):
        assert start_distribution(high, cells.states, discount=0.9, **counts).tolist() == [0, 1]
        _, tables = policy_tables({"swap": {low: high, high: low}}, cells.states, cells.actions, None)
        assert tables.tolist() == [[[0, 1], [1, 0]]]
        assert allowed_table({high: [low]}, cells.states, cells.actions).tolist() == [[1, 1], [1, 0]]
