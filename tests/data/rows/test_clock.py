"""Times as people keep them link the rows as steps 0, 1, 2 do, or draw a message."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ivope_jax as iv
from ivope_jax import InputError, IVOPEWarning

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "error::RuntimeWarning", "ignore:censored='keep' relies"
)

WAVES = ["screening", "baseline", "month 6", "month 12", "exit"]


def periods(freq, start="2020-11-30"):
    return pd.period_range(start, periods=5, freq=freq)


def ordered(labels):
    return pd.Categorical(labels, categories=labels, ordered=True)


def at(panel, times):
    """The panel, shuffled, with step t at `times[t]`."""
    column = pd.Series(times).take(panel["t"]).array
    return panel.assign(t=column).sample(frac=1, random_state=0)


@pytest.fixture
def assert_links(panel, cells_of, assert_same):
    """Compare with the panel's stated next states, less those that lie across the `skipped` step."""

    def compare(cells, skipped=None):
        kept = panel[panel["t"] != skipped]
        if skipped is not None:
            kept = kept.assign(s2=kept["s2"].mask(kept["t"] == skipped - 1))
        expected = cells_of(kept, cluster="unit", censored="keep")
        assert_same(cells, expected, "followed", "first_states", "instrument_fixed", "warnings")

    return compare


TIMES = {
    **{freq: periods(freq) for freq in ("2W", "3M", "6h", "2Q", "5Y")},
    "months": ["2020-11", "2020-12", "2021-01", "2021-02", "2021-03"],
    "unpadded months": ["2020m9", "2020m10", "2020m11", "2020m12", "2021m1"],
    "quarters": ["2020Q3", "2020Q4", "2021Q1", "2021Q2", "2021Q3"],
    "dashed quarters": ["2020-Q3", "2020-Q4", "2021-Q1", "2021-Q2", "2021-Q3"],
    "a year of 53 weeks": ["2020-W51", "2020-W52", "2020-W53", "2021-W01", "2021-W02"],
    "a year of 52 weeks": ["2021-W51", "2021-W52", "2022-W01", "2022-W02", "2022-W03"],
    "waves": ordered(WAVES),
    "censuses": ordered([1980, 1990, 2000, 2010, 2020]),
    "a school year": ordered([11, 12, 1, 2, 3]),
    "half-years": ordered(["2020-01", "2020-07", "2021-01", "2021-07", "2022-01"]),
    "large steps": np.arange(202011, 202016),
    "yyyymm": [202011, 202012, 202101, 202102, 202103],
    "yyyymm by quarter": [202006, 202009, 202012, 202103, 202106],
    "yyyyq": [20203, 20204, 20211, 20212, 20213],
    "yyyyww": [202151, 202152, 202201, 202202, 202203],
    "yyyyww with 53": [202052, 202053, 202101, 202102, 202103],
    "yyyymmdd": [20200228, 20200229, 20200301, 20200302, 20200303],
    "yyyymmdd by month": [20200101, 20200201, 20200301, 20200401, 20200501],
    "yyyymmdd at work": [20240229, 20240301, 20240304, 20240305, 20240306],
    "fives": [5, 10, 15, 20, 25],
    "months by three": ["2020-01", "2020-04", "2020-07", "2020-10", "2021-01"],
    **{
        f"dates {freq}": pd.date_range("2024-01-04", periods=5, freq=freq)
        for freq in ("D", "2D", "W", "MS", "ME", "BME", "QS", "YE", "B", "15min")
    },
    "days across a clock change": pd.date_range("2024-03-30", periods=5, tz="Europe/London"),
    "working days in Tokyo": pd.date_range("2024-01-04", periods=5, freq="B", tz="Asia/Tokyo"),
    "durations": pd.to_timedelta(range(0, 50, 10), "min"),
}


@pytest.mark.parametrize("times", TIMES)
def test_times_link_as_steps_do_and_show_a_gap(panel, episodes_of, assert_links, times):
    assert_links(episodes_of(at(panel, TIMES[times])))
    assert_links(episodes_of(at(panel[panel["t"] != 2], TIMES[times]), censored="keep"), skipped=2)


@pytest.mark.parametrize(
    "convert",
    [
        pa.table,
        lambda table: pl.from_pandas(table).cast({"t": pl.String}).cast({"t": pl.Enum(WAVES)}),
        lambda table: pa.table(table).to_pandas(types_mapper=pd.ArrowDtype),
        lambda table: {name: column.array for name, column in table.items()},
    ],
)
def test_every_library_declares_an_order(panel, episodes_of, assert_links, convert):
    table = convert(at(panel[panel["t"] != 2], ordered(WAVES)))
    assert_links(episodes_of(table, censored="keep"), skipped=2)


@pytest.mark.parametrize("times", [range(5), TIMES["months"]])
def test_inferred_categories_do_not_hide_a_gap(panel, episodes_of, assert_links, times):
    table = at(panel[panel["t"] != 2], times)
    table["t"] = pd.Categorical(table["t"], ordered=True)
    assert_links(episodes_of(table, censored="keep"), skipped=2)


def test_long_periods_may_be_staggered_or_overlap(panel, episodes_of, assert_links):
    for weeks in (2 * panel["t"] + panel["unit"] % 2, panel["t"]):
        dates = pd.Timestamp("2020-11-30") + pd.to_timedelta(7 * weeks, unit="D")
        assert_links(episodes_of(panel.assign(t=dates.dt.to_period("2W"))))


