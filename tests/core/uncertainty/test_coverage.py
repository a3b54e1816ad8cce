"""One seeded study for each way in which the core computes a variance, against the worlds' exact values."""

from functools import cache

import jax
import numpy as np
import pytest
from scipy import stats

import ivope_jax as iv
from ivope_jax import core, simulate

pytestmark = pytest.mark.slow

DATA_SETS, ROWS, BATCH = 2000, 4000, 500
NOISE = np.array([0.5, 1, 2, 2, 1, 0.5])

# Each world has its own trouble: unequal noise with spare levels, and confounded transitions with endings.
STUDIES = {
    "bandit": (simulate.bandit(num_levels=6, noise=NOISE), 6, 0.0),
    "tabular": (simulate.tabular(transition_confounding=0.3, ending=0.1), 2, 0.9),
}


def coverage(estimates, std_errors, truth):
    return np.mean(np.abs(estimates - truth) <= stats.norm.ppf(0.975) * std_errors)


def in_batches(function):
    """Map a function over data sets in batches of one size, so that it compiles once."""
    batched = jax.jit(jax.vmap(function))

    def run(*arguments):
        starts = range(0, len(jax.tree.leaves(arguments)[0]), BATCH)
        parts = [batched(*jax.tree.map(lambda x, at=at: x[at : at + BATCH], arguments)) for at in starts]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    return run


def analysis(world, policy, discount, horizon=None, **sizes):
    """Return batched functions from rows to summaries, and from those to (value, standard error)."""
    sizes |= {"num_states": len(world.states), "num_actions": len(world.actions)}
    setting = {"discount": discount, "start": world.start, "horizon": horizon}

    def estimate(summary):
        value = core.value(core.fit(summary, world.features), policy, **setting)
        return value, core.std_error(summary, world.features, policy, **setting)

    return in_batches(lambda rows: core.summarize(rows, **sizes)), in_batches(estimate)


def data_sets(logs, instrument, rows):
    columns = {name: logs[name] for name in ("state", "action", "reward", "next_state")}
    return jax.tree.map(lambda x: x.reshape(-1, rows), core.Transitions(**columns, instrument=instrument))


