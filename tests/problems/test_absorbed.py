"""absorb= against C(), pyfixest, ManyIV's formula in dense matrices, and published figures."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from real_data import reference_data

import ivope_jax as iv
from ivope_jax.problems.residual_tests import residual_tests

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")


@pytest.fixture(autouse=True, scope="module")
def textbook_errors():
    """The peers do not raise scores for their leverage. `test_hidden_noise.py` tests that."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ivope_jax.runtime.absorbing.LEVERAGE_CAP", 0)
        yield


def panel():
    """Shops over weeks, with gaps. Both have effects, and `size` is constant within shops."""
    rng, (week, shop) = np.random.default_rng(0), np.divmod(np.arange(900), 45)
    effect = 2 * rng.normal(size=45)[shop] + rng.normal(size=20)[week]
    hidden, tax, cost, noise, stock, shock = rng.normal(size=(6, 900))
    manager, stock = rng.integers(90, size=900), stock + effect / 2
    price = tax + cost / 2 + rng.normal(size=90)[manager] + hidden + effect / 3
    columns = {"shop": [f"s{x}" for x in shop], "week": week, "manager": manager, "tax": tax, "cost": cost}
    columns |= {"size": rng.normal(size=45)[shop], "stock": stock, "price": price, "times": 1 + manager % 3}
    columns |= {"sales": 5 + effect + stock - price + hidden + noise, "later": stock / 2 + price / 3 + shock}
    return pd.DataFrame(columns).sample(frac=0.85, random_state=0).reset_index(drop=True)


LOGS = panel()
ROLES = {"action": "price", "reward": "sales", "next_state": {"stock": "later"}}
POLICIES = {"flat": 1.0, "rule": lambda states: 0.2 * states["stock"] + 0.1 * states["size"]}


def fitted(instrument="tax + cost", logs=LOGS, terms="", **options):
    formulas = {
        "features": f"price + stock + size{terms}",
        "instrument": f"{instrument} + stock + size{terms}",
    }
    absorb = None if terms else ["shop", "week"]
    return iv.fit_formula(logs, **formulas, **ROLES | {"absorb": absorb, "method": "two_stage"} | options)


def assert_agree(absorbed, written, **setting):
    ours, theirs = (fit.evaluate(POLICIES, **setting) for fit in (absorbed, written))
    for left, right in ((ours, theirs), (ours.contrast("flat", "rule"), theirs.contrast("flat", "rule"))):
        np.testing.assert_allclose([left.value, left.std_error], [right.value, right.std_error], rtol=1e-8)
    return ours, theirs


@pytest.fixture(scope="module")
def absorbed():
    return fitted(cluster="shop")


@pytest.fixture(scope="module")
def written():
    return fitted(terms=" + C(shop) + C(week)", cluster="shop")


@pytest.mark.slow
def test_values_and_their_errors_are_those_of_the_dummies(absorbed, written):
    assert_agree(absorbed, written, discount=0.8, start={"week": 3}, cost=lambda _, price: price / 4)


def test_coefficients_leave_out_the_effects_and_agree_with_pyfixest():
    import pyfixest

    ours = fitted("tax", cluster="shop").coefficients()
    factors = pyfixest.ssc(k_adj=False, G_adj=True)
    peer = pyfixest.feols("sales ~ stock | shop + week | price ~ tax", LOGS, {"CRV1": "shop"}, ssc=factors)
    assert list(ours.names) == ["price", "stock", "size"]
    assert np.isnan(ours.value[2])
    np.testing.assert_allclose(ours.value[:2], peer.coef()[["price", "stock"]], rtol=1e-6)
    np.testing.assert_allclose(ours.std_error[:2], peer.se()[["price", "stock"]], rtol=1e-6)


@pytest.mark.slow
def test_a_level_far_from_zero_changes_nothing(absorbed):
    shifted = fitted(
        logs=LOGS.assign(sales=LOGS.sales + 1e11), cluster="shop", absorb=pd.Index(["shop", "week"])
    )
    np.testing.assert_allclose(shifted.coefficients().value, absorbed.coefficients().value, rtol=1e-4)


