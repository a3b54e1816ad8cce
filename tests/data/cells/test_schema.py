"""The names and the declared orders of state and action columns reach the cells by every route."""

import io

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fitted_cells import cells_of_logs, cells_of_table

from ivope_jax import InputError, IVOPEWarning, summarize
from ivope_jax.data.cells import schema

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

RISKS, DOSES = ("low", "medium", "high", "extreme"), ("none", "full")
ROLES = {"state": ["risk", "s2"], "action": ["dose"], "instrument": ["risk", "s2", "z"], "reward": "r"}
EXPECTED = (("risk", "s2"), ("dose",), True, {"risk": RISKS, "dose": DOSES})


def described(cells):
    return cells.state_columns, cells.action_columns, cells.named, cells.orders


def in_polars(table):
    enums = {"risk": pl.Enum(RISKS), "dose": pl.Enum(DOSES)}
    return pl.from_pandas(table).cast(dict.fromkeys(enums, pl.String)).cast(enums)


@pytest.fixture
def ranked(logs):
    return logs.assign(
        risk=pd.Categorical.from_codes(logs["s"], RISKS, ordered=True),
        dose=pd.Categorical.from_codes(logs["a"], DOSES, ordered=True),
    )


@pytest.mark.parametrize("options", [{}, {"cluster": "unit", "cluster_buckets": 400}])
@pytest.mark.parametrize(
    "kind",
    [
        pd.DataFrame,
        in_polars,
        pa.table,
        lambda x: in_polars(x).lazy(),
        duckdb.from_df,
        lambda x: [x[:9], x[9:]],
    ],
    ids=["pandas", "polars", "arrow", "lazy", "duckdb", "stream"],
)
def test_names_and_orders_survive_every_route(ranked, kind, options):
    cells = cells_of_logs(kind(ranked), **ROLES, **options)
    assert described(cells) == EXPECTED
    assert cells.actions == (("full",), ("none",))
    assert described(cells_of_table(summarize(kind(ranked), **ROLES, **options))) == EXPECTED


def test_orders_of_intervals_and_of_digits_match_the_stored_labels(logs):
    logs["band"] = pd.cut(logs["s"], [-1, 0, 1, 2])
    logs["grade"] = pd.Categorical.from_codes(logs["a"], ["9", "10"], ordered=True)
    table = summarize(logs, state="band", action=["grade"], instrument=["band", "z"], reward="r")
    assert cells_of_table(table).orders == {"band": tuple(logs["band"].cat.categories), "grade": ("9", "10")}
    reread = cells_of_table(pd.read_csv(io.StringIO(table.to_csv())))
    assert reread.orders == {"band": ("(-1, 0]", "(0, 1]", "(1, 2]"), "grade": (9, 10)}


def test_a_bandit_has_no_state_column(ranked):
    table = summarize(ranked, action=["dose"], instrument="z", reward="r")
    assert described(cells_of_table(table)) == ((), ("dose",), True, {"dose": DOSES})


def test_a_table_without_the_note_is_unnamed_and_joins_one_that_has_it(ranked):
    table = summarize(in_polars(ranked), **ROLES)
    bare = table.drop("cells_schema")
    assert described(cells_of_table(bare)) == (("state_1", "state_2"), ("action_1",), False, {})
    for joined in (
        pl.concat([bare, table], how="diagonal"),
        pd.concat([bare.to_pandas(), table.to_pandas()]),
    ):
        cells = cells_of_table(joined)
        assert (described(cells), cells.count.sum()) == (EXPECTED, 1200)


@pytest.mark.parametrize("kind", [pd.DataFrame, in_polars, pa.table, lambda x: dict(x.items())])
def test_a_long_note_is_not_repeated_in_every_row(ranked, monkeypatch, kind):
    monkeypatch.setattr(schema, "_MOST_CHARACTERS", 1000)
    table = summarize(kind(ranked), **ROLES)
    assert 0 < pa.table(table).to_pandas()["cells_schema"].count() < 10
    assert described(cells_of_table(table)) == EXPECTED


def test_parts_may_rename_a_column_but_not_move_it(logs):
    def joined(role, *lists):
        roles = {"state": "z", "action": ["a"], "instrument": "z", "reward": "r"}
        return cells_of_table(
            pd.concat([summarize(logs.assign(x=logs["s"]), **roles | {role: x}) for x in lists])
        )

    assert not joined("state", ["s", "s2"], ["x", "s2"]).named
    for role in ("state", "action"):
        with pytest.raises(
            InputError, match=f"{role} columns are in different orders: 's', 's2' .* 's2', 's'"
        ):
            joined(role, ["s", "s2"], ["s2", "s"])


@pytest.mark.parametrize("note", ["text", 3, '{"state": [], "action": []}'])
def test_a_damaged_note_is_refused(ranked, note):
    with pytest.raises(InputError, match="'cells_schema' holds .*drop that column"):
        cells_of_table(summarize(ranked, **ROLES).assign(cells_schema=note))


@pytest.mark.parametrize(
    "read",
    [
        lambda parts: cells_of_logs(parts, **ROLES),
        lambda parts: cells_of_logs(pa.concat_tables(map(pa.table, parts)), **ROLES),
        lambda parts: cells_of_table(pd.concat([summarize(part, **ROLES) for part in parts])),
    ],
)
def test_the_orders_of_parts_merge_if_they_give_one_order(ranked, read):
    def parts(*orders):
        rows = [ranked[ranked["risk"].isin(order)] for order in orders]
        return [
            x.assign(risk=x["risk"].cat.set_categories(list(order)))
            for x, order in zip(rows, orders, strict=True)
        ]

    assert read(parts(RISKS[1:], RISKS[:2])).orders["risk"] == RISKS
    for orders in ([RISKS, RISKS[::-1]], [RISKS[:2], ("low", "high")]):
        with pytest.warns(IVOPEWarning, match="'risk' in one order"):
            assert read(parts(*orders)).orders == {"dose": DOSES}


def test_every_table_keeps_its_names_and_orders(logs):
    logs["band"] = pd.cut(logs["s"], [-1, 0, 1, 2], labels=["low", "medium", "high"])
    table = summarize(logs, state=["band", "s2"], action="a", instrument="z", reward="r")
    cells = cells_of_table(table)
    assert (cells.state_columns, cells.action_columns) == (("band", "s2"), ("a",))
    assert cells.orders == {"band": ("low", "medium", "high")}


def test_the_keys_of_a_concatenation_are_no_columns(logs):
    table = summarize(logs, action="a", instrument="z", reward="r")
    assert cells_of_table(pd.concat({"Ohio": table, "Utah": table}, names=["state"])).states == (None,)
