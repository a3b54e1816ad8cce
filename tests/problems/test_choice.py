"""method="auto" and the shrunk jackknife, against dense matrices and against the truth."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import ivope_jax as iv
from ivope_jax import core
from ivope_jax.core.statistics.own_part import OwnPairs, OwnPart, OwnRows

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

BOTH = {"on": 1, "off": 0}
THIN = iv.simulate.tabular(num_states=3, num_levels=30, strength=0.35, confounding=2.0)
AT = {"discount": 0.8, "start": THIN.start}


def judges(seed=0, rows=1200, levels=40, pull=0.3, share=1):
    """Each person has `share` rows with one judge and one confounder. The action is worth 1."""
    rng, person = np.random.default_rng(seed), np.arange(rows) // share
    judge, hidden = rng.integers(levels, size=rows)[person], rng.normal(size=rows)[person]
    age, office = rng.normal(size=rows), rng.integers(30, size=rows)
    action = 1 * (pull * rng.normal(size=levels)[judge] + hidden > 0)
    columns = {"person": person, "judge": judge, "age": age, "office": office, "action": action}
    reward = action + hidden + age + rng.normal(size=rows)
    return pd.DataFrame(columns | {"reward": reward, "weight": rng.uniform(0.5, 2, rows)[person]})


def by_formula(logs, terms="age", **options):
    formulas = {"features": f"action + {terms}", "instrument": f"C(judge) + {terms}"}
    return iv.fit_formula(logs, **formulas, action="action", reward="reward", **options)


def by_levels(logs, **options):
    return iv.fit(logs, action="action", instrument="judge", reward="reward", **options)


def effect(fit):
    return fit.evaluate(BOTH, discount=0).contrast("on", "off")


def dense(logs, controls, weight=None, cluster=None, raised=True):
    """Return the shrunk estimate of the action's effect, and its standard error."""
    root = np.ones(len(logs)) if weight is None else np.sqrt(logs[weight].to_numpy())
    unit = np.arange(len(logs)) if cluster is None else logs[cluster].to_numpy()
    exogenous = linalg.orth(root[:, None] * controls)
    rest = np.eye(len(logs)) - exogenous @ exogenous.T
    excluded = linalg.orth(rest @ (root[:, None] * pd.get_dummies(logs.judge).to_numpy(float)), 1e-9)
    x, y = (rest @ (root * logs[name].to_numpy()) for name in ("action", "reward"))
    hat, scale = excluded @ excluded.T, np.diag(rest) ** (-0.5 * raised)
    own, size = hat * (unit[:, None] == unit) * np.outer(scale, scale), excluded.shape[1]
    f, k, tau2 = x @ hat @ x / (x @ own @ x), 1 - 1 / size, 2 / size
    h = (f - k + np.sqrt((f - k) ** 2 + 4 * k * tau2)) / 2
    zeta = hat @ x - (f - h) * own @ x
    slope, fitted = zeta @ y / (zeta @ x), hat @ x
    residual, share = y - slope * x, fitted @ own @ fitted / (fitted @ fitted)
    out, noise = (f - h) * share, (1 - f * share) / (1 - share)
    scores = fitted * residual + (x - fitted) * (hat @ residual)
    sums = np.bincount(unit, scores - root**2 * scores.sum() / (root @ root))
    stretch = (1 + 2 * min(1, 5 * tau2 * (noise / h) ** 2)) * np.sqrt(
        (1 - out) * (1 - out * max(1 - 1 / f, 0))
    )
    clusters = np.sqrt(len(sums) / (len(sums) - 1)) if cluster else 1
    return slope, stretch * clusters * np.linalg.norm(sums) / (zeta @ x)


@pytest.mark.parametrize("pull", [0.0, 0.3])
@pytest.mark.parametrize("options", [{}, {"cluster": "person"}, {"cluster": "person", "weight": "weight"}])
def test_levels_and_formulas_match_dense_matrices(options, pull):
    logs = judges(pull=pull, share=2)
    ones, with_age = np.ones((len(logs), 1)), np.c_[np.ones(len(logs)), logs.age]
    for fit, expected in (
        (by_levels(logs, **options), dense(logs, ones, **options)),
        (by_formula(logs, **options), dense(logs, with_age, **options, raised=not options)),
    ):
        found = effect(fit)
        assert_allclose([found.value[0], found.std_error[0]], expected, rtol=1e-4)
        assert "Estimator: shrunk jackknife" in str(found.summary())


