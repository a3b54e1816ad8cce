"""Streams, lazy frames and cluster buckets."""

import sys
import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fitted_cells import cells_of_table

from ivope_jax import InputError, lag, summarize
from ivope_jax.data.rows.hashing import hash_labels
from ivope_jax.data.sources import lazy as lazy_reading
from ivope_jax.data.sources import streaming
from ivope_jax.data.tables.coding import encode, objects
from ivope_jax.runtime import progress

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "error::RuntimeWarning", "ignore:missing='drop' left out"
)


@pytest.fixture(params=["polars", "duckdb"])
def lazy(request, tmp_path):
    def scan(table):
        path = str(tmp_path / "logs.parquet")
        (pl.from_pandas(table) if isinstance(table, pd.DataFrame) else table).write_parquet(path)
        return pl.scan_parquet(path) if request.param == "polars" else duckdb.read_parquet(path)

    return scan


def chunked(table, step=100):
    return (table[start : start + step] for start in range(0, len(table), step))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cluster": "unit", "count": "n"},
        {"cluster": "word", "cluster_buckets": 500},
        {"reward": "patchy", "next_state": "patchy_next", "missing": "drop", "censored": "keep"},
        {"reward": "done", "instrument": ["word", "z"]},
        {"reward": "large"},
    ],
)
def test_lazy_frames_and_streams_agree_with_the_table(logs, cells_of, assert_same, lazy, options):
    table = logs.assign(
        n=logs.index % 3,
        word="w" + logs["unit"].astype(str),
        patchy=logs["r"].mask(logs.index % 7 == 0),
        patchy_next=logs["s2"].mask(logs.index % 5 == 0),
        large=(logs["r"] * 100).round() + 1e6,
    )
    expected = cells_of(table, **options)
    assert_same(cells_of(lazy(table), **options), expected)
    assert_same(cells_of(chunked(table), **options), expected)


def test_only_the_cells_leave_the_engine(logs, roles, cells_of, assert_same, lazy, monkeypatch):
    logs = pd.concat([logs] * 3, ignore_index=True)
    collected, open_table = [], lazy_reading.open_table
    monkeypatch.setattr(
        lazy_reading, "open_table", lambda frame: collected.append(len(frame)) or open_table(frame)
    )
    table = summarize(lazy(logs), **roles, cluster="unit")
    assert isinstance(table, pl.DataFrame | pa.Table)
    assert 0 < sum(collected) <= len(logs) / 3
    assert_same(cells_of_table(table), cells_of(logs, cluster="unit"))


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ([None, float("nan"), 1.0], "'r' lacks a value in 400 rows. "),
        ([1.0, float("inf"), 2.0], "reward inf"),
        (["1", "1,5", None], "such as '1,5'"),
    ],
)
def test_lazy_rewards_are_checked(logs, cells_of, lazy, reward, message):
    with pytest.raises(InputError, match=message):
        cells_of(lazy(pl.from_pandas(logs).with_columns(r=pl.Series(reward * 200))))


def test_other_mistakes_in_large_inputs(logs, cells_of, lazy):
    long = pd.concat([logs] * 3).assign(z=np.linspace(0, 1, 1800))
    for wrap in (lazy, lambda table: [table], chunked):
        with pytest.raises(InputError, match="'z' has 1,800 distinct values"):
            cells_of(wrap(long))
        with pytest.raises(InputError, match="no column 'dose'"):
            cells_of(wrap(logs), action="dose")
        with pytest.raises(InputError, match="empty"):
            cells_of(wrap(logs[:0]))


def test_episodes_only_cluster_large_inputs(panel, cells_of, episodes_of, assert_same, lazy):
    for wrap, more in ((lazy, {"cluster_buckets": 500}), (chunked, {})):
        for options in ({}, {"next_state": "s2", "instrument": lag("z")}):
            with pytest.raises(InputError, match="episode= cannot supply next states"):
                episodes_of(wrap(panel), **options, **more)
    assert_same(
        episodes_of(chunked(panel), next_state="s2"), cells_of(panel, cluster="unit"), "instrument_fixed"
    )


