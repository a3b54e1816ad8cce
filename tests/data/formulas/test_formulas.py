"""Formulas: formulaic's traps, rank and conditioning, lags, and next states that are not what they seem."""

import numpy as np
import pytest
from scipy import sparse

import ivope_jax as iv
from ivope_jax.data.formulas import design
from ivope_jax.data.matrices.conditioning import condition

pytestmark = pytest.mark.filterwarnings("error::ivope_jax.IVOPEWarning")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"instrument": "tax + stock + price:stock"}, "contains the action 'price'"),
        ({"instrument": "tax + bs(Q('price'), df=4)"}, "contains the action 'price'"),
        ({"features": "stock"}, "does not use the action"),
        ({"state": "stock + profit"}, "reward 'profit' cannot appear"),
        ({"features": "profit ~ price"}, "no '~'"),
        ({"features": "price + (stock"}, "cannot be read"),
        ({"features": "price + I(stock +)"}, "cannot be read"),
        ({"instrument": ["tax", iv.lag("tax")]}, r"must be a formula such as 'tax \+ lag"),
        ({"state": "stok"}, "Did you mean 'stock'"),
        ({"state": "log(stok)"}, "Did you mean 'stock'"),
        ({"state": "cube(stock)"}, "calls cube"),
        ({"state": "lag(stock)"}, "belong in instrument="),
        ({"state": "I(stock - stock.mean())"}, "depends on the other rows"),
        ({"state": "I(stock / np.max(stock))"}, "depends on the other rows"),
        ({"state": "C(stock > stock.median())"}, "depends on the other rows"),
        ({"state": "I(stock.groupby(region).transform('mean'))"}, "depends on the other rows"),
        ({"instrument": "np.cumsum(tax)"}, "instrument=.*depends on the other rows"),
        ({"features": "log(price)"}, r"log\(price\) is NaN.* at price=-"),
        ({"features": "log(price)", "missing": "drop"}, "is NaN"),
        ({"state": "C(region, levels=['east', 'north'])"}, "meets 'south', which its levels= must list"),
        ({"state": "C(tax):C(shop)"}, "limit is 4,096"),
        ({"next_state": "later"}, "maps each state column"),
        ({"next_state": {"price": "later"}}, "keys must be among"),
        ({"next_state": {"stock": "latr"}}, "Did you mean 'later'"),
        ({"method": "best"}, "method must be one of"),
    ],
)
def test_faulty_formulas(shops, options, message):
    with pytest.raises(iv.InputError, match=message):
        shops.fit(**options)


@pytest.mark.parametrize(
    "state",
    [
        "poly(stock, 2) + region",
        "0 + center(stock) + I(scale(stock)**2) + C(region)",
        "Q('stock') + {stock**2} + C(region, contr.sum)",
        "stock + I(stock**2) + I(region == 'east') + I(region.map({'east': 0, 'north': 0, 'south': 2}))",
        "I(stock * 1e6) + I(stock**2 / 1e9) + C(region)",
        "I(stock + 2000) + I((stock + 2000)**2) + C(region)",
        "0 + I(stock + 2e4) + I((stock + 2e4)**2) + C(region)",
    ],
)
def test_only_the_span_matters(shops, state):
    formulas = {"features": f"{state} + I(price + 1e4)", "instrument": f"{state} + I(tax / 1e7)"}
    np.testing.assert_allclose(shops.numbers(shops.fit(**formulas)), shops.expected, rtol=1e-8)


def test_coefficients_are_those_of_the_columns_as_written(shops):
    fit = shops.fit(shops.logs.assign(stock=shops.logs.stock + 2000))
    plain, shifted = (
        dict(zip(x.names, x.value, strict=True)) for x in (shops.base.coefficients(), fit.coefficients())
    )
    square = plain["I(stock ** 2)"]
    assert shifted["I(stock ** 2)"] == pytest.approx(square, rel=1e-9)
    assert shifted["stock"] == pytest.approx(plain["stock"] - 4000 * square, rel=1e-9)


def test_columns_that_are_lost_in_round_off_draw_a_warning(shops):
    with pytest.warns(iv.IVOPEWarning, match="to ten digits"):
        shops.fit(state="I(stock + 1e6) + I((stock + 1e6)**2)")
    with pytest.warns(iv.IVOPEWarning, match="With a ridge"):
        shops.fit(state="I(stock + 2000) + I((stock + 2000)**2)", ridge=0.1)


def test_conditioning_keeps_trends_by_group_sparse():
    rng = np.random.default_rng(0)
    dummies, year = np.eye(30)[rng.integers(30, size=3000)], rng.integers(1990, 2000, (3000, 1))
    matrix = sparse.csr_array(np.hstack([dummies, dummies * year, dummies * year**2, year]))
    better = condition(matrix, np.ones(3000), np.arange(91)).apply(matrix)
    assert np.diff(better.indptr).max() == 4
    sizes = np.linalg.svd(better.toarray() / np.linalg.norm(better.toarray(), axis=0), compute_uv=False)
    assert sizes[-2] > 1e-2 and sizes[-1] < 1e-12


