"""A stored cell table of version 2 keeps its meaning, and new ones can join it."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

import ivope_jax as iv

ADDED = ["cells_schema", "follow_up_chance"]
ADDED += [f"moment_u{p - j}_v{j}" for p in (3, 4) for j in range(p + 1)]
STORED = Path(__file__).parent / "cells_v2.csv"
ROLES = {
    "state": "s",
    "action": "a",
    "instrument": ["s", "z"],
    "reward": "r",
    "terminal": "done",
    "weight": "w",
}
ROLES |= {"episode": "unit", "time": "t", "cluster": False, "actions": [1, 0]}


def logs():
    """Episodes of three steps, made by arithmetic so that no random generator has a say."""
    row = np.arange(180)
    z = row * row % 7 % 2
    columns = {"unit": row // 3, "t": row % 3, "s": row * row % 11 % 2, "z": z, "a": z ^ (row % 5 == 0)}
    return pd.DataFrame(columns | {"r": row * 37 % 19 / 4, "done": row % 3 == 2, "w": row * 5 % 13 * 250})


def test_the_stored_table_gives_what_its_logs_give():
    fits = iv.fit_cells(pd.read_csv(STORED)), iv.fit(logs(), **ROLES)
    stored, fresh = (fit.evaluate({"on": 1}, discount=0.9, start=iv.FIRST_STATES) for fit in fits)
    np.testing.assert_allclose([stored.value, stored.std_error], [fresh.value, fresh.std_error], rtol=1e-10)
    assert str(fits[0]) == str(fits[1])


def test_new_tables_are_written_as_it_was():
    written = io.StringIO(iv.summarize(logs(), **ROLES).to_csv(index=False))
    pd.testing.assert_frame_equal(
        pd.read_csv(written).drop(columns=ADDED, errors="ignore"), pd.read_csv(STORED), rtol=1e-10
    )