@pytest.mark.parametrize("options", [{}, {"next_state": "s2", "instrument": lag("z")}, {"cluster": False}])
def test_a_lazy_frame_with_times_is_read_as_its_table(panel, episodes_of, assert_same, lazy, options):
    cells = episodes_of(lazy(panel), **options)
    assert_same(cells, episodes_of(panel, **options))
    assert cells.history.has_earlier_rows


def test_chunks_may_differ_in_labels_and_types(logs, cells_of, assert_same, monkeypatch):
    monkeypatch.setattr(streaming, "_MERGE_AT_CHUNKS", 2)
    late = logs.sort_values(["s", "a", "unit"], ascending=False)
    kinds = [pl.from_pandas, pa.record_batch, lambda x: x.astype(float), lambda x: x.to_dict("list")] * 3
    chunks = [late[:0], *(kind(chunk) for kind, chunk in zip(kinds, chunked(late, 50), strict=True))]
    assert_same(cells_of(iter(chunks), cluster="unit"), cells_of(logs, cluster="unit"))
    with pytest.raises(InputError, match="In chunk 1 .*'1' here but 1 in chunk 0"):
        cells_of([logs, logs.astype({"a": str})])


def test_a_bad_chunk_is_named(logs, cells_of):
    logs.loc[230, "r"] = np.nan
    with pytest.raises(InputError, match=r"In chunk 2 .*'r' lacks a value in 1 row, first in row 30 "):
        cells_of(chunked(logs))
    with pytest.raises(InputError, match="In chunk 1 .*not a str"):
        cells_of([logs[:9], "more.csv"])


@pytest.mark.parametrize("where", ["terminal", "notebook", "file"])
def test_progress_is_shown_only_to_a_person(where, logs, cells_of, monkeypatch, capsys):
    bar = progress._bar()
    eager = {"delay": 0, "mininterval": 0, "miniters": 1}
    monkeypatch.setattr(progress, "_bar", lambda: lambda **options: bar(**options | eager))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: where == "terminal")
    if where == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    cells_of(chunked(logs))
    shown = capsys.readouterr().err
    assert shown == "" if where == "file" else "600 rows" in shown


def test_memory_does_not_grow_with_the_rows(logs, cells_of, monkeypatch):
    monkeypatch.setattr(streaming, "_MERGE_AT_CELLS", 2000)
    chunk = {name: np.tile(column, 20) for name, column in logs.items()}

    def peak(chunks):
        stream = (chunk | {"unit": np.arange(12_000) + 12_000 * number} for number in range(chunks))
        tracemalloc.start()
        cells = cells_of(stream, cluster="unit", cluster_buckets=50)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (cells.count.sum(), cells.num_clusters) == (12_000 * chunks, 50)
        return most

    assert peak(60) < 1.2 * peak(6)


def test_buckets_hold_whole_clusters(logs, cells_of):
    logs["r"] = logs["unit"]
    cells = cells_of(logs.assign(z=logs["unit"]), cluster="unit", cluster_buckets=100)
    assert pd.Series(cells.cluster).groupby(cells.level).nunique().eq(1).all()
    assert 30 <= cells.num_clusters < 40


def test_the_hash_never_changes():
    # The first output of SplitMix64 from the seeds 0 and 1234567.
    expected = [0xE220A8397B1DCDAF, 6457827717110365317]
    for ids in (
        np.array([0, 1234567]),
        np.array([0.0, 1234567.0]),
        objects([0, 1234567]),
        objects(["0", "1234567"]),
    ):
        assert hash_labels(encode(ids).compact()).tolist() == expected
    assert hash_labels(encode(np.array(["ann"]))).tolist() == [14987583056538925164]
