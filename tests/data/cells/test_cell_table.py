import io
import re
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fitted_cells import cells_of_logs, cells_of_table, levels, start_counts

from ivope_jax import InputError, IVOPEWarning, lag, summarize

FRAMES = {
    pd.DataFrame: lambda table: table,
    pl.DataFrame: pl.from_pandas,
    pa.Table: pa.table,
    dict: lambda table: {name: column.to_numpy() for name, column in table.items()},
}
LINKED = {"next_state": None, "episode": "unit", "time": "t"}
CASES = {
    "transitions": {},
    "clusters": {"cluster": "unit"},
    "buckets": {"cluster": "unit", "cluster_buckets": 400},
    "episodes": LINKED,
    "censored kept": LINKED | {"terminal": None, "censored": "keep"},
    "listed state": LINKED | {"state": ["s", "word"], "instrument": ["word", "s", "z"]},
    "one listed column": {"state": ["s"], "next_state": ["s2"]},
    "not crossed": {"instrument": ["z", "word"]},
    "state alone": {"instrument": "s"},
    "lags": LINKED | {"instrument": [lag("z"), "z"]},
    "lag alone": LINKED | {"instrument": lag("word")},
    "one step": {"next_state": None, "terminal": None},
    "bandit": {"state": None, "next_state": None, "instrument": "z"},
    "bandit episodes": LINKED | {"state": None, "instrument": "z", "terminal": None, "censored": "keep"},
    "declared": LINKED | {"states": [2, 9, 0, 1], "actions": [1, 0, 5]},
    "incomplete": {"reward": "patchy", "missing": "drop"},
    "fixed instrument": LINKED | {"instrument": "arm"},
    "fractional labels": {"action": "dose"},
}

# Written by release 0.1. Stored tables must open for ever, so never edit this.
STORED = """\
cluster,state,instrument,action,next_state,terminal,count,reward_mean,reward_variance,first_rows,\
incomplete_rows,state_position,reward_min,reward_max,crossed,instrument_fixed,cut_off,censored,cells_version
ann,mild,0,rest,severe,False,2,1.5,0.25,1,3,0,-1.0,4.0,True,no,False,keep,1
ann,severe,1,drug,,True,1,4.0,0.0,0,0,0,-1.0,4.0,True,no,False,keep,1
bob,mild,1,drug,,False,1,-1.0,0.0,1,0,0,-1.0,4.0,True,no,False,keep,1
ann,severe,0,rest,severe,False,0,1.5,0.0,0,0,1,-1.0,4.0,True,no,False,keep,1
ann,mild,0,rest,severe,False,0,1.5,0.0,0,0,2,-1.0,4.0,True,no,False,keep,1
"""


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize("case", CASES)
def test_a_cell_table_reads_back_as_the_logs_do(panel, roles, assert_same, kind, case):
    panel = panel.assign(
        word=np.where(panel.index % 2, "odd", "even"),
        patchy=panel["r"].mask(panel.index % 9 == 0),
        arm=panel["unit"] % 2,
        dose=panel["a"] / 2,
    )
    options = roles | CASES[case]
    table = summarize(FRAMES[kind](panel), **options)
    assert type(table) is kind
    assert_same(cells_of_table(table), cells_of_logs(panel, **options))