@cache
def study(name):
    """Return the truth, the naive results, and the instrumented ones by sample size."""
    world, levels, discount = STUDIES[name]
    logs = world.sample(DATA_SETS * ROWS, seed=0)
    summarize, estimate = analysis(
        world, world.policies["first"], discount, num_instruments=levels, crossed=True
    )
    merge = in_batches(core.merge)

    def pool_fours(summaries):
        for _ in range(2):
            summaries = merge(*(jax.tree.map(lambda x, at=at: x[at::2], summaries) for at in (0, 1)))
        return summaries

    with jax.enable_x64(True):
        small = summarize(data_sets(logs, logs["nudge"], ROWS // 4))
        usual = pool_fours(small)
        results = {ROWS // 4: estimate(small), ROWS: estimate(usual), 4 * ROWS: estimate(pool_fours(usual))}
        naive = estimate(pool_fours(summarize(data_sets(logs, logs["action"], ROWS // 4))))
    return world.value(world.policies["first"], discount=discount), naive, results


@pytest.mark.parametrize("name", STUDIES)
def test_intervals_cover_where_naive_ones_fail(name):
    truth, naive, results = study(name)
    estimates, std_errors = results[ROWS]
    assert len(estimates) == DATA_SETS
    assert 0.93 <= coverage(estimates, std_errors, truth) <= 0.97
    assert std_errors.mean() == pytest.approx(estimates.std(), rel=0.05)
    assert np.isfinite(naive).all()
    assert coverage(*naive, truth) < 0.2


@pytest.mark.parametrize("name", STUDIES)
def test_the_error_falls_as_one_over_root_n(name):
    truth, _, results = study(name)
    rmse = [np.sqrt(np.mean((estimates - truth) ** 2)) for estimates, _ in results.values()]
    assert np.polyfit(np.log(list(results)), np.log(rmse), 1)[0] == pytest.approx(-0.5, abs=0.04)


def test_the_bandits_variance_converges_to_corollary_3_2():
    # Half of the time the nudge is followed, else the habit for u = −1 or +1. Then σ²(z) = 1 + noise².
    lean = np.exp([-1.5, 0, 1.5])
    habit = (lean + lean[::-1]) / (2 * lean.sum())
    rho = (np.eye(3)[np.arange(6) % 3] + habit) / 2
    sigma, phi = rho.T @ rho / 6, rho.T @ np.diag(1 + NOISE**2) @ rho / 6
    limit = np.linalg.solve(sigma, np.linalg.solve(sigma, phi).T)[0, 0]

    _, _, results = study("bandit")
    gaps = [np.sqrt(np.mean((rows * errors**2 / limit - 1) ** 2)) for rows, (_, errors) in results.items()]
    assert gaps[2] < 0.6 * gaps[1] < 0.36 * gaps[0]
    assert 4 * ROWS * np.mean(results[4 * ROWS][1] ** 2) == pytest.approx(limit, rel=0.01)
    assert ROWS * results[ROWS][0].var() == pytest.approx(limit, rel=0.08)


def persistent_study():
    world = simulate.persistent_confounder()
    logs = world.sample(1000 * ROWS, seed=0)
    summarize, estimate = analysis(world, world.policies["first"], 0.9, num_instruments=4)
    with jax.enable_x64(True):
        results = {
            name: estimate(summarize(data_sets(logs, 2 * logs[name] + logs["nudge"], ROWS)))
            for name in ("state", "previous_nudge")
        }
    return world.value(world.policies["first"], discount=0.9), results


def test_a_persistent_confounder_defeats_the_state_but_not_the_earlier_nudge():
    truth, results = persistent_study()
    assert np.isfinite(results["state"]).all()
    assert coverage(*results["state"], truth) < 0.01
    assert 0.93 <= coverage(*results["previous_nudge"], truth) <= 0.97


def horizon_study():
    world = STUDIES["tabular"][0]
    plan = np.stack([world.policies[name] for name in ("first", "random", "last")])
    logs = world.sample(DATA_SETS * ROWS // 4, seed=1)
    summarize, estimate = analysis(world, plan, 1.0, horizon=3, num_instruments=2, crossed=True)
    with jax.enable_x64(True):
        results = estimate(summarize(data_sets(logs, logs["nudge"], ROWS // 4)))
    return world.value(iv.by_step(plan), discount=1, horizon=3), results


def test_intervals_cover_a_policy_that_changes_by_step():
    truth, results = horizon_study()
    assert 0.93 <= coverage(*results, truth) <= 0.97


def by_each(world, levels, logs, **options):
    """Return the errors and standard errors of the two-stage estimator, then those of another."""
    policy, drawn = world.policies["first"], world.sample(logs * ROWS, seed=0)
    sizes = {"num_states": len(world.states), "num_actions": len(world.actions), "num_instruments": levels}
    truth = world.value(policy, discount=0.9)

    def estimate(rows, **options):
        def error(summary):
            return core.value(core.fit(summary, **options), policy, discount=0.9, start=world.start) - truth

        summary = core.summarize(rows, **sizes, crossed=True)
        return error(summary), core.covariance(error, summary) ** 0.5

    with jax.enable_x64(True):
        both = in_batches(lambda rows: (estimate(rows), estimate(rows, **options)))
        return both(data_sets(drawn, drawn["nudge"], ROWS))


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def test_the_jackknife_covers_thin_levels_where_two_stages_do_not():
    plain, (errors, std_errors) = by_each(simulate.tabular(num_levels=100), 100, 300, method="jackknife")
    assert coverage(*plain, 0) < 0.5 and coverage(errors, std_errors, 0) >= 0.93
    assert abs(np.median(errors)) < 0.25 * errors.std()


def test_efficient_weighting_cuts_the_error_and_keeps_coverage():
    world = simulate.tabular(num_levels=4, confounding=0.5, noise=[0.5, 0.5, 4, 4])
    (plain, _), (errors, std_errors) = by_each(world, 4, 500, method="efficient")
    assert rmse(errors) < 0.7 * rmse(plain) and 0.925 <= coverage(errors, std_errors, 0) <= 0.975


def test_the_guard_keeps_rare_rewards_from_biasing_efficient_weights():
    # About two successes in each level. Unguarded, levels with none take nearly all the weight.
    world = simulate.tabular(num_levels=4, reward_rate=0.008)
    (plain, _), (errors, _) = by_each(world, 4, 200, method="efficient")
    assert abs(np.mean(errors - plain)) < 0.25 * rmse(plain)


def assert_close(result, truth, most):
    """The estimates are within four standard errors, which are small enough for that to mean something."""
    np.testing.assert_array_less(np.abs(result.value - truth), 4 * result.std_error)
    np.testing.assert_array_less(result.std_error, most)


def test_a_horizon_gives_the_exact_values():
    world = simulate.clinic()
    steps = ["high", "low", "low"]
    policies = {"fixed": "high", "taper": iv.by_step(steps), "escalate": iv.by_step(steps[::-1])}
    setting = {"discount": 1, "start": "severe", "horizon": 3}
    result = iv.fit(world.sample(400_000), **world.columns).evaluate(policies, **setting)
    assert_close(result, [world.value(policy, **setting) for policy in policies.values()], most=0.05)


def from_episodes(world):
    """Return the options that take next states from the following rows, as with logs that are cut off."""
    return world.columns | {"next_state": None, "episode": "episode", "time": "time"}


@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
def test_lagged_nudges_recover_the_values_under_a_persistent_confounder():
    world = simulate.persistent_confounder()
    logs = world.episodes(20_000, 10)
    truth = [world.value(policy, discount=0.9) for policy in world.policies.values()]

    def evaluate(*instrument):
        fit = iv.fit(logs, **from_episodes(world) | {"instrument": list(instrument)}, censored="drop")
        return fit.evaluate(world.policies, discount=0.9, start=world.start)

    assert_close(evaluate(iv.lag("nudge"), "nudge"), truth, most=0.15)
    wrong = evaluate("state", "nudge")
    assert abs(wrong.value[0] - truth[0]) > 10 * wrong.std_error[0]


@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
def test_dropping_rows_at_a_cut_off_is_biased_and_keeping_them_is_not():
    world = simulate.tabular(ending=0.25, confounding=0.5, noise=0.5)
    logs, setting = world.episodes(1_000_000, 3), {"discount": 1, "start": world.start}
    fits = (iv.fit(logs, **from_episodes(world), censored=x, cluster=False) for x in ("drop", "keep"))
    dropped, kept = (fit.evaluate(world.policies["first"], **setting) for fit in fits)
    truth = world.value(world.policies["first"], **setting)
    # Dropping keeps every ending but only 1.89 of each episode's 2.31 rows, so episodes seem shorter.
    assert dropped.value[0] / truth == pytest.approx(1.89 / 2.31, abs=0.03)
    assert_close(kept, truth, most=0.01 * abs(truth))