def test_a_fair_coin_is_not_blamed_for_the_means_of_small_shops():
    push = np.random.default_rng(0).integers(2, size=len(LOGS))
    logs = LOGS.assign(shop=LOGS.index // 3, push=push, sales=LOGS.tax / 10 - push)
    coin = iv.randomized("push", probability=0.5)
    with warnings.catch_warnings():
        warnings.simplefilter("error", iv.IVOPEWarning)
        iv.fit_formula(logs, features="price", instrument=coin, absorb="shop", action="price", reward="sales")


@pytest.mark.slow
def test_it_keeps_the_nickell_warning(absorbed):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = absorbed.evaluate(POLICIES, discount=0.8, start={"week": 3})
        said = " ".join(str(warning.message) for warning in caught)
    assert "Nickell" in said
    assert "Nickell" in str(result.summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"absorb": "price"}, "contains the action"),
        ({"absorb": "sales"}, "reward"),
        ({"absorb": "shop^week"}, "Cross columns by a tuple"),
        ({"absorb": "shops"}, "shops"),
        ({"absorb": [()]}, "lists columns"),
        ({"absorb": [{"shop": 1}]}, "lists columns"),
        ({"logs": LOGS.assign(later=LOGS.later.where(LOGS.week < 19))}, "only 'drop' applies"),
        ({"ridge": 0.1}, "ridge="),
        (
            {"logs": LOGS.assign(later=LOGS.later.where(LOGS.week < 19)), "censored": "keep"},
            "censored='keep'",
        ),
        ({"instrument": "C(manager)", "method": "efficient"}, "efficient"),
    ],
)
def test_what_it_cannot_fit_is_refused_by_name(options, message):
    with pytest.raises(iv.InputError, match=message):
        fitted(**options)


def test_what_it_cannot_evaluate_is_refused_by_name(absorbed):
    setting = {"discount": 0.8, "start": iv.LOGGED_STATES}
    with pytest.raises(iv.InputError, match="endings"):
        fitted(logs=LOGS.assign(closed=LOGS.week == 19), terminal="closed").evaluate(POLICIES, **setting)
    linked = fitted(next_state=None, episode="shop", time="week", censored="drop")
    with pytest.raises(iv.InputError, match="'week' in absorb= change"):
        linked.evaluate(POLICIES, **setting)
    with pytest.raises(iv.InputError, match="No fitted row has shop='new'"):
        absorbed.evaluate(POLICIES, discount=0, start=LOGS[:2].assign(shop="new"))
    with pytest.raises(iv.InputError, match="to_core"):
        absorbed.to_core()
    apart = fitted(logs=LOGS[(LOGS.shop < "s3") == (LOGS.week < 10)])
    with pytest.raises(iv.NotIdentifiedError, match="no chain of logged rows"):
        apart.evaluate(POLICIES, discount=0, start=LOGS[:1].assign(shop="s1", week=15))


@pytest.mark.slow
def test_starts_horizons_and_the_naive_fit_agree_too(absorbed, written):
    assert_agree(pickle.loads(pickle.dumps(absorbed)), written, discount=0.8, start=LOGS[:5])
    assert_agree(absorbed, written, discount=0.9, horizon=4, start=iv.LOGGED_STATES)
    assert_agree(absorbed.naive(), written.naive(), discount=0.8, start={"week": 3})


@pytest.mark.slow
def test_the_history_test_sees_the_residuals_of_the_dummies():
    linked = {"next_state": None, "episode": "shop", "time": "week", "censored": "drop"}
    fits = fitted(absorb="shop", **linked), fitted(terms=" + C(shop)", **linked)
    ours, theirs = (residual_tests(fit._problem, 0.8) for fit in fits)
    # The test reweights the rows around gaps, and the projection does not follow that.
    assert vars(ours) == pytest.approx(vars(theirs), abs=0.06)
    assert np.log(ours.calendar) == pytest.approx(np.log(theirs.calendar), abs=0.1)