def calendars():
    """Sixty times each, of which every unit logs a stretch."""
    days, rng = pd.date_range("2024-02-01", periods=200), np.random.default_rng(0)
    return {
        "Sunday to Thursday": days[~days.weekday.isin([4, 5])][:60],
        "three times a week": days[days.weekday.isin([0, 2, 4])][:60],
        "three times a day": days[:20].repeat(3) + pd.to_timedelta([8, 13, 19] * 20, "h"),
        "a nightly job that runs late": days[:60] + pd.to_timedelta(rng.uniform(-1, 1, 60), "h"),
        "any hour of each day": days[:60] + pd.to_timedelta(rng.uniform(0, 24, 60), "h"),
        "month ends": pd.date_range("2020-01-31", periods=60, freq="ME"),
        "zoned working days": pd.bdate_range("2024-03-01", periods=60, tz="Europe/London"),
    }


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("calendar", calendars())
def test_a_schedule_with_many_rows_missing_links_as_its_steps_do(
    logs, episodes_of, assert_same, calendar, library
):
    places = np.random.default_rng(0).choice(30 * 60, len(logs), replace=False)
    table = logs.assign(unit=places // 60, t=places % 60, done=False)
    dated = library(table.assign(t=calendars()[calendar][table["t"]]))
    with pytest.warns(IVOPEWarning, match="the rest are gaps"):
        cells = [episodes_of(x, censored="keep") for x in (dated, table)]
    assert_same(*cells)


@pytest.mark.parametrize("unit", ["s", "us"])
def test_irregular_times_link_to_the_next_row(panel, episodes_of, assert_links, unit):
    seconds = (1 + np.random.default_rng(0).exponential(60, len(panel))).cumsum()
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s").floor(unit)
    assert_links(episodes_of(panel.assign(t=times)))


def test_terms_of_unequal_length_have_no_gaps(panel, episodes_of, assert_links):
    terms = pd.to_datetime(["2020-09-01", "2021-01-15", "2021-09-01", "2022-01-15", "2022-09-01"])
    assert_links(episodes_of(at(panel, terms)))


def test_dates_on_no_grid_that_seem_to_skip_a_step_warn(panel, episodes_of):
    waits = np.random.default_rng(0).choice([3, 7, 14], len(panel), p=[0.2, 0.7, 0.1])
    with pytest.warns(IVOPEWarning, match="lie on no grid"):
        episodes_of(panel.assign(t=pd.Timestamp("2024-01-01") + pd.to_timedelta(waits.cumsum(), "D")))


def test_a_missing_day_is_named_as_the_cause_of_censoring(panel, episodes_of):
    with pytest.raises(InputError, match="A gap in column 't'.*If no step is missing there"):
        episodes_of(at(panel[panel["t"] != 2], TIMES["dates D"]))


def test_an_unused_category_is_a_step(panel, episodes_of):
    waves = pd.Categorical.from_codes(2 * panel["t"], list("zyxwvutsr"), ordered=True)
    with pytest.raises(InputError, match="Every row is censored.*None of the"):
        episodes_of(panel.assign(t=waves), terminal=None, censored="drop")


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (WAVES, "ordered categories"),
        (pd.Categorical(WAVES), "ordered categories"),
        (["2020-11", "2020-12", "2021Q1", "2021Q2", "2021Q3"], "several kinds"),
        (["2009-10", "2010-11", "2011-12", "2012-13", "2013-14"], "holds '2012-13'"),
        (["2021-W51", "2021-W52", "2021-W53", "2022-W01", "2022-W02"], "holds '2021-W53'"),
        (pd.Categorical([f"wave {number}" for number in range(8, 13)], ordered=True), "alphabetical"),
        (pd.Categorical(["Jan", "Feb", "Mar", "Apr", "May"], ordered=True), "alphabetical"),
        (
            pd.Categorical(["Q1 2020", "Q2 2020", "Q3 2020", "Q4 2020", "Q1 2021"], ordered=True),
            "alphabetical",
        ),
        (
            pd.Categorical(["10/2020", "11/2020", "12/2020", "01/2021", "02/2021"], ordered=True),
            "alphabetical",
        ),
    ],
)
def test_times_whose_order_is_in_doubt_are_refused(panel, episodes_of, times, message):
    with pytest.raises(InputError, match=f"'t'.*{message}"):
        episodes_of(at(panel, times))


@pytest.mark.parametrize(
    "times",
    [
        ordered(["0.25 h", "0.5 h", "1 h", "2 h", "4 h"]),
        pd.Categorical(range(5), [3, 1, 0, 4, 2], ordered=True),
    ],
    ids=["decimals", "order of appearance"],
)
def test_orders_that_only_look_doubtful_link_the_rows(panel, episodes_of, assert_links, times):
    assert_links(episodes_of(at(panel, times)))


def test_visits_that_are_mostly_gaps_warn(panel, episodes_of):
    with pytest.warns(IVOPEWarning, match="waits in column 't' are one step long, so the rest are gaps"):
        episodes_of(at(panel, [0, 1, 3, 6, 11]), censored="keep")


def test_a_lag_that_no_row_has_warns(panel, episodes_of):
    episodes_of(panel, instrument=[iv.lag("z", 4), "z"])
    with pytest.warns(IVOPEWarning, match=r"lag\('z', 5\).*shorter lag"):
        episodes_of(panel, instrument=[iv.lag("z", 5), "z"])
