"""One instant lands in one bucket, and stored buckets keep their meaning."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ivope_jax as iv
from ivope_jax.data.rows.hashing import hash_labels
from ivope_jax.data.tables.coding import encode, objects

# They span the hour that New York repeats.
TIMES = pd.Series(pd.date_range("2024-11-03 03:00", periods=12, freq="30min", tz="UTC"))
ZONES = ["UTC", "America/New_York", "Asia/Kolkata"]


def hashed(label):
    return hash_labels(encode(objects([label])))[0]


def logs_of(times):
    return pd.DataFrame({"when": times, "row": np.arange(len(times)), "action": 0, "reward": 1.0})


def buckets(table):
    roles = {"action": "action", "instrument": "row", "reward": "reward", "cluster": "when"}
    cells = pa.table(iv.summarize(table, **roles, cluster_buckets=1000))
    return dict(zip(cells["instrument"].to_pylist(), cells["cluster"].to_pylist(), strict=True))


@pytest.mark.parametrize("zone", ZONES)
def test_the_zone_and_the_library_do_not_move_a_bucket(zone):
    expected = buckets(logs_of([time.isoformat(" ") for time in TIMES]))
    logs, session = logs_of(TIMES.dt.tz_convert(zone)), duckdb.connect()
    session.execute(f"set TimeZone = '{zone}'")
    for table in (logs, pa.table(logs), pl.from_pandas(logs).lazy(), session.from_arrow(pa.table(logs))):
        assert buckets(table) == expected


@pytest.mark.parametrize(
    "wrap", [lambda x: ("shop", (x, 1)), lambda x: pd.Interval(x, x + (TIMES[1] - TIMES[0]))]
)
def test_times_inside_labels_are_instants_too(wrap):
    hashes = [[hashed(wrap(time.tz_convert(ZoneInfo(zone)))) for time in TIMES] for zone in ZONES]
    assert hashes[0] == hashes[1] == hashes[2] and len(set(hashes[0])) == len(TIMES)


@pytest.mark.parametrize(
    ("label", "text"),
    [
        (datetime(2024, 1, 2, 3, tzinfo=UTC), "2024-01-02 03:00:00+00:00"),
        (pd.Timestamp("2024-01-02 03:00:00.000000001Z"), "2024-01-02 03:00:00.000000001+00:00"),
        (datetime(2024, 1, 2, 3), "2024-01-02 03:00:00"),
        (datetime(9999, 12, 31, 23, tzinfo=ZoneInfo("America/Lima")), "9999-12-31 23:00:00-05:00"),
        (date(2024, 1, 2), "2024-01-02"),
        (("a", 1.5), "('a', 1.5)"),
        (pd.Interval(0, 1), "(0, 1]"),
        (
            (1, datetime(2024, 1, 2, tzinfo=UTC)),
            "(1, datetime.datetime(2024, 1, 2, 0, 0, tzinfo=datetime.timezone.utc))",
        ),
    ],
)
def test_other_labels_hash_as_the_text_they_were_released_with(label, text):
    assert hashed(label) == hashed(text)