@pytest.mark.slow
def test_redundant_columns_are_harmless_and_missing_ones_are_named(shops):
    state = "stock + I(stock**2) + C(region) + I(3 * stock - 1)"
    np.testing.assert_allclose(shops.numbers(shops.fit(state=state)), shops.expected, rtol=1e-9)

    lacking = shops.fit(instrument="tax + stock + C(region) + I(2 * tax)")
    with pytest.raises(iv.NotIdentifiedError, match=r"rank 5 of 6.*add 'I\(stock \*\* 2\)' to instrument="):
        shops.numbers(lacking)
    with pytest.raises(iv.NotIdentifiedError, match=r"where no logged row does.*'price'"):
        shops.numbers(shops.fit(shops.logs.assign(price=3.0)))


def test_ridge_penalises_the_columns_as_written(shops):
    logs = shops.logs
    state = [np.ones(600), logs.stock, logs.stock**2, logs.region == "north", logs.region == "south"]
    features, basis = (np.column_stack([state[0], x, *state[1:]]) for x in (logs.price, logs.tax))
    fitted = basis @ np.linalg.lstsq(basis, features)[0]
    expected = np.linalg.solve(fitted.T @ fitted / 600 + 0.3 * np.eye(6), fitted.T @ logs.profit / 600)
    np.testing.assert_allclose(shops.fit(ridge=0.3).coefficients().value, expected, rtol=1e-8)


def test_formulas_use_the_callers_names_and_notice_when_they_change(shops):
    powers = [2]

    def bent(x):
        return x ** powers[0]

    logs = shops.logs.rename(columns={"region": "sales area", "tax": "scale"})
    state = "stock + bent(stock) + C(`sales area`)"
    roles = {"action": "price", "reward": "profit", "episode": "shop", "time": "week", "terminal": "done"}
    fit = iv.fit_formula(logs, features=f"price + {state}", instrument=f"scale + {state}", **roles)
    np.testing.assert_allclose(shops.numbers(fit), shops.expected, rtol=1e-9)
    powers[0] = 3
    with pytest.raises(iv.InputError, match=r"bent\(stock\).*no longer"):
        shops.numbers(fit)


def test_chunks_change_nothing(shops, monkeypatch):
    monkeypatch.setattr(design, "CHUNK_ROWS", 70)
    for dense_up_to in (0, 32):
        monkeypatch.setattr(design, "ALWAYS_DENSE", dense_up_to)
        fit = shops.fit(shops.logs.sort_values("region"), state="poly(stock, 2) + region")
        np.testing.assert_allclose(shops.numbers(fit), shops.expected, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
def test_lags_come_from_the_episode(shops):
    logs = shops.logs.assign(high=shops.logs.tax > 0)
    earlier = logs.groupby("shop")[["tax", "high"]].shift(2)
    logs = logs.assign(old=earlier.tax.fillna(0), was=earlier.high.fillna(False) * 1.0, new=logs.week < 2)
    for lagged, written in (("lag(tax, 2)", "old"), (f"C({iv.lag('high', 2)})", "was")):
        found, expected = (
            shops.fit(data, instrument=f"tax + stock + {terms}").to_core()[0].instrument.rows[:600]
            for data, terms in ((logs[::-1], lagged), (logs, f"{written} + new"))
        )
        rank = np.linalg.matrix_rank
        assert rank(found) == rank(expected) == rank(np.hstack([found[::-1], expected])) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": "stock + price_squared"}, "'price_squared' looks computed from the action"),
        ({"state": "stock + revenue"}, "'revenue' looks computed from the action"),
        ({"state": "stock + square", "next_state": {"stock": "later"}, "time": None}, "from 'stock'"),
        ({"state": "stock + rain", "next_state": {"stock": "later"}, "time": None}, "column 'next_rain'"),
        ({"state": "stock + week", "next_state": {"stock": "later"}}, "next value of 'week' is not"),
    ],
)
def test_columns_that_will_not_move_draw_a_warning(shops, options, message):
    logs = shops.logs.eval("price_squared = price**2\nrevenue = price * stock\nsquare = stock**2")
    with pytest.warns(iv.IVOPEWarning, match=message):
        shops.fit(logs.assign(rain=np.sin(logs.index), next_rain=0.0), **options)


def test_next_state_columns_equal_episodes(shops):
    fit = shops.fit(next_state={"stock": "later"})
    np.testing.assert_allclose(shops.numbers(fit), shops.expected, rtol=1e-9)
    shops.fit(state="stock + week", next_state={"stock": "later", "week": "week"})


def test_a_next_state_in_an_unseen_category_is_refused(shops):
    logs = shops.logs.assign(moved=shops.logs.region.where(shops.logs.index != 5, "west"))
    fit = shops.fit(logs, next_state={"stock": "later", "region": "moved"}, time=None)
    with pytest.raises(iv.InputError, match="next states.*meets 'west'"):
        shops.numbers(fit, start=iv.LOGGED_STATES)
