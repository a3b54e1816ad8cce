"""Formulas, policies, costs and starts see each column as the user's table holds it."""

import datetime

import formulaic
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from trial import GRADES, LIBRARIES, LOGS, columns_of, formulas, mean_gain

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("error::ivope_jax.IVOPEWarning")

AT_LEAST_GOOD = LOGS.grade.cat.codes.to_numpy() >= 2
WIDE = {"age": "int64", "visits": "int64"}


def _joined(template, *parts):
    return st.builds(template.format, *(st.sampled_from(x) if isinstance(x, list) else x for x in parts))


NUMBERS = st.one_of(
    st.sampled_from(
        ["size", "fee", "people // 7", "card % 7", "card - 2**60", "day.dt.month", "grade.cat.codes"]
    ),
    _joined("fee {} {}", ["*", "+", "-"], ["visits", "member", "size", "0.1"]),
)
FLAGS = st.recursive(
    st.one_of(
        st.sampled_from(["member", "urban", "town == 'Bath'", "town.str.len() > 3", "day > '2024-02-10'"]),
        _joined("{} {} {}", NUMBERS, [">", "<=", "==", "!="], ["0.1", "0.2", "0.7", "2"]),
        _joined("grade {} '{}'", [">", ">=", "<", "=="], GRADES),
    ),
    lambda flag: _joined("({}) {} ({})", flag, ["&", "|", "^", "*"], flag) | _joined("~({})", flag),
    max_leaves=3,
)
FACTORS = st.one_of(
    _joined("I({})", NUMBERS | FLAGS),
    _joined("np.where({}, {}, -1)", FLAGS, NUMBERS),
    _joined("{}({})", ["center", "scale"], ["size", "fee", "people"]),
    st.sampled_from(
        ["grade", "C(grade, contr.poly)", "C(grade, contr.diff)", "C(member)", "town", "C(visits)"]
    ),
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(_joined("{}{}{}", FACTORS, [" + ", ":"], FACTORS), st.sampled_from(list(LIBRARIES)))
def test_the_columns_are_those_that_formulaic_makes_of_the_users_table(terms, library):
    expected = formulaic.model_matrix(f"took + {terms}", LOGS.astype(WIDE))
    fit = iv.fit_formula(LIBRARIES[library](LOGS), **formulas(terms))
    assert fit._problem.feature_map.names == tuple(expected.columns)
    # Only products of factors differ, which we take in double precision.
    assert_allclose(fit.to_core()[1], expected.to_numpy(float), rtol=2e-7 * (":" in terms), atol=1e-12)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(age**2)", LOGS.age.astype(float) ** 2),
        ("log(age)", np.log(LOGS.age.astype(float))),
        ("age:visits", LOGS.age.astype(float) * LOGS.visits),
        ("I(people**3)", LOGS.people.astype(float) ** 3),
        ("log(people**3)", 3 * np.log(LOGS.people)),
        ("center(people**3)", LOGS.people**3.0 - np.mean(LOGS.people**3.0)),
        ("I(people * 2654435761 % 100)", [int(x) * 2654435761 % 100 for x in LOGS.people]),
        ("I(fee * age**2)", LOGS.fee * LOGS.age.astype(float) ** 2),
        ("I(fee * (visits & 1))", LOGS.fee * (LOGS.visits % 2)),
        ("I(fee + (visits.astype(str) == '1'))", LOGS.fee + (LOGS.visits == 1)),
        ("I(size.map(lambda gain: gain * 2))", 2 * LOGS["size"]),
        ("np.where(size > 5, 'wide', 'narrow')", LOGS["size"] > 5),
        ("exp10(size)", 10 ** LOGS["size"]),
        ("I(card.map(lambda x: x % 3 == ONE))", LOGS.card % 3 == 1),
    ],
)
def test_terms_that_wrap_round_in_formulaic_get_their_plain_meaning(term, expected):
    ONE = 1  # noqa: F841
    assert_allclose(columns_of(iv.fit_formula(LOGS, **formulas(term)))[:, 0], np.array(expected, float))


