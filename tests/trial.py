"""A one-step trial with columns of many types, and two-stage least squares on it in NumPy."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

ROWS = 400
GRADES = ["poor", "fair", "good", "best"]
ROLES = {"action": "took", "reward": "gain"}


def _logs():
    rng = np.random.default_rng(3)
    hidden, offered, grade = rng.normal(size=ROWS), rng.integers(2, size=ROWS), rng.integers(4, size=ROWS)
    took = (3 * offered + hidden > 1.5).astype(int)
    size = rng.uniform(1, 9, ROWS)
    return pd.DataFrame(
        {
            "offered": offered,
            "took": took,
            "gain": 2 * took + size + grade + hidden,
            "size": size,
            "grade": pd.Categorical.from_codes(grade, GRADES, ordered=True),
            "fee": rng.choice(np.float32([0.1, 0.2, 0.7]), ROWS),
            "age": rng.integers(18, 90, ROWS).astype(np.int8),
            "visits": rng.integers(4, size=ROWS).astype(np.int8),
            "people": rng.integers(10**6, 10**8, ROWS),
            "card": 2**60 + rng.integers(50, size=ROWS),
            "member": rng.random(ROWS) < 0.5,
            "urban": rng.random(ROWS) < 0.3,
            "town": rng.choice(["Ayr", "Bath", "Cork"], ROWS),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90, size=ROWS), unit="D"),
        }
    )


LOGS = _logs()


def in_polars(logs):
    return pl.from_pandas(logs).with_columns(pl.col("grade").cast(pl.String).cast(pl.Enum(GRADES)))


LIBRARIES = {
    "pandas": pd.DataFrame,
    "polars": in_polars,
    "arrow": pa.table,
    "lazy": lambda logs: in_polars(logs).lazy(),
    "duckdb": duckdb.from_df,
    "arrays": lambda logs: {name: logs[name].values for name in logs},
    "chunks": lambda logs: [logs[:150], logs[150:]],
    "polars chunks": lambda logs: list(in_polars(logs).iter_slices(150)),
    "arrow types": lambda logs: pa.table(logs).to_pandas(types_mapper=pd.ArrowDtype),
}


def formulas(terms):
    return {"features": f"took + {terms}", "instrument": f"offered + {terms}", **ROLES}


def columns_of(fit):
    """Return the features other than the intercept and the action."""
    return fit.to_core()[1][:, 2:]


def mean_gain(took, *controls):
    """Return the mean prediction when people act as `took` says."""
    logged, basis, acted = (
        np.column_stack([np.ones(ROWS), first, *controls]).astype(float)
        for first in (LOGS.took, LOGS.offered, took)
    )
    return acted.mean(axis=0) @ np.linalg.solve(basis.T @ logged, basis.T @ LOGS.gain)
