"""However the logs come, they are scanned once, keep their categories, and get their tests or a warning."""

import warnings
from itertools import product

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fitted_cells import cells_of_logs, cells_of_table

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

SIZES = ("small", "medium", "large")


@pytest.mark.parametrize("options", [{}, {"cluster": "unit"}, {"episode": "unit", "time": "t"}])
@pytest.mark.parametrize("action", [int, float])
def test_a_lazy_frame_is_scanned_once(panel, roles, options, action):
    table, scanned = panel.astype({"a": action}).fillna(0).astype({"s2": int}), []
    counted = pl.from_pandas(table).lazy().map_batches(lambda x: scanned.append(len(x)) or x)
    for frame in (counted, duckdb.connect().from_arrow(pa.table(table).to_reader(max_chunksize=7))):
        assert cells_of_logs(frame, **roles, **options).count.sum() == len(table)
    assert sum(scanned) == len(table)


def shops():
    rng = np.random.default_rng(2)
    group, z, hidden = np.repeat([2, 1, 0], 200), rng.normal(size=600), rng.normal(size=600)
    return pd.DataFrame({"g": group, "z": z, "a": z + hidden, "r": 4.0 * (group == 1) + z + 2 * hidden})


def sizes(part, ordered=True):
    used = [SIZES[code] for code in sorted(set(part["g"]))]
    return part.assign(g=pd.Categorical(np.array(SIZES)[part["g"]], used, ordered=ordered))


def enums(part):
    table = sizes(part)
    return pl.from_pandas(table).cast({"g": pl.String}).cast({"g": pl.Enum(list(table["g"].cat.categories))})


CATEGORIES = {
    "integers": (lambda x: x.astype({"g": "category"}), range(3)),
    "dict": (lambda x: dict(x.astype({"g": "category"}).items()), range(3)),
    "arrow integers": (lambda x: pa.table(x.astype({"g": "category"})), range(3)),
    "ordered": (sizes, SIZES),
    "listed": (lambda x: sizes(x, ordered=False), SIZES),
    "arrow": (lambda x: pa.table(sizes(x)), SIZES),
    "polars": (enums, SIZES),
}


@pytest.mark.parametrize("kind", CATEGORIES)
def test_chunks_with_different_categories_still_give_dummies(kind):
    table, (convert, labels) = shops(), CATEGORIES[kind]
    chunks = [convert(part.reset_index(drop=True)) for part in (table[:300], table[300:])]
    found = iv.fit_formula(
        chunks, features="a + g", instrument="z + g", action="a", reward="r"
    ).coefficients()
    x, z = (np.column_stack([np.ones(600), table[c], table["g"] == 1, table["g"] == 2]) for c in "az")
    assert list(found.names) == ["Intercept", "a", f"g[T.{labels[1]}]", f"g[T.{labels[2]}]"]
    np.testing.assert_allclose(found.value, np.linalg.solve(z.T @ x, z.T @ table["r"]), atol=1e-9)


def test_chunks_in_opposite_orders_are_refused():
    table = sizes(shops())
    chunks = [table, table.assign(g=table["g"].cat.reorder_categories(SIZES[::-1]))]
    with pytest.raises(iv.InputError, match="categories of column 'g' in one order"):
        iv.fit_formula(chunks, features="a + g", instrument="z + g", action="a", reward="r")


@pytest.mark.parametrize("state", ["g", ["z", "g"]])
def test_states_come_in_their_declared_order(logs, state):
    table = sizes(logs.assign(g=logs["s"]))
    roles = {"state": state, "action": "a", "instrument": ["g", "z", "s2"], "reward": "r"}
    routes = [cells_of_logs(x, **roles) for x in (table, [table[:9], table[9:]], duckdb.from_df(table))]
    for cells in (*routes, cells_of_table(iv.summarize(table, **roles))):
        assert cells.states == (SIZES if state == "g" else tuple(product((0, 1), SIZES)))
        rewards = np.bincount(cells.state, cells.count * cells.mean)
        np.testing.assert_allclose(rewards, table.groupby(state, observed=True)["r"].sum())


@pytest.mark.parametrize(
    ("options", "discount", "doubts"),
    [
        ({}, 0.5, ["lasts"]),
        ({"time": "t"}, 0.5, ["lasts", "drifts"]),
        ({"time": "t"}, 0, ["drifts"]),
        ({}, 0, []),
        ({"episode": None}, 0.5, []),
    ],
)
def test_a_stream_warns_of_the_tests_that_it_rules_out(panel, roles, options, discount, doubts):
    fit = iv.fit([panel[:80], panel[80:]], **roles | {"episode": "unit"} | options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit.evaluate({"on": 1}, discount=discount, start=0)
    said = " ".join(str(x.message) for x in caught if "read in parts" in str(x.message))
    assert [word for word in ("lasts", "drifts") if word in said] == doubts


def test_a_second_cluster_counts_in_a_table_of_version_1(logs, roles):
    cells = iv.summarize(logs.assign(day=logs.index % 25), **roles, cluster=["unit", "day"])
    assert cells_of_table(cells.assign(cells_version=1)).num_clusters == 25
