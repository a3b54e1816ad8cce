"""Logs as people keep them give the same answer, or a message that names the cause."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("error::ivope_jax.IVOPEWarning")


def as_dict(logs):
    return {name: logs[name].to_numpy() for name in logs}


def halves(logs, convert):
    return (convert(part) for part in (logs[:255], logs[255:]))


FORMS = {
    "polars": (pl.from_pandas, pl.DataFrame),
    "arrow": (pa.table, pa.Table),
    "arrays": (as_dict, dict),
    "lists": (lambda logs: logs.to_dict("list"), dict),
    "lazy": (lambda logs: pl.from_pandas(logs).lazy(), pl.DataFrame),
    "duckdb": (duckdb.from_df, pa.Table),
    "chunks": (lambda logs: halves(logs, pd.DataFrame), pd.DataFrame),
    "polars chunks": (lambda logs: halves(logs, pl.from_pandas), pl.DataFrame),
    "dict chunks": (lambda logs: halves(logs, as_dict), dict),
    "shuffled": (lambda logs: logs.sample(frac=1, random_state=0).set_axis([7] * 600), pd.DataFrame),
    "nullable": (lambda logs: logs.convert_dtypes(), pd.DataFrame),
    "arrow types": (lambda logs: logs.convert_dtypes(dtype_backend="pyarrow"), pd.DataFrame),
    "int8": (lambda logs: logs.astype({"stock": "int8", "price": object}), pd.DataFrame),
    "unused level": (
        lambda logs: logs.astype({"region": pd.CategoricalDtype(["west", "south", "north", "east"])}),
        pd.DataFrame,
    ),
    "huge labels": (lambda logs: logs.assign(region=2**60 + logs.shop % 3), pd.DataFrame),
    "intervals": (lambda logs: logs.assign(region=pd.cut(logs.shop % 3, 3)), pd.DataFrame),
    "dates": (lambda logs: logs.assign(week=pd.to_datetime(7 * logs.week, unit="D")), pd.DataFrame),
    "empty rows": (lambda logs: logs.reindex(range(-2, 603)), pd.DataFrame),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_table_changes_nothing(shops, form):
    convert, shown = FORMS[form]

    def rule(rows):
        assert type(rows) is shown
        return 1 + 0.1 * np.asarray(rows["stock"])

    found = shops.numbers(shops.fit(convert(shops.logs)), {"flat": 2, "rule": rule})
    np.testing.assert_allclose(found, shops.expected, rtol=1e-9)


@pytest.mark.parametrize("labels", [[True, False], [1.5, -2.0], pd.to_datetime(["2020-01-01", "2021-01-01"])])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_policies_see_the_users_labels(shops, labels, convert):
    logs = shops.logs.assign(kind=np.asarray(labels)[shops.logs.shop % 2], odd=shops.logs.shop % 2 == 1)
    state = "stock + I(stock**2) + I(stock**3) + "
    found = shops.numbers(
        shops.fit(convert(logs), state + "C(kind)"), {"p": lambda x: x["kind"] == labels[1]}
    )
    expected = shops.numbers(shops.fit(logs, state + "odd"), {"p": lambda rows: 1 - ~rows["odd"]})
    np.testing.assert_allclose(found, expected, rtol=1e-8)


@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
def test_counts_equal_repeated_rows_in_the_knots_too(shops):
    logs = shops.logs.assign(count=(shops.logs.stock > 10) * 2 + (shops.logs.week > 0))
    options = {"next_state": {"stock": "later"}, "episode": None, "time": None}
    options["state"] = "bs(stock, df=4, extrapolation='clip')"
    counted, repeated = shops.fit(logs, count="count", **options), logs.loc[logs.index.repeat(logs["count"])]
    assert counted.num_rows == len(repeated)
    # A shift of round-off size keeps the repeated rows from being pooled again.
    repeated = repeated.assign(tax=repeated.tax + 1e-14 * np.arange(len(repeated)))
    # Copies of a row are taken for independent rows that agree, so their shared noise counts as a misfit.
    with pytest.warns(iv.IVOPEWarning, match="features are too few"):
        found, expected = (
            shops.numbers(x, start=iv.LOGGED_STATES) for x in (counted, shops.fit(repeated, **options))
        )
    np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_a_row_with_a_missing_value_still_says_where_the_last_one_led(shops):
    holed = shops.logs.assign(tax=shops.logs.tax.where(shops.logs.index != 15))
    with pytest.raises(iv.InputError, match="'tax' lacks a value in 1 row, first in row 15"):
        shops.fit(holed)
    fit = shops.fit(holed, missing="drop")
    clean = shops.fit(shops.logs.drop(index=15), next_state={"stock": "later"})
    np.testing.assert_allclose(shops.numbers(fit), shops.numbers(clean), rtol=1e-9)
    assert "1 missing values" in str(fit)


def test_censoring(shops):
    logs = shops.logs
    with pytest.raises(iv.InputError, match="censored in 1 row.*gap in column 'week'"):
        shops.fit(logs.drop(index=15))
    with pytest.raises(iv.InputError, match="censored in 1 row"):
        shops.fit(logs.assign(later=logs.later.where(logs.index != 3)), next_state={"stock": "later"})
    with pytest.warns(iv.IVOPEWarning, match=r"left out 60 rows \(10.0%\)"):
        dropped = shops.fit(terminal=None, censored="drop")
    clean = shops.fit(logs[~logs.done], terminal=None, next_state={"stock": "later"})
    found, expected = shops.numbers(dropped, start=iv.LOGGED_STATES), shops.numbers(clean, start=logs)
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-9)
    np.testing.assert_allclose(shops.numbers(dropped, start=logs), expected, rtol=1e-9)
    with pytest.warns(iv.IVOPEWarning, match="stop at a fixed step"):
        shops.fit(logs.assign(done=logs.done & (logs.shop > 4)), censored="drop")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x[:0], "empty"),
        (lambda x: x.assign(region=x.region.where(x.index != 4, " ")), "'region' lacks a value"),
        (lambda x: x.assign(stock=x.stock.astype(object).where(x.index != 4, "")), "'stock' lacks a value"),
        (lambda x: x.assign(profit=x.profit.where(x.index != 4, np.inf)), "cannot be infinite"),
        (lambda x: x.assign(tax=x.tax.where(x.index != 4, np.inf)), "tax is NaN, infinite"),
        (lambda x: x.assign(profit="1,5"), "must hold numbers"),
        (lambda x: x.assign(tax=x.tax.map("{:.1f}%".format)), r"holds text.*write C\(tax\)"),
        (lambda x: x.assign(done=x.done.astype(str)), "must hold booleans"),
        (lambda x: x.assign(week=x.week // 2), "more than one row at time"),
        (lambda x: x.assign(done=x.week > 7), "after its terminal row"),
        (lambda x: x[x.shop == 0], "one cluster"),
        (lambda x: "shops.csv", "reads no files"),
    ],
)
def test_faulty_logs(shops, spoil, message):
    with pytest.raises(iv.InputError, match=message):
        shops.fit(spoil(shops.logs))


def test_doubtful_logs(shops):
    logs = shops.logs
    with pytest.warns(iv.IVOPEWarning, match="'East' and 'east'"):
        shops.fit(logs.assign(region=logs.region.where(logs.shop != 0, "East")))
    with pytest.warns(iv.IVOPEWarning, match="only 8 clusters"):
        shops.fit(cluster_buckets=8)


def test_an_instrument_that_changes_only_in_dropped_rows_is_fixed(shops):
    logs = shops.logs.assign(tax=shops.logs.shop + shops.logs.done)
    with pytest.warns(iv.IVOPEWarning, match="left out 60 rows"):
        assert shops.fit(logs, terminal=None, censored="drop").diagnostics().instrument_fixed
