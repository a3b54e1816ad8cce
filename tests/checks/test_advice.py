"""A message gives the true cause, and no cure that the fit has already, would refuse or has rejected."""

import warnings

import numpy as np
import pandas as pd
import pytest
from unchecked import unchecked

import ivope_jax as iv
from ivope_jax.checks.transitions import unstable_transitions
from ivope_jax.checks.validity import direct_transitions, instrumented_transitions, lasting_confounder
from ivope_jax.problems import cures

JUDGES = iv.simulate.bandit(num_actions=2, num_levels=60, strength=0.3)
CASES = JUDGES.sample(1500)
PUSH = iv.simulate.push().columns
CROSSED, BARE = ["tier", "habit", "push"], ["tier", "push"]


def said(call):
    """Return the warnings and the refusal."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            call()
        except iv.NotIdentifiedError as error:
            return str(error)
    assert all(each.category is iv.IVOPEWarning for each in caught)
    return " ".join(str(each.message) for each in caught)


def at_once(fit, **options):
    return fit.evaluate({"a": 0}, discount=0, **options)


def ahead(fit, **options):
    return fit.evaluate({"a": 0, "b": 1}, **{"discount": 0.8, "start": iv.FIRST_STATES} | options)


def pushes(**world):
    return pd.DataFrame(iv.simulate.push(**world).episodes(4000, 8, seed=0))


@pytest.mark.slow
def test_a_jackknife_that_leaves_out_whole_levels_blames_the_clusters():
    fit = iv.fit(CASES, **JUDGES.columns, method="jackknife", cluster="nudge")
    for call in (
        lambda: at_once(fit),
        lambda: at_once(fit, unidentified="nan").bounds((0, 1)),
        lambda: fit.optimize(discount=0),
    ):
        text = said(call)
        assert "any of the 1,500 rows" in text and "cluster=" in text and "discount" not in text
    assert fit._problem.rank == 0


@pytest.mark.slow
def test_so_does_that_of_a_formula():
    roles = {"features": "action", "instrument": "C(nudge)", "action": "action", "reward": "reward"}
    problem = iv.fit_formula(CASES, **roles, method="jackknife", cluster="nudge")._problem
    assert cures.uses_no_row(problem) and "cluster=" in cures.explain_unusable(problem)


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["nudge", "pair"])
def test_two_stages_on_thin_levels_are_advised_of_the_default(cluster):
    logs = CASES | {"pair": np.arange(1500) // 2}
    fit = iv.fit(logs, **JUDGES.columns, cluster=cluster, method="two_stage")
    text = said(lambda: at_once(fit))
    assert "too many levels" in text and 'method="auto"' in text
    assert ("robust_set() allows for a weak instrument, but may need" in text) == (cluster == "nudge")
    assert "many thin levels" in " ".join(fit.diagnostics().warnings)
    default = iv.fit(logs, **JUDGES.columns, cluster=cluster)
    assert "many" not in said(lambda: at_once(default)) + " ".join(default.diagnostics().warnings)


@pytest.mark.parametrize("formula", [False, True])
def test_censoring_is_not_blamed_on_the_rank(formula):
    state, nudge, later = np.random.default_rng(0).integers(2, size=(3, 400))
    logs = {"s": state, "z": nudge, "a": nudge, "r": 1.0 * later, "s2": np.where(state, np.nan, later)}
    roles = {"action": "a", "reward": "r", "censored": "keep"}

    def refusal():
        if formula:
            return ahead(
                iv.fit_formula(logs, features="a * s", instrument="z * s", next_state={"s": "s2"}, **roles),
                start={"s": 0},
            )
        return ahead(iv.fit(logs, state="s", instrument=["s", "z"], next_state="s2", **roles), start=0)

    text = said(refusal)
    assert "censored" in text and "terminal=" in text and "rank" not in text


def two_steps():
    first, second, responded = np.random.default_rng(0).integers(2, size=(3, 1000))
    columns = {"s": np.r_[0 * first, 1 + 2 * first + responded], "z": np.r_[first, second]}
    logs = pd.DataFrame(columns | {"u": np.tile(np.arange(1000), 2), "t": np.repeat([0, 1], 1000)})
    roles = {"action": "a", "reward": "r", "episode": "u", "time": "t", "terminal": "t"}
    return logs.assign(a=logs.z, r=logs.z + np.sin(logs.index), x=np.cos(logs.index)), roles


def test_two_steps_are_not_told_to_raise_the_lags():
    logs, roles = two_steps()
    nudge = iv.randomized("z", probability=0.5, markov=True)
    text = said(lambda: ahead(iv.fit(logs, state="s", instrument=nudge, **roles), start=0))
    assert "Leave out markov=True" in text and "lags=" not in text


def test_continuous_states_are_not_to_be_merged():
    logs, roles = two_steps()
    logs["a"] *= 1 - logs.t
    nudge = iv.randomized("z", probability=0.5)
    text = said(lambda: ahead(iv.fit_formula(logs, features="a * x", instrument=nudge, **roles)))
    assert "use fewer features" in text and "merge" not in text.lower()


@pytest.mark.parametrize(("drift", "verdict"), [(0, "agree within their errors"), (1, "gap is wider")])
def test_a_summary_calls_a_gap_wide_only_if_it_is(drift, verdict):
    time = np.tile(np.arange(5), 1000)
    nudge, noise = np.random.default_rng(0).integers(2, size=(2, 5000))
    logs = {
        "u": np.arange(5000) // 5,
        "t": time,
        "s": noise,
        "z": nudge,
        "a": nudge,
        "r": nudge + drift * time,
    }
    roles = {"state": "s", "action": "a", "reward": "r", "episode": "u", "time": "t", "censored": "keep"}
    with warnings.catch_warnings(action="ignore"):
        fit = iv.fit(logs, instrument=["s", "z"], **roles)
        result = fit.evaluate({"today": iv.as_logged()}, discount=0.5, start=iv.FIRST_STATES)
        assert verdict in " ".join(str(result.summary()).split())


def test_a_state_that_lacks_something_is_not_also_to_be_made_smaller():
    rng, user, time = np.random.default_rng(0), *np.divmod(np.arange(12000), 8)
    nudge, state = rng.integers(2, size=(1500, 8)), rng.integers(25, size=12000)
    reward = (2 * nudge - nudge.cumsum(axis=1)).ravel() + state / 5 + rng.normal(size=12000)
    logs = {"u": user, "t": time, "s": state, "z": nudge.ravel(), "r": reward}
    roles = {"state": "s", "action": "z", "reward": "r", "episode": "u", "time": "t", "censored": "keep"}
    fit = iv.fit(logs, instrument=iv.randomized("z", probability=0.5, markov=True), **roles)
    text = said(lambda: ahead(fit, start=0))
    assert "Add what carries over" in text and "fewer states" not in text


def test_a_bandit_is_not_told_to_merge_states():
    text = said(lambda: at_once(iv.fit(CASES | {"nudge": 0 * CASES["nudge"]}, **JUDGES.columns)))
    assert text.endswith("Change the policy, or share strength through features=.")


@pytest.mark.parametrize("transitions", ["instrumented", "direct"])
def test_a_horizon_is_advised_only_to_a_method_that_takes_one(transitions):
    world = iv.simulate.tabular()
    fit = iv.fit(world.sample(2000), **world.columns, method="efficient", transitions=transitions)
    assert ("horizon" in cures.end_the_process(fit._problem)) == (transitions == "direct")


@pytest.mark.slow
@pytest.mark.parametrize("redraw", [0, 1])
def test_the_state_is_advised_as_an_instrument_only_if_the_history_test_allows(redraw):
    fit = iv.fit(pushes(redraw=redraw), **PUSH | {"instrument": BARE})
    text = fit._problem.explain(unchecked(fit, 0.8, iv.FIRST_STATES).quantities, 0)
    assert ("list the state's columns" in text) == bool(redraw) != ("iv.randomized" in text)


@pytest.mark.slow
def test_a_formula_is_not_simply_sent_back_to_a_moving_state():
    roles = {role: column for role, column in PUSH.items() if role != "state"} | {"features": "use*C(habit)"}
    text = said(lambda: ahead(iv.fit_formula(pushes(), **roles | {"instrument": "push"})))
    assert "leave it out if it has drawn a warning" in text and "iv.randomized" in text
    fit = iv.fit_formula(pushes(), **roles | {"instrument": iv.randomized("push", lags=0)})
    text = fit._problem.explain(unchecked(fit, 0.8, iv.FIRST_STATES).quantities, 0)
    assert "Raise lags=" in text and "products or powers" not in text


@pytest.mark.slow
def test_a_nudge_that_was_drawn_once_is_not_sent_to_randomized():
    logs = pushes()
    logs["push"] = logs.groupby("user").push.transform("first")
    (text,) = lasting_confounder(
        unchecked(iv.fit(logs, **PUSH | {"instrument": CROSSED}), 0.8, iv.FIRST_STATES)
    ).warnings
    assert "previous step predicts" in text and "iv.randomized" not in text


def test_giving_up_direct_transitions_may_take_another_method():
    fit = iv.fit(pushes(), **PUSH, transitions="direct", method="efficient")
    bounded, endless = (instrumented_transitions(unchecked(fit, 0.8, iv.FIRST_STATES, x)) for x in (4, None))
    assert bounded == 'Fit with transitions="instrumented" and method="two_stage".'
    assert endless == 'Fit with transitions="instrumented".'


@pytest.mark.slow
def test_direct_transitions_are_advised_neither_twice_nor_against_the_history_test():
    world = iv.simulate.tabular(strength=0.03)
    weak = unchecked(iv.fit(world.sample(2000), **world.columns), 0.99, 0)
    assert 'transitions="direct"' in unstable_transitions(weak).warnings[0]
    for redraw, transitions, advised in [
        (1, "instrumented", True),
        (1, "direct", False),
        (0, "instrumented", False),
    ]:
        fit = iv.fit(pushes(redraw=redraw), **PUSH, transitions=transitions)
        assert bool(direct_transitions(unchecked(fit, 0.8, iv.FIRST_STATES))) == advised
