"""A method and a check that are written outside the package work as its own do."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv
from ivope_jax.checks.contract import Finding, Skipped, check
from ivope_jax.core.methods.contract import METHODS, Method, register
from ivope_jax.core.methods.two_stage import TWO_STAGE
from ivope_jax.problems.model_estimates import ModelEstimates
from ivope_jax.problems.problem import Problem

WORLD = iv.simulate.tabular(num_levels=3)
LOGS = WORLD.sample(4000)
AT = {"discount": 0.9, "start": WORLD.start}


class Halved(Method):
    """Half of each two-stage reward, so that its values, errors and draws are all half of those."""

    def fit(self, summary, features, ridge):
        model = TWO_STAGE.fit(summary, features, ridge)
        return replace(model, reward_coefficients=model.reward_coefficients / 2)

    def refusal(self, summary, features):
        return None if summary.cluster is None else "Halving needs independent rows."


def evaluated(**options):
    return iv.fit(LOGS, **WORLD.columns, **options).evaluate(WORLD.policies, **AT)


@pytest.mark.slow
def test_a_new_method_is_fitted_resampled_and_reported():
    register(Halved("halved"))
    plain, halved = evaluated(), evaluated(method="halved")
    assert_allclose([halved.value, halved.std_error], [plain.value / 2, plain.std_error / 2], rtol=1e-9)
    assert_allclose(halved.bootstrap(40).draws, plain.bootstrap(40).draws / 2, rtol=1e-9)
    assert "Estimator: halved" in halved.summary() and "refits both stages" in str(halved.bootstrap(40))
    assert_allclose(
        evaluated(method="halved", transitions="direct").value, evaluated(transitions="direct").value / 2
    )
    with pytest.raises(iv.InputError, match="Halving needs independent rows"):
        iv.fit(LOGS | {"site": np.arange(4000) % 50}, **WORLD.columns, cluster="site", method="halved")


@pytest.mark.slow
def test_a_method_that_cannot_be_refitted_has_its_influence_perturbed():
    register(Halved("halved_once", resampled_by_refitting=False))
    result = evaluated(method="halved_once")
    bootstrap = result.bootstrap(2000)
    assert "perturbs the influence values" in str(bootstrap)
    assert_allclose(bootstrap.std_error, result.std_error, rtol=0.05)


@pytest.mark.slow
def test_the_jackknife_under_another_name_draws_no_false_warning():
    register(replace(METHODS["jackknife"], name="ujive"))
    logs = iv.simulate.bandit(num_actions=2, num_levels=300, strength=0.7, confounding=3.0).sample(6000)
    roles = {"action": "action", "instrument": "nudge", "reward": "reward"}
    with pytest.warns(iv.IVOPEWarning, match="too many levels"):
        iv.fit(logs, **roles, method="two_stage").evaluate({"first": 0}, discount=0)
    with warnings.catch_warnings(action="error"):
        fit = iv.fit(logs, **roles, method="ujive")
        assert (
            fit.evaluate({"first": 0}, discount=0).diagnostics().warnings == fit.diagnostics().warnings == ()
        )


def test_a_name_cannot_be_taken_twice():
    with pytest.raises(ValueError, match="already a method"):
        register(Halved("two_stage"))
    with pytest.raises(ValueError, match="already a check"):

        @check(Problem, "fit")
        def few_clusters(problem):
            return Finding()

    with pytest.raises(ValueError, match="after the fit"):
        check(ModelEstimates, "fit")(evaluated)


@pytest.mark.slow
def test_new_checks_reach_warnings_reports_and_diagnostics():
    @check(Problem, "fit")
    def short_logs(problem):
        return Finding(f"Only {problem.num_rows} rows.")

    @check(ModelEstimates, "evaluate")
    def best_row(estimates):
        return Finding(f"Too good: {estimates.named(estimates.value == estimates.value.max())}.")

    @check(Problem, "diagnostics")
    def seasons(problem):
        return Skipped("the logs have no dates")

    with pytest.warns(iv.IVOPEWarning) as caught:
        fit = iv.fit(LOGS, **WORLD.columns)
        result = fit.evaluate(WORLD.policies, **AT)
    said = ("Only 4000 rows.", f"Too good: {result.names[result.value.argmax()]!r}.")
    assert tuple(str(warning.message) for warning in caught) == said == result.diagnostics().warnings
    for report in (result.summary(), str(result.bootstrap(40))):
        assert all(warning in report for warning in said)
    diagnostics = fit.diagnostics()
    assert said[0] in diagnostics.warnings and diagnostics.skipped["seasons"] == "the logs have no dates"
    assert "Seasons: does not apply, as the logs have no dates" in str(diagnostics)
