from contextlib import nullcontext

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fitted_cells import levels, start_counts

from ivope_jax import InputError, IVOPEWarning, lag

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning",
    "error::RuntimeWarning",
    "ignore:censored='keep' relies",
    "ignore:missing='drop' left out",
)

EPISODE_FACTS = ("first_states", "instrument_fixed")


def days(steps):
    return pd.Timestamp("2024-01-30") + pd.to_timedelta(steps, unit="D")


@pytest.mark.parametrize(
    "clock",
    [
        lambda t: t,
        lambda t: t - 2.0,
        lambda t: t + 2**62,
        lambda t: t.astype(object),
        lambda t: days(7 * t),
        lambda t: days(t).dt.date,
        lambda t: days(t).dt.tz_localize("UTC"),
        lambda t: days(t).dt.strftime("%Y-%m-%d"),
        lambda t: days(t).dt.strftime("%Y/%m/%d 09:30"),
        lambda t: days(t).dt.to_period("D"),
        lambda t: pd.to_timedelta(t, unit="h"),
    ],
)
def test_a_shuffled_long_table_gives_the_true_transitions(panel, cells_of, episodes_of, assert_same, clock):
    cells = episodes_of(panel.assign(t=clock(panel["t"])).drop(columns="s2").sample(frac=1, random_state=0))
    assert_same(cells, cells_of(panel, cluster="unit"), *EPISODE_FACTS)
    assert start_counts(cells)[1].tolist() == np.bincount(panel.query("t == 0")["s"]).tolist()


def test_a_next_state_never_comes_from_another_episode(panel, cells_of, episodes_of, assert_same):
    panel["t"] = panel.index  # Each episode starts one step after the last one stopped.
    options = {"terminal": None, "censored": "keep"}
    cells = episodes_of(pl.from_pandas(panel), **options)
    assert_same(cells, cells_of(panel, cluster="unit", **options), "followed", *EPISODE_FACTS)
    assert cells.count[cells.next_state == 4].sum() == 60
    with pytest.raises(InputError, match="censored in 60 rows.*terminal=.*censored='keep'"):
        episodes_of(panel, terminal=None)


def test_one_step_episodes(logs, cells_of, episodes_of, assert_same):
    table = logs.assign(unit=logs.index, t=0, done=True)
    cells = episodes_of(table, cluster=False)
    assert_same(cells, cells_of(table), "first_states")
    assert start_counts(cells)[1].sum() == 600
    with pytest.raises(InputError, match="Every row is censored"):
        episodes_of(table, terminal=None, censored="drop")


def test_a_gap_censors_the_row_before_it(panel, cells_of, episodes_of, assert_same):
    row = panel.query("t == 1 and not done").index[0]
    table = panel.drop(row)
    with pytest.raises(InputError, match=f"in 1 row, first in row {row - 1} .*A gap in column 't'"):
        episodes_of(table)
    dropped = episodes_of(table, censored="drop")
    assert dropped.facts.left_out == {"censored, with no next state": 1}
    expected = cells_of(table.drop(row - 1), cluster="unit")
    assert_same(dropped, expected, *EPISODE_FACTS, "left_out", "logged_states")
    assert (start_counts(dropped)[1].sum(), start_counts(dropped)[0].sum()) == (60, len(table))


def test_an_incomplete_row_still_tells_where_the_previous_one_led(panel, cells_of, episodes_of, assert_same):
    panel.loc[panel.index % 4 == 0, "r"] = np.nan
    cells = episodes_of(panel, missing="drop")
    assert_same(cells, cells_of(panel.dropna(subset="r"), cluster="unit"), *EPISODE_FACTS, "left_out")
    assert start_counts(cells)[1].sum() == len(panel.query("t == 0").dropna(subset="r"))


@pytest.mark.parametrize(
    ("column", "dated", "censored"), [("s", 0, 1), ("t", 0, 1), ("unit", 0, 1), ("t", 1, 1), ("t", 2, 3)]
)
def test_no_link_jumps_over_a_dropped_row(panel, episodes_of, column, dated, censored):
    row = panel.query("t == 4").index[0] - 2
    irregular = np.random.default_rng(0).exponential(9, len(panel)).cumsum()
    panel["t"] = [panel["t"], days(panel["t"]), days(irregular)][dated]
    panel[column] = panel[column].mask(panel.index == row)
    cells = episodes_of(panel, missing="drop", censored="drop")
    assert cells.facts.left_out == {"missing values": 1, "censored, with no next state": censored}