def test_a_stored_table_of_version_1_opens_whole():
    with pytest.warns(IVOPEWarning, match="only 2 clusters"):
        cells = cells_of_table(pd.read_csv(io.StringIO(STORED)))
    assert (cells.states, cells.actions, levels(cells)) == (("severe", "mild"), ("drug", "rest"), (0, 1))
    fields = ("cluster", "state", "level", "action", "next_state", "count", "mean", "ssd")
    assert np.stack([getattr(cells, name) for name in fields], axis=1).tolist() == [
        [0, 0, 1, 0, 2, 1, 4.0, 0],
        [0, 1, 0, 1, 0, 2, 1.5, 0.5],
        [1, 1, 1, 0, 3, 1, -1.0, 0],
    ]
    assert (start_counts(cells)[1].tolist(), start_counts(cells)[0].tolist()) == ([0, 2], [1, 3])
    assert (cells.crossed, cells.facts.instrument_fixed, cells.facts.reward_range) == (True, False, (-1, 4))
    assert cells.facts.left_out == {"missing values": 3}


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.Table])
def test_sites_merge_through_parquet_with_huge_labels_intact(panel, roles, assert_same, tmp_path, kind):
    panel["s"] += 2**60
    options = roles | LINKED | {"actions": [1, 0], "cluster_buckets": 200}
    for site in range(3):
        table = summarize(FRAMES[kind](panel[panel["unit"] % 3 == site]), **options)
        pq.write_table(pa.table(table), tmp_path / f"{site}.parquet")
    expected = cells_of_logs(panel, **options)
    for merged in (pl.scan_parquet(tmp_path / "*.parquet"), duckdb.read_parquet(f"{tmp_path}/*.parquet")):
        assert_same(cells_of_table(merged), expected)


def test_the_documented_sql_gives_the_same_cells(panel, cells_of, assert_same):
    page = (Path(__file__).parents[3] / "docs" / "formats.md").read_text()
    (sql,) = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    panel.loc[3, "s2"] = np.nan
    panel.loc[5, "a"] = panel.loc[9, "z"] = panel.loc[12, "r"] = np.nan
    names = {"unit": "patient", "t": "visit", "s": "stage", "z": "nudge", "a": "dose", "r": "relief"}
    connection = duckdb.connect()
    connection.register("logs", panel.rename(columns=names | {"s2": "next_stage"}))
    table = connection.sql(sql).df().rename(columns=str.upper)
    expected = cells_of(panel, episode="unit", time="t", censored="keep", missing="drop")
    assert_same(cells_of_table(table, censored="keep"), expected, "instrument_fixed", "left_out")


def test_censoring_can_be_decided_after_summarising(panel, roles, episodes_of, assert_same):
    cut = panel[panel["t"] < 3]
    table = summarize(cut, **roles | LINKED)
    with pytest.raises(InputError, match="censored='keep'"):
        cells_of_table(table)
    with pytest.warns(IVOPEWarning, match="stop at a fixed step"):
        assert_same(cells_of_table(table, censored="drop"), episodes_of(cut, censored="drop"))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"instrument": "z"}, "'crossed' holds False, True"),
        ({"cluster_buckets": 50}, "'cluster_buckets' holds 40, 50"),
        ({"cluster_buckets": None}, "'cluster_buckets'.*lacks"),
        ({"state": ["s"], "next_state": ["s2"]}, "either the column 'state' or 'state_1'"),
        ({"actions": [1, 0]}, "different lists of labels"),
        ({"next_state": None}, "'terminal' lacks a value"),
    ],
)
def test_tables_made_differently_do_not_merge(logs, roles, other, message):
    roles |= {"cluster": "unit", "cluster_buckets": 40, "actions": [0, 1]}
    with pytest.raises(InputError, match=message):
        cells_of_table(pd.concat([summarize(logs, **roles), summarize(logs, **roles | other)]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(cells_version=4), "cells_version 4.*Upgrade"),
        (lambda table: table.drop(columns="cells_version"), "not a cell table"),
        (lambda table: table.drop(columns="crossed"), "no column 'crossed'"),
        (lambda table: table.assign(crossed="False"), "booleans or 0/1"),
        (lambda table: table.rename(columns={"cluster": "clusters"}), "Rename it 'cluster'"),
        (lambda table: table.assign(reward_variance=-1.0), "never negative"),
        (lambda table: table.assign(reward_mean=np.nan), "'reward_mean'.*finite"),
        (lambda table: table.assign(count=0.5), "whole number"),
        (lambda table: table[:0], "empty"),
    ],
)
def test_a_damaged_table_is_refused(logs, roles, change, message):
    with pytest.raises(InputError, match=message):
        cells_of_table(change(summarize(logs, **roles, cluster="unit")))


def test_columns_of_the_users_own_are_ignored(logs, roles, cells_of, assert_same):
    assert_same(cells_of_table(summarize(logs, **roles).assign(site="north")), cells_of(logs))