def test_absorbed_effects_give_the_estimate_of_their_dummies():
    logs = judges(levels=100)
    expected = dense(logs, np.c_[pd.get_dummies(logs.office).to_numpy(float), logs.age])
    found = effect(by_formula(logs, absorb="office"))
    assert found.value[0] == pytest.approx(expected[0], rel=1e-3)
    assert found.std_error[0] == pytest.approx(expected[1], rel=0.03)


def test_clusters_that_hold_whole_levels_leave_out_single_rows():
    logs = judges().assign(court=lambda rows: rows.judge // 2)
    for fitted in (by_levels, by_formula):
        by_court, by_person = (effect(fitted(logs, cluster=unit)) for unit in ("court", "person"))
        assert by_court.value == pytest.approx(effect(fitted(logs)).value)
        assert "one row at a" in " ".join(str(by_court).split()) and "one row" not in str(by_person)


def test_a_strong_instrument_gets_the_papers_estimator_to_the_last_digit():
    logs = judges(rows=20_000, levels=4, pull=1)
    for fitted in (by_levels, by_formula):
        ours, papers = effect(fitted(logs)), effect(fitted(logs, method="two_stage"))
        assert (ours.value, ours.std_error) == (papers.value, papers.std_error)
        assert "two-stage\n  Chosen since: the instrument is strong" in str(ours.summary())
        assert "Chosen" not in str(papers.summary())


def test_few_clusters_do_not_make_a_strong_instrument_weak():
    logs = judges(rows=2400, levels=2, pull=1, share=200).eval("action = judge")
    logs.loc[::50, "action"] = 0
    assert "the instrument is strong" in str(by_levels(logs, cluster="person"))


def test_the_rewards_have_no_part_in_the_choice_and_their_level_none_in_the_estimate():
    logs = judges()
    found, shifted = (effect(by_levels(logs.assign(reward=logs.reward + level))) for level in (0, 1e7))
    assert_allclose([shifted.value, shifted.std_error], [found.value, found.std_error], rtol=1e-6)
    assert "shrunk" in str(by_levels(logs.assign(reward=1.0)))


def test_with_no_spare_levels_only_the_error_changes():
    logs = judges(levels=2, pull=0.02)
    ours, papers = effect(by_levels(logs)), effect(by_levels(logs, method="two_stage"))
    assert ours.value == pytest.approx(papers.value) and ours.std_error == pytest.approx(3 * papers.std_error)


def test_randomised_nudges_say_why_they_keep_two_stages():
    world = iv.simulate.push(strength=0.05)
    assert "does not suit randomised nudges" in str(iv.fit(world.episodes(300, 4), **world.columns))


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [None, "episode"])
def test_every_route_gives_the_same_values_and_errors(cluster):
    logs = pd.DataFrame(THIN.episodes(500, 8, seed=0))
    fit = iv.fit(logs, **THIN.columns, cluster=cluster)
    expected = fit.evaluate(BOTH, **AT)
    many = np.eye(2)[np.tile([1, 0], 3000)][:, None].repeat(3, axis=1)
    results = [fit.evaluate(BOTH, **AT, horizon=128), fit.evaluate(many, **AT)]
    with jax.enable_x64(True):
        results.append(core.evaluate(*fit.to_core(), many[:2], **AT, method="shrunk_jackknife"))
    for found in results:
        assert_allclose([found.value[:2], found.std_error[:2]], [expected.value, expected.std_error], 1e-6)
    assert_allclose(results[1].conf_int()[:2], expected.conf_int(), rtol=1e-6)

    charged = fit.evaluate(BOTH, **AT, cost={1: 0.5})
    assert_allclose(charged.value, expected.value - [2.5, 0], rtol=1e-9)


@pytest.mark.slow
def test_per_row_features_look_ahead_as_a_table_does():
    logs, table = pd.DataFrame(THIN.sample(4000, seed=0)), np.random.default_rng(0).normal(size=(3, 2, 3))
    table[:, :, 0], table[:, :, 1], table[:, :, 2] = 1, np.arange(3)[:, None], [0, 1]
    expected = iv.fit(logs, **THIN.columns, features=table, method="shrunk_jackknife").evaluate(
        BOTH, discount=0.8, start=1
    )
    roles = {"action": "action", "reward": "reward", "next_state": {"state": "next_state"}}
    fit = iv.fit_formula(logs, features="state + action", instrument="C(state):C(nudge)", **roles)
    for horizon in (None, 128):
        found = fit.evaluate(BOTH, discount=0.8, start=pd.DataFrame({"state": [1]}), horizon=horizon)
        assert_allclose([found.value, found.std_error], [expected.value, expected.std_error], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [None, "episode"])