def test_broken_episodes_are_named(panel, episodes_of):
    panel["unit"] = "p" + panel["unit"].astype(str)
    row = panel.query("t == 2").iloc[0]
    with pytest.raises(InputError, match=f"Episode '{row['unit']}' has more than one row at time 2"):
        episodes_of(pd.concat([panel, panel.loc[[row.name]]]))
    with pytest.raises(
        InputError, match=f"Episode '{row['unit']}' has rows after its terminal row at time 1"
    ):
        episodes_of(panel.assign(done=panel["done"] | (panel.index == row.name - 1)))


@pytest.mark.parametrize(
    "clock", [lambda t: t / 2, lambda t: t.astype(str), lambda t: days(t).dt.strftime("%d/%m/%Y")]
)
def test_ambiguous_times_are_refused(panel, episodes_of, clock):
    with pytest.raises(InputError, match="'t' must hold whole numbers or dates"):
        episodes_of(panel.assign(t=clock(panel["t"])))


def test_a_stated_next_state_that_contradicts_the_next_row_warns(panel, episodes_of):
    episodes_of(panel, next_state="s2")
    with pytest.warns(IVOPEWarning, match="not the state of the episode's next row"):
        episodes_of(panel.assign(s2=panel["s"]), next_state="s2")


def test_dropping_warns_at_a_fixed_cut_off_and_above_five_percent(panel, cells_of, episodes_of):
    long = panel.query("t == 4").index
    with pytest.warns(IVOPEWarning, match=r"2 rows \(1\.\d%\), and the logs stop at a fixed step"):
        episodes_of(panel.assign(done=panel["done"] & ~panel.index.isin(long[:2])), censored="drop")
    with pytest.warns(IVOPEWarning, match="Compare with censored='keep'"):
        cells_of(panel.assign(s2=panel["s2"].mask(panel.index % 5 == 0)), censored="drop")


@pytest.mark.parametrize("steps", [1, 2, 10**9])
def test_lags_agree_with_a_grouped_shift(panel, episodes_of, assert_same, steps):
    panel["before"] = panel.groupby("unit")["z"].shift(min(steps, 9), fill_value=-1)
    with pytest.warns(IVOPEWarning, match="shorter lag") if steps > 4 else nullcontext():
        cells = episodes_of(panel.sample(frac=1, random_state=0), instrument=[lag("z", steps), "z"])
    assert_same(cells, episodes_of(panel, instrument=["before", "z"]), "levels", "warnings")
    assert levels(cells)[0] == (None, 0)


def test_a_lag_neither_crosses_a_gap_nor_makes_a_level_of_a_blank(episodes_of):
    table = {"t": [0, 1, 3, 4, 5], "z": ["p", "q", "r", None, "s"], "r": range(5), "done": [0] * 5}
    table |= dict.fromkeys(["unit", "s", "a"], [0] * 5)
    cells = episodes_of(table, instrument=[lag("z"), "z"], cluster=False, missing="drop", censored="keep")
    assert levels(cells) == ((None, "p"), (None, "r"), ("p", "q"))
    assert cells.facts.left_out == {"missing values": 2}


@pytest.mark.parametrize("steps", [0, -1, 1.5, True])
def test_a_lag_looks_backwards(steps):
    with pytest.raises(InputError, match="1 or more"):
        lag("z", steps)


def test_an_instrument_assigned_once_is_noticed(panel, cells_of, episodes_of):
    assert episodes_of(panel).facts.instrument_fixed is False
    panel["z"] = panel["unit"] % 2
    assert (
        episodes_of(panel).facts.instrument_fixed
        is cells_of(panel, episode="unit").facts.instrument_fixed
        is True
    )
    assert cells_of(panel, cluster="unit").facts.instrument_fixed is None


def with_python_times(table):
    return table.assign(t=pd.Series([t.to_pydatetime() for t in table["t"]], dtype=object))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table, with_python_times])
@pytest.mark.parametrize("minutes", [30, 45, 60])
def test_times_in_a_repeated_hour_go_by_the_instant(panel, episodes_of, assert_same, kind, minutes):
    instants = pd.Timestamp("2024-11-03 05:00", tz="UTC") + pd.to_timedelta(panel["t"] * minutes, "min")
    local = panel.assign(t=instants.dt.tz_convert("America/New_York"))
    assert_same(episodes_of(kind(local)), episodes_of(panel))
