import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ivope_jax import InputError, split


def test_the_parts_share_no_unit_and_lose_no_row(logs):
    first, second = split(logs, by="unit", fraction=0.7, seed=3)
    assert (first["unit"].nunique(), second["unit"].nunique()) == (28, 12)
    pd.testing.assert_frame_equal(pd.concat([first, second]).sort_index(), logs)
    assert set(split(logs, by="unit", fraction=0.7, seed=4)[0]["unit"]) != set(first["unit"])


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pl.from_pandas,
        pa.table,
        lambda table: table.to_dict("list"),
        lambda table: dict(table.items()),
        lambda table: {name: jnp.asarray(column.to_numpy()) for name, column in table.items()},
    ],
)
def test_the_draw_ignores_row_order_and_frame_type(logs, convert):
    shuffled = convert(logs.sample(frac=1, random_state=0))
    for part, expected in zip(split(shuffled, by="unit"), split(logs, by="unit"), strict=True):
        assert type(part) is type(shuffled)
        assert sorted(np.asarray(part["unit"])) == sorted(expected["unit"])
        assert np.sum(np.asarray(part["r"])) == pytest.approx(expected["r"].sum(), rel=1e-4)


def test_independent_rows_split_singly(logs):
    assert [len(part) for part in split(logs, by=None, fraction=0.25)] == [150, 450]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fraction": 1}, "strictly between"),
        ({"fraction": 0.001}, "one part empty"),
        ({"seed": None}, "whole number"),
        ({"by": "patient"}, "no column 'patient'"),
        ({"by": "patchy"}, "lacks a value in 1 row, first in row 4"),
    ],
)
def test_mistakes(logs, options, message):
    with pytest.raises(InputError, match=message):
        split(logs.assign(patchy=logs["unit"].mask(logs.index == 4)), **{"by": "unit"} | options)