def test_thin_levels_cover_where_two_stages_do_not(cluster):
    truth, covered = THIN.value(1, **AT) - THIN.value(0, **AT), {"auto": [], "two_stage": []}
    for seed in range(150):
        logs = THIN.episodes(500, 8, seed=seed)
        for method, runs in covered.items():
            gain = iv.fit(logs, **THIN.columns, cluster=cluster, method=method).evaluate(BOTH, **AT)
            gain = gain.contrast("on", "off")
            runs.append((gain.value[0] - truth) / gain.std_error[0])
    ours, papers = map(np.array, covered.values())
    assert abs(ours.mean()) < 0.25 and 0.75 < ours.std() < 1.1 and np.mean(np.abs(papers) < 1.96) < 0.75


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (OwnPairs, {"shared": True, "cluster": "episode", "weight": "weight"}),
        (OwnRows, {"shared": True, "weight": "weight"}),
        (OwnRows, {"shared": False, "weight": "weight"}),
    ],
)
def test_fewer_passes_give_what_a_pass_for_each_direction_does(kind, options, monkeypatch):
    world = iv.simulate.low_rank(num_states=4, num_actions=3, num_levels=20, num_features=6)
    logs = pd.DataFrame(world.episodes(400, 8, seed=0)).eval("weight = 1 + episode % 3")
    options = world.columns | options | {"method": "shrunk_jackknife"}
    features, choose, chosen = world.features if options.pop("shared") else None, OwnPart.of, []

    def estimates(form):
        monkeypatch.setattr(OwnPart, "of", form)
        found = iv.fit(logs, features=features, **options).evaluate(BOTH, discount=0.8, start=world.start)
        return found.value, found.std_error

    fast = estimates(lambda *given: chosen.append(choose(*given)) or chosen[-1])
    assert set(map(type, chosen)) == {kind}
    assert_allclose(fast, estimates(lambda *given: OwnPart(*given[:-1])), rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [None, "episode"])
def test_drawn_margins_give_a_shrunk_fit_its_own_centre_and_spread(cluster):
    world = iv.simulate.low_rank(num_states=20, num_actions=2, num_levels=30, num_features=6, strength=0.1)
    fit = iv.fit(
        world.episodes(80_000, 10, seed=0), features=world.features, **world.columns, cluster=cluster
    )
    found = fit.evaluate(BOTH, discount=0.8, start=world.start).contrast("on", "off")
    estimates = found._estimates
    assert "shrunk" in str(fit) and estimates.problem.engine.draws_margins(estimates.quantities)
    errors = (found.bootstrap(3000).draws - found.value) / found.std_error
    assert abs(errors.mean()) < 0.06 and errors.std() == pytest.approx(1, abs=0.04)


@pytest.mark.slow
def test_large_logs_draw_the_same_replicates_after_a_pickle(monkeypatch):
    monkeypatch.setattr("ivope_jax.runtime.engine.MOST_HOST_CELLS", 0)
    monkeypatch.setattr("ivope_jax.core.uncertainty.margin_samplers.SMALL_GRID", 0)
    fit = iv.fit(THIN.sample(50_000, seed=0), **THIN.columns, method="shrunk_jackknife")
    ours, reloaded = (each.evaluate(BOTH, **AT) for each in (fit, pickle.loads(pickle.dumps(fit))))
    assert ours._estimates.problem.engine.draws_margins(ours._estimates.quantities)
    assert_allclose(ours.bootstrap(8).draws, reloaded.bootstrap(8).draws, rtol=1e-8)


def test_the_order_and_signs_of_the_features_change_nothing():
    world = iv.simulate.low_rank(num_states=4, num_actions=3, num_levels=20, num_features=6, strength=0.2)
    logs, mixing = world.episodes(40, 60, seed=0), np.random.default_rng(0).normal(size=(6, 6))
    found = [
        iv.fit(logs, features=table, **world.columns, cluster="episode").evaluate(BOTH, discount=0, start=0)
        for table in (world.features, -world.features[:, :, ::-1], world.features @ mixing)
    ]
    for other in found[1:]:
        assert_allclose([other.value, other.std_error], [found[0].value, found[0].std_error], rtol=1e-6)