def _rule(rows):
    rows = rows.to_pandas() if hasattr(rows, "to_batches") else rows
    return (rows["grade"] >= "good") & (rows["fee"] > 0.1) & (rows["visits"] > 0)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_policy_acts_as_it_does_on_the_users_table(library):
    fit = iv.fit_formula(LIBRARIES[library](LOGS), **formulas("grade + fee + visits"))
    took = AT_LEAST_GOOD & (np.rint(10 * LOGS.fee) > 1) & (LOGS.visits > 0)
    expected = mean_gain(took, pd.get_dummies(LOGS.grade, drop_first=True), LOGS.fee, LOGS.visits)
    assert_allclose(fit.evaluate({"rule": _rule}, discount=0).value, expected, rtol=1e-9)


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_a_policy_gets_the_tables_own_types_and_values(library):
    logs = LOGS.assign(day=LOGS.day.dt.tz_localize("Asia/Tokyo"), town=LOGS.town.astype("category"))
    table, seen = LIBRARIES[library](logs), []
    fit = iv.fit_formula(
        table, **formulas("grade + fee + age + I(card % 2) + member + town + day.dt.month.abs()")
    )
    fit._problem.values({"spy": lambda rows: seen.append(rows) or 1}, 0, None, None)
    found = nw.from_native(seen[0])
    expected = nw.from_native(table).select(found.columns).with_columns(nw.col("age").cast(nw.Int64))
    assert found.schema == expected.schema and len(found.columns) == 7
    assert set(found.rows()) == set(expected.rows())


def test_small_integers_do_not_wrap_round_in_a_policy():
    fit = iv.fit_formula(LOGS, **formulas("age + size"))
    rules = {"wraps": lambda rows: rows["age"] ** 2 > 2500, "fails": lambda rows: 200 * rows["age"] > 10_000}
    assert_allclose(fit.evaluate(rules, discount=0).value, mean_gain(LOGS.age > 50, LOGS.age, LOGS["size"]))


def test_starts_actions_and_costs_take_the_columns_types():
    logs = LOGS.assign(took=np.float32([0.1, 0.7])[LOGS.took])
    terms = "I(grade >= 'good') + I(fee > 0.1)"
    fit = iv.fit_formula(logs, **formulas(terms) | {"features": f"I(took > 0.1) + {terms}"})
    intercept, _, good, dear = fit.coefficients().value
    start, cost = {"grade": "best", "fee": [0.1, 0.2]}, lambda rows, _: rows["fee"] > 0.1
    result = fit.evaluate({"least": 0.1}, discount=0, start=start, cost=cost)
    assert_allclose(result.value, intercept + good + (dear - 1) / 2)
    with pytest.raises(iv.InputError, match="'superb', which is not among its ordered categories"):
        fit.evaluate({"least": 0.1}, discount=0, start={"grade": "superb", "fee": 0.1})


def test_code_that_fails_on_the_columns_own_types_is_an_error_that_names_them():
    prices = {grade: place / 4 for place, grade in enumerate(GRADES)}
    for term, kind in [
        ("I(4 * grade.map(prices))", "grade is category"),
        ("I(member + urban.str.len())", "urban is bool"),
    ]:
        with pytest.raises(iv.InputError, match=kind):
            iv.fit_formula(LOGS, **formulas(term))
    fit = iv.fit_formula(LOGS, **formulas("I(4 * grade.map(prices).astype(float)) + size"))
    assert_array_equal(columns_of(fit)[:, 0], LOGS.grade.cat.codes)
    calls = []
    with pytest.raises(iv.InputError, match="Policy 'p' raised TypeError"):
        fit.evaluate({"p": lambda rows: calls.append(1) or 1.0 * rows["grade"].map(prices)}, discount=0)
    assert len(calls) == 1


