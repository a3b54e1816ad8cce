"""Names in formulas mean what the user meant, and huge formulas are refused before they are expanded."""

import copy
import math
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import scipy.special  # noqa: F401
from numpy.testing import assert_allclose
from trial import LIBRARIES, LOGS, columns_of, formulas

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("error::ivope_jax.IVOPEWarning")

SIZE, AGE = LOGS["size"].to_numpy(), LOGS.age.to_numpy(float)


def test_the_callers_function_wins():
    def log(values):
        return np.log(values + 1)

    assert_allclose(columns_of(iv.fit_formula(LOGS, **formulas("log(size)")))[:, 0], np.log1p(SIZE))


def test_a_variable_that_cannot_be_called_hides_no_function():
    C, center = 10, 2.0  # noqa: F841
    terms = "C(member) + log(size) + I((center(age) - center)**2) + I(C * scale(size))"
    expected = [
        LOGS.member,
        np.log(SIZE),
        (AGE - AGE.mean() - 2) ** 2,
        10 * (SIZE - SIZE.mean()) / SIZE.std(ddof=1),
    ]
    assert_allclose(columns_of(iv.fit_formula(LOGS, **formulas(terms))), np.transpose(expected))


@pytest.mark.parametrize(
    ("scale", "said"),
    [(lambda x: x / x.max(), "depends on the other rows"), (math.sqrt, "your own 'scale'. Rename")],
)
def test_a_function_of_the_callers_that_fails_is_never_replaced(scale, said):
    with pytest.raises(iv.InputError, match=said):
        iv.fit_formula(LOGS, **formulas("scale(size)"))


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow", "lazy"])
@pytest.mark.parametrize(
    ("first", "second", "terms"),
    [
        ("pay $", "pay %", "center(`pay $`) + center(`pay %`)"),
        ("a b", "a_b", "center(`a b`) + center(a_b)"),
        ("a b", "a b c", "I(center(`a b`) + 0 * `a b c`) + center(Q('a b c'))"),
        ("class", "yield", "center(class) + center(`yield`)"),
        ("lambda", "x", "center(`lambda`) + I(center(`x`) * exp(0 * `x`))"),
        ("C", "center", "center(C) + center(center)"),
        ("I", "f(x) 'y'", "I(center(I)) + center(`f(x) 'y'`)"),
    ],
)
def test_awkward_columns_stay_apart(library, first, second, terms):
    logs = LIBRARIES[library](LOGS.rename(columns={"size": first, "age": second}))
    found = columns_of(iv.fit_formula(logs, **formulas(terms)))
    assert_allclose(found, np.transpose([SIZE - SIZE.mean(), AGE - AGE.mean()]))


def test_quoted_names_are_shown_as_written_and_are_one_factor_with_the_bare_ones():
    logs = LOGS.rename(columns={"size": "class", "member": "in", "age": "a b"})
    fit = iv.fit_formula(logs, **formulas("class*fee - `fee` + `class` + C(`in`) + log(`a b`) + `a b`"))
    assert fit._problem.feature_map.names[2:] == (
        "class",
        "C(`in`)[T.True]",
        "log(`a b`)",
        "a b",
        "class:fee",
    )
    with pytest.raises(iv.InputError, match="such as `in` in backticks"):
        iv.fit_formula(logs, **formulas("C(in)"))


@pytest.mark.parametrize("library", ["pandas", "polars", "lazy"])
def test_the_callers_names_are_found_through_pipes_comprehensions_and_lambdas(library):
    limit, logs, roles = 4, LIBRARIES[library](LOGS), formulas("I(size > limit)")  # noqa: F841
    fits = [logs.pipe(iv.fit_formula, **roles), logs.pipe(lambda table: iv.fit_formula(table, **roles))]
    fits += [iv.fit_formula(logs, **roles) for _ in range(1)]
    fits += (iv.fit_formula(logs, **roles) for _ in range(1))
    for fit in fits:
        assert_allclose(columns_of(fit)[:, 0], SIZE > 4)


def test_the_names_of_an_unrelated_caller_are_not():
    limit = 4  # noqa: F841
    with pytest.raises(iv.InputError, match="no column 'limit'"):
        _fit_elsewhere()


def _fit_elsewhere():
    return iv.fit_formula(LOGS, **formulas("I(size > limit)"))


@pytest.mark.parametrize(
    "terms",
    [
        "*".join(f"I(size + {k})" for k in range(40)),
        "(" + " + ".join(f"I(size + {k})" for k in range(60)) + ")**5",
        "bs(size, df=10**9)",
        "cr(size, 10**9)",
        "poly(size, 10**9)",
        "hashed(town, levels=10**12)",
        "C(visits, levels=range(10**12))",
        " + ".join(f"C(size + {k})" for k in range(11)),
    ],
    ids=lambda terms: terms[:20],
)
def test_huge_formulas_meet_the_limit(terms):
    with pytest.raises(iv.InputError, match="limit is 4,096"):
        iv.fit_formula(LOGS, **formulas(terms))


def test_a_power_that_would_take_for_ever_to_expand_is_refused():
    with pytest.raises(iv.InputError, match="power of 99"):
        iv.fit_formula(LOGS, **formulas("(size + age)**99"))


def _fit_with_modules():
    def bent(values):
        return np.sqrt(values)

    return iv.fit_formula(LOGS, **formulas("scipy.special.expit(size - math.pi) + bent(age)"))


def _numbers(fit):
    result = fit.evaluate({"rule": lambda rows: rows["size"] > 5, "none": 0}, discount=0)
    return result, np.r_[result.value, result.std_error]


def test_fits_and_results_survive_pickle_and_deepcopy():
    fit = _fit_with_modules()
    result, expected = _numbers(fit)
    for again in (copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))):
        assert_allclose(_numbers(again(fit))[1], expected, rtol=1e-13)
        gain = again(result).contrast("rule", "none")
        assert_allclose(again(gain).std_error, result.contrast("rule", "none").std_error, rtol=1e-13)
        assert_allclose(again(fit.coefficients()).value, fit.coefficients().value, rtol=1e-13)


@pytest.mark.slow
def test_a_fit_goes_to_a_spawned_worker_and_its_result_comes_back():
    fit = _fit_with_modules()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(fit.evaluate, {"none": 0}, discount=0).result()
    assert_allclose(result.value, _numbers(fit)[1][1], rtol=1e-12)


def test_a_stray_variable_with_a_builtins_name_does_no_harm():
    max = 3  # noqa: F841
    fit = iv.fit_formula(LOGS, **formulas("C(member, Treatment(True)) + I(size.map(lambda x: max(x, 2)))"))
    assert_allclose(columns_of(fit).T, [~LOGS.member, np.maximum(SIZE, 2)])


def test_a_change_to_the_callers_data_is_seen_even_for_a_rare_label():
    logs, miles = (
        LOGS.assign(town=LOGS.town.where(LOGS.index != 7, "Deal")),
        {"Ayr": 1, "Bath": 2, "Cork": 4, "Deal": 3},
    )
    fit = iv.fit_formula(logs, **formulas("I(town.map(miles))"))
    miles["Deal"] = 9
    with pytest.raises(iv.InputError, match="no longer gives"):
        fit.evaluate({"none": 0}, discount=0)
