"""Logs that come by the day, by the site or in chunks give the cells of the whole, or a message."""

import io
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fitted_cells import cells_of_table, start_counts

from ivope_jax import InputError, IVOPEWarning, lag, summarize

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

BANDIT = {"action": "a", "instrument": "z", "reward": "r"}
LINKED = {"next_state": None, "episode": "unit", "time": "t"}
# Three labels of each type. The first two are one day's, the last two another's.
TYPED = {
    "floats": pa.array([0.0, 1.0, 1.5]),
    "singles": pa.array([0.0, 1.0, 1.2], pa.float32()),
    "decimals": pa.array([Decimal("0.00"), Decimal("1.00"), Decimal("1.25")]),
    "unsigned": pa.array([0, 1, 2**63 + 5], pa.uint64()),
    "lists": pa.array([[0.0, 1.0], [1.0, 1.0], [1.0, 1.5]]),
    "dates": pa.array([date(2024, 1, day) for day in (1, 2, 3)]),
    "zoned": pa.array(
        [datetime(2024, 11, 3, hour, tzinfo=UTC) for hour in (4, 5, 6)],
        pa.timestamp("us", "America/New_York"),
    ),
}


@pytest.mark.parametrize(
    ("name", "role", "options"),
    [
        ("s", "state", {}),
        ("s2", "next state", {}),
        ("a", "action", {}),
        ("z", "instrument", {"instrument": ["a", "z"]}),
        ("unit", "cluster", {"cluster": "unit"}),
    ],
)
def test_a_column_that_turns_to_text_in_a_stream_is_refused(logs, cells_of, assert_same, name, role, options):
    texts = ["s", "s2"] if name in ("s", "s2") else [name]
    logs[texts] = "0" + logs[texts].astype(str)
    logs.loc[550, [name, "done"]] = "9A", False
    text = logs.to_csv(index=False)
    with pytest.raises(InputError, match=rf"In chunk 2 .*'{name}' \(the {role}\).*chunk 0.*dtype="):
        cells_of(pd.read_csv(io.StringIO(text), chunksize=200), **options)
    chunks = pd.read_csv(io.StringIO(text), chunksize=200, dtype=dict.fromkeys(texts, str))
    assert_same(cells_of(chunks, **options), cells_of(logs, **options))


def test_a_code_read_as_a_number_in_one_piece_is_refused(logs):
    pieces = [logs, logs.assign(a="0" + logs["a"].astype(str))]
    with pytest.raises(InputError, match="both 0 and '00'"):
        cells_of_table(pd.concat([summarize(piece, **BANDIT) for piece in pieces]))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.LazyFrame, lambda day: [day]])
def test_only_the_whole_needs_rows_enough_for_its_labels(cells_of, assert_same, kind):
    rng = np.random.default_rng(0)
    days = [{"z": np.arange(250) % 200, "a": rng.integers(2, size=250), "r": rng.random(250)} for _ in "ab"]
    tables = [pa.table(summarize(kind(day), **BANDIT)) for day in days]
    expected = cells_of(days, **BANDIT, state=None, next_state=None, terminal=None)
    assert_same(cells_of_table(pa.concat_tables(tables)), expected)
    with pytest.raises(InputError, match="200 distinct values in 250 rows"):
        cells_of_table(tables[0])


@pytest.mark.parametrize(
    "kind",
    [pa.table, pl.DataFrame, pl.LazyFrame, duckdb.from_arrow, lambda day: [day], pa.Table.to_pandas],
    ids=["arrow", "polars", "lazy", "duckdb", "stream", "pandas"],
)
@pytest.mark.parametrize("labels", TYPED)
def test_types_follow_the_input_and_not_its_values(cells_of, assert_same, kind, labels):
    roles = {"state": "x", "next_state": "x", "action": "x", "instrument": "y", "reward": "r"}
    parts = [TYPED[labels][:2], TYPED[labels][1:]]
    days = [pa.table({"x": part, "y": part, "r": [0.0, 1.0]}) for part in parts]
    tables = [summarize(kind(day), **roles) for day in days]
    expected = cells_of(pa.concat_tables(days), **roles, terminal=None)
    assert len(expected.actions) == 3
    if isinstance(tables[0], pd.DataFrame):
        if labels != "decimals":  # pandas holds them as objects, which have no type to follow.
            assert tables[0].dtypes.equals(tables[1].dtypes)
        merged = pd.concat(tables)
    else:
        merged = pl.concat(tables) if isinstance(tables[0], pl.DataFrame) else pa.concat_tables(tables)
    assert_same(cells_of_table(merged), expected)


def test_a_lag_that_no_row_has_keeps_its_type(panel, roles):
    options = roles | LINKED | {"instrument": [lag("z"), "z"], "censored": "keep"}
    first, whole = (summarize(pa.table(part), **options) for part in (panel[panel["t"] == 0], panel))
    assert first.schema == whole.schema


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table])
def test_declared_labels_outgrow_the_inputs_type(logs, kind):
    table = summarize(kind(logs), **BANDIT, actions=[0, 0.5, 1])
    assert cells_of_table(table).actions == (0, 0.5, 1)


def test_a_null_label_in_a_cell_table_gets_advice_that_can_be_followed(logs, roles):
    table = summarize(logs, **roles)
    table.loc[3, "action"] = None
    with pytest.raises(
        InputError, match="'action' lacks a value.*or filter those rows out of the cell table"
    ):
        cells_of_table(table)


def test_episodes_split_between_pieces_draw_a_warning(panel, roles):
    def merged(**options):
        pieces = (panel[panel["t"] < 2], panel[panel["t"] >= 2])
        return pd.concat([summarize(piece, **roles, episode="unit", time="t", **options) for piece in pieces])

    with pytest.warns(IVOPEWarning, match="begin more than once.*FIRST_STATES"):
        cells_of_table(merged())
    panel["pair"] = panel["unit"] // 2
    assert start_counts(cells_of_table(summarize(panel, **roles | LINKED, cluster="pair")))[1].sum() == 60
    assert cells_of_table(merged().drop(columns="cluster_is_episode")).facts.warnings == ()


def test_a_fixed_instrument_is_found_however_the_logs_come(panel, roles, cells_of):
    panel["z"] = panel["unit"] % 2
    by_step = [part for _, part in panel.groupby("t")]
    for data in (panel, pl.from_pandas(panel).lazy(), [panel], by_step):
        assert cells_of(data, episode="unit").facts.instrument_fixed is True
        assert cells_of_table(summarize(data, **roles, episode="unit")).facts.instrument_fixed is True
    assert cells_of([panel], episode="unit", cluster_buckets=500).facts.instrument_fixed is True
    by_step[1] = by_step[1].assign(z=1)
    assert cells_of(by_step, episode="unit").facts.instrument_fixed is False
