"""Small logs, and a view of cells by label that pandas can reproduce on its own."""

import numpy as np
import pandas as pd
import pytest
from fitted_cells import cells_of_logs, levels, start_counts

ROLES = {
    "state": "s",
    "action": "a",
    "instrument": ["s", "z"],
    "reward": "r",
    "next_state": "s2",
    "terminal": "done",
}


@pytest.fixture
def roles():
    return dict(ROLES)


@pytest.fixture
def logs():
    """600 transitions of 40 units, with 3 states, 2 actions and a binary instrument."""
    rng = np.random.default_rng(0)
    sizes = {"s": 3, "z": 2, "a": 2, "s2": 3, "unit": 40}
    columns = {name: rng.integers(size, size=600) for name, size in sizes.items()}
    return pd.DataFrame(columns | {"r": rng.normal(size=600), "done": rng.random(600) < 0.2})


@pytest.fixture
def panel():
    """60 episodes of 1 to 5 steps, each ending in a terminal row, with the true next states."""
    rng = np.random.default_rng(1)
    steps = rng.integers(1, 6, size=60)
    table = pd.DataFrame({"unit": np.repeat(np.arange(60), steps)})
    table["t"] = table.groupby("unit").cumcount()
    for name, size in {"s": 3, "z": 2, "a": 2}.items():
        table[name] = rng.integers(size, size=len(table))
    table["r"] = rng.normal(size=len(table))
    table["s2"] = table.groupby("unit")["s"].shift(-1)
    return table.assign(done=table["s2"].isna())


@pytest.fixture(scope="session")
def cells_of():
    return lambda data, **options: cells_of_logs(data, **ROLES | options)


@pytest.fixture(scope="session")
def episodes_of(cells_of):
    linked = {"next_state": None, "episode": "unit", "time": "t"}
    return lambda data, **options: cells_of(data, **linked | options)


@pytest.fixture(scope="session")
def assert_same():
    """Compare two records of cells field by field, leaving out the named fields."""

    def fields(cells):
        facts = {
            name: getattr(cells.facts, name)
            for name in ("reward_range", "left_out", "instrument_fixed", "warnings")
        }
        names = "states actions crossed state action level next_state cluster count mean ssd followed"
        counts = dict(zip(("logged_states", "first_states"), start_counts(cells), strict=True))
        return (
            {name: getattr(cells, name) for name in names.split()}
            | {"levels": levels(cells)}
            | counts
            | facts
        )

    def compare(left, right, *skipped):
        left, right = fields(left), fields(right)
        for name in left.keys() - set(skipped):
            one, other = left[name], right[name]
            if isinstance(one, np.ndarray):
                assert one.dtype == other.dtype, name
                np.testing.assert_allclose(one, other, rtol=1e-11, atol=1e-11, err_msg=name)
            else:
                assert one == other, name

    return compare