@pytest.mark.slow
def test_weights_and_two_way_clusters_agree_with_pyfixest_beside_it():
    import pyfixest

    logs = LOGS.assign(share=np.exp(LOGS.cost / 2))
    ours = fitted("tax", logs, weight="share", cluster=["shop", "week"]).coefficients()
    options = {"weights": "share", "ssc": pyfixest.ssc(k_adj=False, G_df="min")}
    peer = pyfixest.feols("sales ~ stock | shop + week | price ~ tax", logs, {"CRV1": "shop+week"}, **options)
    np.testing.assert_allclose(ours.value[:2], peer.coef()[["price", "stock"]], rtol=1e-6)
    np.testing.assert_allclose(ours.std_error[:2], peer.se()[["price", "stock"]], rtol=1e-6)


@pytest.mark.slow
def test_a_learned_rule_is_that_of_the_dummies_and_needs_no_shop(absorbed, written):
    def rule(params, states):
        return params[0] + params[1] * states[:, 0]

    setting, first = {"discount": 0.8, "start": LOGS[:5]}, iv.parametric(rule, [0.0, 0.0])
    learned = absorbed.optimize(policy=first, pessimism=20, actions=[-50, 50], **setting)

    def objective(params):
        result = written.evaluate({0: lambda rows: params[0] + params[1] * rows["stock"]}, **setting)
        known = replace(result._estimates, quantities=result._estimates.quantities.taken_as_known())
        return known.value[0] - 20 * known.std_error[0]

    best = np.array(learned.params)
    assert learned.curve.max() == pytest.approx(objective(best), rel=1e-6)
    assert all(objective(best + step) < objective(best) for step in 0.003 * np.r_[np.eye(2), -np.eye(2)])
    assert learned.predict({"stock": [1.0], "size": [0.0]}) == pytest.approx(best.sum())


@pytest.mark.slow
def test_an_instrument_of_many_levels_agrees_with_its_dummies():
    many = fitted("C(manager) + tax", count="times")
    ours, theirs = assert_agree(
        many,
        fitted("C(manager) + tax", terms=" + C(shop) + C(week)", count="times"),
        discount=0.8,
        start=LOGS[:5],
    )
    np.testing.assert_allclose(
        ours.diagnostics().first_stage_f, theirs.diagnostics().first_stage_f, rtol=1e-4
    )


@pytest.mark.slow
def test_the_jackknife_is_many_ivs_formula_with_its_derivative():
    controls = pd.get_dummies(LOGS[["stock", "shop", "week"]], columns=["shop", "week"]).to_numpy(float)
    every = np.hstack([controls, np.eye(90)[LOGS.manager]])
    price, stock, sales, later = LOGS[["price", "stock", "sales", "later"]].to_numpy().T

    def residuals(columns, count):
        return np.eye(len(count)) - columns @ np.linalg.pinv((count * columns.T) @ columns, 1e-10) @ (
            count * columns.T
        )

    ones = np.ones(len(LOGS))
    ratio = np.diag(residuals(controls, ones)) / np.diag(residuals(every, ones))

    def effect(count):
        """Return that of a price higher by one for ever."""
        within = residuals(controls, count)
        zeta = within @ price - ratio * (residuals(every, count) @ price)
        beyond_effects = count * (residuals(controls[:, 1:], count) @ stock)
        slopes = []
        for outcome, instrument in ((sales, count * zeta), (later, count * (within @ zeta))):
            of_price = instrument @ outcome / (instrument @ price)
            slopes.append(
                (of_price, beyond_effects @ (outcome - of_price * price) / (beyond_effects @ stock))
            )
        (direct, worth), (moves, lasts) = slopes
        return (direct + 0.8 * worth * moves / (1 - 0.8 * lasts)) / 0.2

    fit = fitted("C(manager)", cluster="week", method="jackknife")
    ours = fit.evaluate({"1": 1.0, "0": 0.0}, discount=0.8, start=iv.LOGGED_STATES).contrast("1", "0")
    steps = 1e-5 * np.eye(20)[:, LOGS.week]
    scores = [(effect(1 + step) - effect(1 - step)) / 2e-5 for step in steps]
    assert ours.value[0] == pytest.approx(effect(ones), rel=1e-8)
    assert ours.std_error[0] == pytest.approx(np.linalg.norm(scores) * np.sqrt(20 / 19), rel=1e-5)
    assert "one row at a time" in " ".join(str(ours).split())


