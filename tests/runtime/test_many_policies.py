"""Large jobs work on tables by level, or are judged by programs. They must agree with small ones."""

import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv
from ivope_jax.core.statistics.concentration import ConcentrationBounds
from ivope_jax.core.uncertainty import linearisation
from ivope_jax.problems.model_estimates import ModelEstimates
from ivope_jax.runtime import engine as engines
from ivope_jax.runtime import scores

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.errors.IVOPEWarning")

WORLD = iv.simulate.low_rank(num_states=5, num_actions=2, num_levels=3, num_features=4, ending=0.1)
LOGS = WORLD.episodes(500, 12, seed=0)
LOGS |= {"w": 0.9 ** LOGS["time"], "site": LOGS["episode"] % 40, "week": LOGS["episode"] % 31 + LOGS["time"]}
POLICIES = dict(enumerate(np.random.default_rng(0).dirichlet([1, 1], (18, 5))))
CLUSTERED = {"episode": "episode", "time": "time"}
FIELDS = ("value", "std_error", "strength", "bias", "mean_leverage")


@pytest.fixture(autouse=True)
def always_worth_tables(monkeypatch):
    monkeypatch.setattr(linearisation, "WORK_WORTH_TABLES", 0)
    monkeypatch.setattr(scores, "MOST_SCORED", 0)


@pytest.mark.parametrize(
    ("options", "setting", "contrast"),
    [
        pytest.param(CLUSTERED | {"features": WORLD.features}, {"horizon": 4}, False, id="horizon"),
        pytest.param({"features": WORLD.features}, {}, False, id="independent"),
        pytest.param(
            {"features": WORLD.features[..., :2], "instrument": "nudge"},
            {"discount": 0},
            False,
            id="uncrossed",
        ),
        pytest.param({"weight": "w"}, {"horizon": 3}, True, id="weighted contrasts"),
        pytest.param({"weight": "w", "cluster": ["site", "week"]}, {"discount": 1}, False, id="two ways"),
        pytest.param(CLUSTERED | {"ridge": 0.01}, {}, False, id="ridge"),
        pytest.param(
            CLUSTERED, {"horizon": 3, "start": iv.FIRST_STATES}, True, id="contrasts, counted start"
        ),
    ],
)
@pytest.mark.slow
def test_tables_by_level_give_the_same_assessment(options, setting, contrast):
    fit = iv.fit(LOGS, **WORLD.columns | options)
    policies = POLICIES | {0: iv.as_logged()} if contrast else POLICIES
    result = fit.evaluate(policies, **{"discount": 0.9, "start": WORLD.start} | setting)
    many = (result.contrast(range(1, 18), 0) if contrast else result)._estimates
    found, four = many.assessment, many.quantities.select(slice(4))
    few = scores.Scored.of(many.problem.engine, four).assess(four)
    assert isinstance(found.concentration, ConcentrationBounds)
    for name in FIELDS:
        assert_allclose(
            getattr(found, name)[:4], getattr(few, name), rtol=1e-6, atol=1e-12, err_msg=name, equal_nan=False
        )
    held = scores.Scored.of(many.problem.engine, four).scores(four)
    assert_allclose(many.covariance[:4, :4].diagonal(), few.std_error**2, rtol=1e-6)
    if not many.problem.two_way:
        assert_allclose(many.covariance[:4, :4], held @ held.T, rtol=1e-6, atol=1e-12)
    doubted = many.concentration(np.arange(len(many.names)) < 4)
    assert_allclose(doubted.imbalance[:4], few.concentration.imbalance, rtol=1e-6)
    alone = ModelEstimates(many.problem, many.names[:4], four)
    assert_allclose(many.interval(0.95)[:4], alone.interval(0.95), rtol=1e-6, atol=1e-12)


def randomized_panel():
    world = iv.simulate.push()
    nudge = iv.randomized("push", probability="push_chance", markov=True)
    fit = iv.fit(world.episodes(700, 8, seed=0), **world.columns | {"instrument": nudge})
    return fit, {0: iv.as_logged(), 1: 1}, {"horizon": 8, "cost": {1: 2.3}}


def weighted_formula_in_two_ways():
    world = iv.simulate.continuous()
    logs = world.episodes(300, 6, seed=0)
    logs |= {
        "site": logs["episode"] % 40,
        "week": logs["episode"] % 31 + logs["time"],
        "w": 0.9 ** logs["time"],
    }
    options = {"episode": "episode", "time": "time", "cluster": ["site", "week"], "weight": "w"}
    return iv.fit_formula(logs, features=world.features, **world.columns, **options), {0: 0.0, 1: 0.5}, {}


@pytest.mark.slow
@pytest.mark.parametrize("case", [randomized_panel, weighted_formula_in_two_ways])
def test_large_logs_are_judged_by_programs_as_small_ones_are_in_numpy(case, monkeypatch):
    def read(most_cells):
        monkeypatch.setattr(engines, "MOST_HOST_CELLS", most_cells)
        monkeypatch.setattr(scores, "MOST_SCORED", 2**22)
        fit, policies, setting = case()
        result = fit.evaluate(policies, discount=0.8, start=iv.FIRST_STATES, **setting)
        assert (result._estimates.scored is None) == (most_cells == 0)
        report, bias = fit.diagnostics(), result.sensitivity(1).bias_per_delta
        numbers = [result._estimates.assessment, result.cov(), bias, report.joint_f, report.j_statistic]
        return jax.tree.leaves(numbers), str(result)

    (compiled, text), (in_numpy, expected) = read(0), read(2**21)
    assert text == expected
    for one, other in zip(compiled, in_numpy, strict=True):
        assert_allclose(one, other, rtol=1e-6, atol=1e-12)


def doubtful_logs(kind):
    rng = np.random.default_rng(3)
    site, nudge, noise = np.arange(40_000) // 4, rng.integers(2, size=40_000), rng.normal(size=40_000)
    action = np.where(rng.random(40_000) < 0.8, nudge, 1 - nudge)
    noise = rng.pareto(1.2, 40_000) if kind == "A few extreme" else noise
    return {"site": site, "nudge": nudge, "action": action, "reward": action + noise}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["A few extreme", None])
def test_many_policies_are_looked_at_by_cell_only_when_in_doubt(kind):
    fit = iv.fit(doubtful_logs(kind), action="action", instrument="nudge", reward="reward", cluster="site")
    chance = np.linspace(0, 1, 20)
    with warnings.catch_warnings(record=True, action="always") as said:
        result = fit.evaluate(np.stack([chance, 1 - chance], axis=1)[:, None], discount=0)
    texts = [str(warning.message) for warning in said]
    assert any(kind in text for text in texts) if kind else texts == []
    assert bool(result._estimates._concentrations) == bool(kind)


@pytest.mark.slow
def test_one_rare_transition_skews_the_intervals_of_many_policies_too():
    rng, state = np.random.default_rng(0), np.arange(6000) // 3000
    nudge = rng.integers(2, size=6000)
    action, following = np.where(rng.random(6000) < 0.9, nudge, 1 - nudge), state.copy()
    following[np.argmax(nudge + action == 0)] = 1
    logs = {"s": state, "z": nudge, "a": action, "r": 50 * state + rng.normal(size=6000), "next": following}
    fit = iv.fit(logs, state="s", action="a", instrument=["s", "z"], reward="r", next_state="next")
    chance = np.linspace(0.8, 1, 17)
    policies = np.stack([chance, 1 - chance], axis=1)[:, None].repeat(2, axis=1)
    result = fit.evaluate(policies, discount=0.9, start=0)
    assert (result.conf_int()[:, 1] > result.value + 4 * result.std_error).all()
