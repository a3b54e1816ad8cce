"""The Bellman residual against a richer instrument: its statistic, its size and its power."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv
from ivope_jax.core.statistics.orthogonality import moment_covariance
from ivope_jax.problems import misfit as module
from ivope_jax.problems.formula import FormulaMap
from ivope_jax.problems.misfit import misfit

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

WORLD = iv.simulate.continuous()
EPISODES = {"episode": "episode", "time": "time"}
POLICIES = {"flat": 1.0, "rule": lambda rows: 1 + 0.4 * rows["state"]}


def fitted(logs, **options):
    return iv.fit_formula(logs, **{"features": WORLD.features, **WORLD.columns, **options})


def evaluated(fit, **options):
    return fit.evaluate(POLICIES, **{"discount": 0.8, "start": iv.LOGGED_STATES, **options})


def found(fit, **options):
    return misfit(evaluated(fit, **options)._estimates)


def wavy(logs, size=2.0):
    return logs | {"reward": logs["reward"] + size * np.sin(2.5 * logs["state"])}


def quadratic(state, action):
    return np.column_stack([1 + 0 * state, state, state**2, action, state * action, action**2])


@pytest.mark.parametrize("clustered", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_moments_and_their_covariance_match_numpy_on_the_unpooled_rows(clustered):
    rng, cells = np.random.default_rng(0), WORLD.sample(300) | {"site": np.arange(300) % 40}
    cell = np.append(np.arange(300), rng.integers(300, size=400))
    logs = {name: column[cell] for name, column in cells.items()}
    logs["reward"] = logs["reward"] + rng.normal(size=700)
    estimates = evaluated(fitted(logs, cluster="site" if clustered else None))._estimates
    engine, variables = estimates.problem.engine, np.zeros((32, 1024))
    variables[:2, :300] = np.sin(cells["state"]), np.cos(cells["nudge"] * cells["state"])
    arrays = engine.estimator.summary, engine.model, estimates.quantities.policies[0], variables
    totals, covariance, _ = engine.run(moment_covariance, *arrays, np.ones(1024), 0.8)

    basis, v = quadratic(logs["state"], logs["nudge"]), variables[:2, cell].T
    x = quadratic(logs["state"], logs["action"]) - 0.8 * quadratic(logs["next_state"], np.ones(700))
    errors = logs["reward"] - x @ np.linalg.solve(basis.T @ x, basis.T @ logs["reward"])
    terms = (v - basis @ np.linalg.solve(x.T @ basis, x.T @ v)) * errors[:, None]
    terms = np.eye(40)[logs["site"]].T @ terms if clustered else terms
    assert_allclose(totals[:2], errors @ v, rtol=1e-7)
    assert_allclose(covariance[:2, :2], terms.T @ terms, rtol=1e-7)


def test_the_warning_names_the_column_and_a_contrast_does_not_repeat_it():
    with pytest.warns(iv.IVOPEWarning, match=r"too few: functions of 'state' predict.*iv.fit_continuous"):
        result = evaluated(fitted(wavy(WORLD.sample(1000), 3.0)))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result.contrast("rule", "flat")


def test_the_right_features_seldom_warn():
    p_values = np.array([found(fitted(WORLD.sample(600, seed=seed))).p_value for seed in range(20)])
    assert p_values.min() > 0.005 and (p_values < 0.05).sum() <= 2


def test_a_formula_is_not_tested_at_discount_0_unless_the_problem_asks(monkeypatch):
    fit = fitted(wavy(WORLD.sample(1000), 3.0))
    assert found(fit, discount=0).skipped == "only the first reward counts"
    monkeypatch.setattr(FormulaMap, "tests_reward_features", True)
    assert found(fit, discount=0).columns(0.005) == ("state",)


@pytest.mark.slow
def test_diagnostics_show_the_p_value_or_why_there_is_none():
    fit = fitted(wavy(WORLD.sample(1000), 3.0))
    report, naive = evaluated(fit).diagnostics(), evaluated(fit.naive()).diagnostics()
    assert report.features_p_value < 1e-6 and "Test of the features" in str(report)
    assert np.isnan(naive.features_p_value) and "no instrument" in naive.skipped["features_p_value"]


@pytest.mark.slow
def test_a_product_of_two_columns_is_found_among_twenty():
    logs, noise = WORLD.sample(4000), np.random.default_rng(1).normal(size=(19, 4000))
    logs |= {f"x{place}": column for place, column in enumerate(noise)}
    logs["reward"] = logs["reward"] + noise[11] + noise[17] + noise[11] * noise[17]
    others = "".join(f" + x{place}" for place in range(19))
    fit = fitted(logs, features=WORLD.features + others, instrument=WORLD.columns["instrument"] + others)
    assert set(found(fit).columns(0.005)) == {"x11", "x17"}


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"ridge": 0.3}, {"censored": "keep"}], ids=["ridge", "censored"])
def test_other_fits_warn_only_of_the_wrong_features(options):
    logs = WORLD.sample(1000)
    logs["next_state"][: 300 * ("censored" in options)] = np.nan
    assert found(fitted(logs, **options)).p_value > 0.05
    assert found(fitted(wavy(logs, 3.0), **options)).p_value < 1e-4


@pytest.mark.slow
def test_with_many_spare_levels_only_what_lies_beyond_the_instrument_is_used(monkeypatch):
    monkeypatch.setattr(module, "MOST_SPARE_LEVELS", -1)
    logs = wavy(WORLD.sample(1000), 1.5)
    beyond = found(fitted(logs)).p_value
    monkeypatch.undo()
    # With no spare level the fit takes out the whole instrument anyway.
    assert beyond == pytest.approx(found(fitted(logs)).p_value, rel=1e-4) and beyond < 0.05


@pytest.mark.slow
def test_with_a_randomised_nudge_the_state_alone_is_no_instrument():
    logs, options = WORLD.episodes(800, 5), EPISODES | {"instrument": iv.randomized("nudge", given=[])}
    # What a person brings to the first state stays in the rewards, which only the nudge is free of.
    lasting = 4.0 * (np.repeat(logs["state"][::5], 5) == 0)
    confounded = logs | {"reward": logs["reward"] + lasting}
    assert found(fitted(confounded, **options)).p_value > 0.05
    varied = logs | {"reward": logs["reward"] + 3 * logs["action"] * np.sin(4 * logs["state"])}
    assert found(fitted(varied, **options)).columns(0.005) == ("state",)


@pytest.mark.slow
def test_large_logs_are_tested_on_a_sample(monkeypatch):
    monkeypatch.setattr(module, "MOST_CELLS", 1000)
    logs = WORLD.sample(3000)
    assert found(fitted(logs)).p_value > 0.05 and found(fitted(wavy(logs, 3.0))).p_value < 1e-4
    for size, clusters in ((3, 333), (50, 60)):  # Whole clusters, unless that would leave too few.
        engine = fitted(logs | {"site": np.arange(3000) // size}, cluster="site")._problem.engine
        cells, sampled = module._cells(engine)
        assert sampled and 999 <= len(cells) <= 1000
        assert module._plain_engine(engine, cells, sampled)[0].num_clusters == clusters


@pytest.mark.slow
def test_a_saturated_design_is_skipped():
    world = iv.simulate.tabular()
    formulas = {"features": "C(state) * C(action)", "instrument": "C(state) * C(nudge)"}
    fit = fitted(world.sample(2000), **formulas)
    result = fit.evaluate({"first": 0}, discount=0.8, start=iv.LOGGED_STATES)
    assert "already use every function" in misfit(result._estimates).skipped


@pytest.mark.slow
def test_columns_that_are_valid_only_together_are_not_tested_apart():
    logs = WORLD.sample(1000)
    chance = np.random.default_rng(1).normal(size=1000)
    logs |= {"drawn": logs["nudge"] + chance, "chance": chance, "reward": logs["reward"] + 3 * chance}
    instrument = "state + I(state**2) + I(drawn - chance) + state:I(drawn - chance) + I((drawn - chance)**2)"
    assert found(fitted(logs, instrument=instrument)).p_value > 0.05


def test_a_rejection_by_all_functions_together_is_laid_to_the_worst_column():
    thinly_spread = module.Misfit(((1e-9, ()), (0.01, ("wear",)), (0.2, ("stock",))))
    assert thinly_spread.at_fault(["stock"], ["stock", "wear"]) == ("wear",)
    assert thinly_spread.at_fault(["wear"], ["stock", "wear"]) == ()