@pytest.mark.slow
def test_nunn_and_qians_food_aid():
    aid = reference_data("food_aid.csv.gz").dropna(subset=["any_war", "wheat_aid", "instrument"])
    weather = [name for name in aid if name.startswith("all_")]
    scaled = " + ".join([*weather, "oil_price_2011_USD", "us_ln_income", "US_president_democ"])
    averages = " + ".join(name for name in aid if name.endswith("_avg") and name != "fadum_avg")
    controls = f"{' + '.join(weather)} + ({scaled}):fadum_avg + ({averages}):C(year)"
    fit = iv.fit_formula(
        aid,
        features=f"wheat_aid + {controls}",
        instrument=f"instrument + {controls}",
        absorb=["risocode", ("wb_region", "year")],
        action="wheat_aid",
        reward="any_war",
        cluster="risocode",
        method="two_stage",
    )
    effect, countries = fit.evaluate({"1": 1, "0": 0}, discount=0).contrast("1", "0"), aid.risocode.nunique()
    assert effect.value[0] == pytest.approx(0.00298720, abs=5e-9)
    assert effect.std_error[0] * np.sqrt(1 - 1 / countries) == pytest.approx(0.00096481, abs=5e-9)


@pytest.mark.slow
def test_the_patent_examiners():
    patents = reference_data("patent_examiners.csv")
    design = {"features": "dallowed", "instrument": "C(examiner)", "absorb": "ind_year"}
    design |= {"action": "dallowed", "reward": "ln_total_patents_appl"}
    fit = iv.fit_formula(patents, **design, method="two_stage")
    assert fit.coefficients().value[0] == pytest.approx(0.37753023, abs=5e-9)
    assert fit.naive().coefficients().value[0] == pytest.approx(0.35873944, abs=5e-9)
    few = iv.fit_formula(patents[:1000], **design, method="jackknife")
    assert few.coefficients().value[0] == pytest.approx(2.452386784, abs=5e-10)
    # The reference leaves out 275 rows, of which two are alone in their effect's level.
    assert "2 fitted exactly by their effects; 273 alone" in str(few)


def test_a_start_may_lie_in_levels_that_weigh_next_to_nothing():
    rng, (shop, week) = np.random.default_rng(0), np.divmod(np.arange(12 * 40), 40)
    tax, hidden = rng.normal(size=(2, len(shop)))
    price, weight = tax + hidden + np.sin(week), 0.5 ** (39 - week)
    logs = {"shop": shop, "week": week, "tax": tax, "price": price, "sales": price + hidden, "w": weight}
    roles = {"action": "price", "reward": "sales", "episode": "shop", "time": "week", "weight": "w"}
    fit = iv.fit_formula(
        logs, features="price", instrument="tax", absorb=["week"], next_state={"week": "week"}, **roles
    )
    result = fit.evaluate({"zero": 0}, discount=0, start=iv.FIRST_STATES)
    centred = weight * (tax - tax.reshape(12, 40).mean(axis=0)[week])
    slope = centred @ logs["sales"] / (centred @ price)
    np.testing.assert_allclose(result.value, np.mean((logs["sales"] - slope * price)[week == 0]), rtol=1e-6)
