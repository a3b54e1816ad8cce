"""One seeded study for each way in which the labelled layer sums a variance."""

import numpy as np
import pytest

import ivope_jax as iv

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")]

# Coverage then has a standard error of 1.3 points, and the spread of the t statistics one of 4%.
LOGS = 300


def covers(intervals, truth):
    return (intervals[:, 0] <= truth) & (truth <= intervals[:, 1])


def assert_calibrated(results, truth):
    assert np.mean([covers(x.conf_int(), truth) for x in results]) == pytest.approx(0.95, abs=0.03)
    assert np.std([(x.value - truth) / x.std_error for x in results]) == pytest.approx(1, abs=0.1)


def effect(logs, **options):
    fit = iv.fit(logs, instrument="offered", action="took", reward="gain", **options)
    return fit.evaluate({"on": 1, "off": 0}, discount=0).contrast("on", "off")


def test_clusters_with_their_bootstrap_and_simultaneous_bands():
    world = iv.simulate.tabular(ending=0.1, shock=1.5)
    setting = {"discount": 0.9, "start": world.start}
    truth = np.array([world.value(policy, **setting) for policy in world.policies.values()])
    fits = (
        iv.fit(world.episodes(120, 12, seed=seed), **world.columns, cluster="episode") for seed in range(LOGS)
    )
    results = [fit.evaluate(world.policies, **setting) for fit in fits]
    assert_calibrated(results, truth)
    hits = [
        (
            covers(result.bootstrap(96, seed).conf_int(), truth).mean(),
            covers(result.conf_int(simultaneous=True), truth).all(),
            result.names[truth.argmax()] in result.best(),
        )
        for seed, result in enumerate(results[:150])
    ]
    resampled, together, best = np.mean(hits, axis=0)
    assert 0.9 < resampled < 0.98 and 0.91 < together < 0.99 and best > 0.91


def test_weights():
    def weighted(rng):
        (trait, hidden), offered = rng.normal(size=(2, 2000)), rng.integers(2, size=2000)
        took = 1 * (2 * offered + hidden > 1)
        logs = {"offered": offered, "took": took, "gain": took * (1 + trait) + hidden}
        return effect(logs | {"weight": np.exp(0.7 * trait)}, weight="weight")

    # The weights move the trait's mean to 0.7.
    assert_calibrated([weighted(np.random.default_rng(seed)) for seed in range(LOGS)], 1.7)


def test_two_way_clusters():
    firm, year = np.divmod(np.arange(2000), 40)

    def panel(rng):
        offer, hidden = (
            rng.normal(size=50)[firm] + rng.normal(size=40)[year] + rng.normal(size=2000) for _ in "ab"
        )
        took = 1 * (4 * (offer > 0) + hidden > 2)
        logs = {"firm": firm, "year": year, "offered": offer > 0, "took": took, "gain": took + hidden}
        return effect(logs, cluster=["firm", "year"])

    assert_calibrated([panel(np.random.default_rng(seed)) for seed in range(LOGS)], 1)
