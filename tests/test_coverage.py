"""Monte Carlo checks of the whole estimator against the worlds' exact values."""

from functools import cache

import jax
import numpy as np
import pytest
from scipy import stats

from ivope_jax import core, simulate

DATA_SETS, ROWS, BATCH = 2000, 4000, 500
NOISE = np.array([0.5, 1, 2, 2, 1, 0.5])

# Each world has its own trouble: unequal noise, confounded transitions with endings, spare levels.
STUDIES = {
    "bandit": (simulate.bandit(num_levels=6, noise=NOISE), 6, 0.0),
    "tabular": (simulate.tabular(transition_confounding=0.3, ending=0.1), 2, 0.9),
    "low_rank": (simulate.low_rank(num_states=10, transition_confounding=0.3), 4, 0.9),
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


def analysis(world, discount, **sizes):
    """Return batched functions from rows to summaries, and from those to (value, standard error)."""
    sizes |= {"num_states": len(world.states), "num_actions": len(world.actions)}
    policy, setting = world.policies["first"], {"discount": discount, "start": world.start}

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
    summarize, estimate = analysis(world, discount, num_instruments=levels, crossed=True)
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
    summarize, estimate = analysis(world, 0.9, num_instruments=4)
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
