"""Cells against a pandas group-by, and the invariances that users rely on."""

import numpy as np
import pandas as pd
import pytest
from fitted_cells import levels
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ivope_jax.data.tables.coding import Coded
from ivope_jax.data.tables.grouping import sort_rows

KEYS = ["s", "z", "a", "s2"]
seeded = settings(
    max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def random_logs(rows, states, units=40):
    rng = np.random.default_rng(rows)
    sizes = {"s": states, "z": 3, "a": 2, "s2": states, "unit": units}
    table = pd.DataFrame({name: rng.integers(size, size=rows) for name, size in sizes.items()})
    return table.assign(r=rng.normal(size=rows), done=rng.random(rows) < 0.1)


@pytest.mark.parametrize(
    ("rows", "states", "cluster"), [(300_000, 5, None), (20_000, 5, "unit"), (20_000, 900, "unit")]
)
def test_cells_agree_with_a_pandas_group_by(cells_of, rows, states, cluster):
    table = random_logs(rows, states)
    cells = cells_of(table, cluster=cluster)
    keys = ([cluster] if cluster else []) + KEYS
    groups = table.assign(s2=table["s2"].mask(table["done"], states)).groupby(keys)["r"]
    codes = [cells.cluster] * bool(cluster) + [cells.state, cells.level, cells.action, cells.next_state]
    np.testing.assert_array_equal(np.stack(codes, axis=1), groups.size().index.to_frame())
    np.testing.assert_array_equal(cells.count, groups.size())
    np.testing.assert_allclose(cells.mean, groups.mean(), atol=1e-12)
    np.testing.assert_allclose(cells.ssd, groups.var(ddof=0) * groups.size(), rtol=1e-11, atol=1e-12)
    assert cells.facts.reward_range == (table["r"].min(), table["r"].max())


@pytest.mark.parametrize("offset", [lambda table: 1e8, lambda table: 1e8 * table["s"]])
def test_large_rewards_do_not_cancel_the_variances(cells_of, offset):
    table = random_logs(20_000, 5)
    np.testing.assert_allclose(
        cells_of(table.assign(r=table["r"] + offset(table))).ssd, cells_of(table).ssd, rtol=1e-6
    )


def test_keys_wider_than_one_word_sort_like_lexsort():
    codes = np.random.default_rng(0).choice([0, 1, 2**20 - 1], size=(7, 5000))
    order, words = sort_rows([Coded(key, np.arange(2**20)) for key in codes])
    assert len(words) > 2
    np.testing.assert_array_equal(order, np.lexsort(codes[::-1]))


small = st.integers(0, 3)
reward = st.floats(-5, 5, width=32)  # Smaller doubles would be refused.
rows = st.lists(st.tuples(small, small, small, small, reward, st.booleans(), small), min_size=1)
tables = rows.map(lambda rows: pd.DataFrame(rows, columns=[*KEYS, "r", "done", "n"]))
label_kinds = [
    st.integers(),
    st.text("abcé<$", min_size=1),
    st.dates(),
    st.floats(-1e9, 1e9),
    st.tuples(small, small),
]


def by_label(cells, name=lambda label: label):
    states = [*map(name, cells.states), "ended"]
    columns = zip(cells.state, cells.level, cells.action, cells.next_state, strict=True)
    keys = [
        (states[s], name(levels(cells)[z]), name(cells.actions[a]), states[s2]) for s, z, a, s2 in columns
    ]
    moments = {"count": cells.count, "mean": cells.mean, "ssd": cells.ssd}
    return {(*key, kind): values[i] for kind, values in moments.items() for i, key in enumerate(keys)}


@seeded
@given(tables, st.one_of([st.lists(kind, min_size=4, max_size=4, unique=True) for kind in label_kinds]))
def test_relabelling_changes_only_the_labels(cells_of, table, labels):
    renamed = table.assign(**{key: pd.Series([labels[code] for code in table[key]]) for key in KEYS})
    expected = by_label(cells_of(table), labels.__getitem__)
    assert by_label(cells_of(renamed)) == pytest.approx(expected, abs=1e-10)


@seeded
@given(tables, st.integers(0, 99), st.integers(1, 9))
def test_row_order_and_chunking_change_nothing(cells_of, assert_same, table, seed, step):
    shuffled = table.sample(frac=1, random_state=seed)
    assert_same(cells_of(shuffled), cells_of(table))
    assert_same(
        cells_of(shuffled[start : start + step] for start in range(0, len(table), step)), cells_of(table)
    )


@seeded
@given(tables.filter(lambda table: table["n"].any()))
def test_a_count_equals_repeating_the_row(cells_of, assert_same, table):
    assert_same(cells_of(table, count="n"), cells_of(table.loc[table.index.repeat(table["n"])]))