@pytest.mark.slow
def test_next_states_and_lags_keep_the_order(shops):
    level = np.digitize(shops.logs.stock, [9, 11])
    logs = shops.logs.assign(level=pd.Categorical.from_codes(level, GRADES[:3], ordered=True), high=level > 0)

    def numbers(now, earlier):
        fit = shops.fit(
            logs, features=f"price + stock + {now}", instrument=f"tax + stock + {now} + {earlier}"
        )
        return shops.numbers(fit, {"flat": 2.0})

    # Having no earlier row marks the first week, which never ends an episode, and the features lack the week.
    with pytest.warns(iv.IVOPEWarning, match="features are too few"):
        assert_allclose(numbers("high", "C(lag(level))"), numbers("high", "lag(level)"))
        computed = numbers("I(level >= 'fair')", "I(lag(level) >= 'fair')")
        assert_allclose(computed, numbers("high", "lag(high)"))


def test_a_policy_sees_small_integers_as_integers_beside_single_precision():
    fit = iv.fit_formula(LOGS, **formulas("visits + fee"))
    result = fit.evaluate({"one": lambda rows: rows["visits"].astype(str) == "1"}, discount=0)
    assert_allclose(result.value, mean_gain(LOGS.visits == 1, LOGS.visits, LOGS.fee))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_sum_of_booleans_counts_them(library):
    member, urban, often = (np.array(x, int) for x in (LOGS.member, LOGS.urban, LOGS.visits > 1))
    table = LIBRARIES[library](LOGS)
    for term, expected in {
        "I(member + urban)": member + urban,
        "np.add(member, urban)": member + urban,
        "I((visits > 1) + ~urban - member * urban)": often + 1 - urban - member * urban,
        "I(member | urban)": np.maximum(member, urban),
    }.items():
        assert_array_equal(columns_of(iv.fit_formula(table, **formulas(term)))[:, 0], expected)


GRADE = LOGS.visits.astype(int) % 3
STORED = {
    "float32 categories": (GRADE / 10).astype("float32").astype("category"),
    "ordered float32 categories": (GRADE / 10).astype("float32").astype("category").cat.as_ordered(),
    "sparse": GRADE.astype("Sparse[int]"),
    "durations": pd.to_timedelta(GRADE, "h"),
    "categories of durations": pd.to_timedelta(GRADE, "h").astype("category"),
    "string_view": pd.arrays.ArrowExtensionArray(pa.array(GRADE.astype(str).tolist(), pa.string_view())),
    "Int128": None,
}


@pytest.mark.parametrize("kind", STORED)
def test_any_storage_of_labels_gives_their_dummies(kind):
    table = LOGS.assign(grade=GRADE if STORED[kind] is None else STORED[kind])
    table = pl.from_pandas(table).cast({"grade": pl.Int128}) if STORED[kind] is None else table
    fit = iv.fit_formula(table, **formulas("C(grade)"))
    assert_array_equal(columns_of(fit)[:, :2], np.eye(3)[GRADE, 1:])
    result = fit.evaluate({"all": lambda rows: np.ones(len(rows))}, discount=0)
    assert_allclose(result.value, mean_gain(np.ones(len(LOGS)), GRADE == 1, GRADE == 2))


def test_dates_equal_dates_and_have_parts():
    holiday = datetime.date(2024, 1, 9)
    logs = pl.from_pandas(LOGS).cast({"day": pl.Date})
    fit = iv.fit_formula(logs, **formulas("I(day == holiday) + I(pd.to_datetime(day).dt.day)"))
    assert_array_equal(columns_of(fit).T, [LOGS.day.dt.date == holiday, LOGS.day.dt.day])
    with pytest.raises(iv.InputError, match="times, which have no unit"):
        iv.fit_formula(LOGS, **formulas("I(day - pd.Timestamp(holiday))"))


def test_a_time_in_a_start_may_be_written_in_any_way_but_as_a_number():
    fit = iv.fit_formula(LOGS, **formulas("I(day.dt.day) + size"))

    def target(start):
        return fit._problem.values({"none": 0}, 0, fit._problem.feature_map.read_start(start), None)[1].start[
            0, 2
        ]

    for day in (np.datetime64("2024-01-09", "ns"), np.datetime64("2024-01-09"), "2024-01-09"):
        assert_allclose([target({"day": day, "size": 1}), target({"day": day})], 9)
    with pytest.raises(iv.InputError, match="holds times"):
        target({"day": 20240109, "size": 1})
